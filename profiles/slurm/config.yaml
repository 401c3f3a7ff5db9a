# snakemake --profile slurm        See docs/cluster.md.

# Your site: remove the # from the lines that it needs.
default-resources:
  tmpdir: system_tmpdir
  # slurm_account: my-account
  # slurm_partition: my-partition
  # qos: my-qos

# The most that one job may ask for, in minutes and megabytes.
resources:
  runtime: 1440
  mem_mb: 64000

# Jobs in the queue at once. Past the site's limit per user, the rest wait in Snakemake.
jobs: 200

# The rest needs no change.
executor: slurm
retries: 4
latency-wait: 60
slurm-init-seconds-before-status-checks: 20
slurm-status-command: squeue
slurm-no-requeue: true
slurm-jobname-prefix: dmlsweep
