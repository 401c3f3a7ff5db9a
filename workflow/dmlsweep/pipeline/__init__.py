"""Runs a sweep and its report through Snakemake, on one machine or on Slurm.

The rules in workflow/rules take their paths and resources from rule_context.py. In the Snakemake
process that the user started, the head, those come from head.py, which plans the missing work and
drives Snakemake through it. slurm_executor.py follows the jobs on a cluster, with the commands in
slurm.py. launch.py starts Snakemake for `dmlsweep.run` and `dmlsweep retry`.
"""
