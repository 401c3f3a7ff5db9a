"""What Snakemake's Slurm executor leaves undone."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from dmlsweep.errors import InputError

JOB_PREFIX = "dmlsweep"
_CANCEL_SECONDS = 180


def _jobs_of_this_folder() -> list[str]:
    listing = subprocess.run(
        ["squeue", "--me", "--noheader", "--format=%i|%j|%Z"], capture_output=True, text=True
    )
    if listing.returncode:
        raise InputError(f"cannot ask Slurm for earlier jobs: {listing.stderr.strip()}")
    jobs = (line.split("|", 2) for line in listing.stdout.splitlines() if line.count("|") >= 2)
    return [
        number
        for number, name, folder in jobs
        if name.startswith(JOB_PREFIX) and Path(folder).resolve() == Path.cwd()
    ]


def cancel_orphans() -> None:
    """Cancel the jobs of a Snakemake that died in this folder, and wait while they save."""
    orphans = _jobs_of_this_folder()
    if not orphans:
        return
    print(f"Cancelling {len(orphans)} jobs left by an earlier run.", file=sys.stderr)
    subprocess.run(["scancel", "--quiet", *orphans], check=False)
    # A job on a dead node may never leave the queue, and the store is safe beside it.
    deadline = time.monotonic() + _CANCEL_SECONDS
    while _jobs_of_this_folder() and time.monotonic() < deadline:
        time.sleep(2)


def retry_ended_jobs() -> None:
    """Show the executor, as failed, two ended states in which it would wait for ever.

    It expects Slurm to requeue a PREEMPTED job, and doesn't know sacct's `CANCELLED by 1000`.
    """
    import snakemake_executor_plugin_slurm as executor

    query = executor.query_job_status

    async def corrected(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        for job, state in (states or {}).items():
            if state.startswith(("PREEMPTED", "CANCELLED")):
                states[job] = "CANCELLED"
        return states, seconds

    executor.query_job_status = corrected
