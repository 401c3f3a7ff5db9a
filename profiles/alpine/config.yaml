# snakemake --profile profiles/alpine        See docs/cluster.md.
# Written from RMACC Alpine's documentation of August 2026. It has not been run there.
# Start it on persistence1, after `module load slurm/alpine`, from a folder in /projects/$USER.

default-resources:
  tmpdir: system_tmpdir
  # Boulder's default account. Users from other institutions have their own.
  slurm_account: ucb-general
  slurm_partition: acpu
  qos: cpu-normal

# cpu-normal allows one day. Each core comes with 3.8 GB; this is 16 cores' worth.
resources:
  runtime: 1440
  mem_mb: 60800

# cpu-normal allows 1,000 jobs a user, but only 200 for some users.
jobs: 190

executor: slurm
retries: 4
latency-wait: 60
slurm-init-seconds-before-status-checks: 20
slurm-status-command: squeue
slurm-no-requeue: true
slurm-jobname-prefix: dmlsweep
