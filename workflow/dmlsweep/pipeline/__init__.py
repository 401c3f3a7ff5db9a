"""Runs a sweep and its report through Snakemake, on one machine or on Slurm."""
