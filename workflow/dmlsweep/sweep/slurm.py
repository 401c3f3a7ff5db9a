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


def notice_ended_jobs() -> None:
    """Correct the executor's view of the ended jobs for which it would wait for ever."""
    import snakemake_executor_plugin_slurm as executor

    query = executor.query_job_status
    seen: set[str] = set()

    async def corrected(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        listed, seconds = await query(*arguments)
        if listed is None:
            return None, None
        seen.update(listed)
        # Slurm forgets a job minutes after its end. Snakemake retries it if it left no output.
        states = dict.fromkeys(seen, "COMPLETED")
        for job, state in listed.items():
            # The executor expects a PREEMPTED job to be requeued. sacct says "CANCELLED by 1000".
            states[job] = "CANCELLED" if state.startswith(("PREEMPTED", "CANCELLED")) else state
        return states, seconds

    executor.query_job_status = corrected
