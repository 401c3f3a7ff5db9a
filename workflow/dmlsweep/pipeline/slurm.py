"""Runs Slurm's commands, to list a sweep's jobs and to cancel them.

Snakemake gives all jobs of one run the same Slurm name: a prefix, which users may choose, and a
UUID. `run` is that name throughout. Any command may fail while the controller or the accounting
database is down, which is raised as a NoAnswerError and never read as an empty queue.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dmlsweep.errors import InputError
from dmlsweep.sweep.scaffold import STATE

JOB_PREFIX = "dmlsweep"
# A file with the names of this folder's runs, by which their jobs are known under any prefix.
_RUN_NAMES = STATE / "slurm-runs"
_DEFAULT_RUN_NAME = re.compile(rf"{JOB_PREFIX}.*_[0-9a-f-]{{36}}")

# A command that takes longer than this has failed.
_COMMAND_TIMEOUT_SECONDS = 60
# How long a new sweep waits for cancelled jobs to leave the queue.
_CANCEL_WAIT_SECONDS = 180
# How long a new sweep waits for Slurm to answer at all.
_STARTUP_WAIT_SECONDS = 300
# The pause between two tries, in both of those waits.
_RETRY_SECONDS = 2

# Without --all, squeue leaves out hidden partitions.
_SQUEUE = ("squeue", "--me", "--all", "--array", "--noheader")
_ALL_CLUSTERS = "--clusters=all"


class NoAnswerError(Exception):
    """A Slurm command failed, so nothing is known."""


class ListedJob(NamedTuple):
    # Such as "RUNNING" or "TIMEOUT".
    state: str
    # Why it is pending, where the listing says.
    reason: str


# By job ID.
JobListing = dict[str, ListedJob]


def _run_command(*command: str) -> list[list[str]]:
    """Run a Slurm command, and split each line of its listing into at most three fields."""
    # A user's SQUEUE_PARTITION and the like would hide jobs.
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(filters)}
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswerError(str(error)) from None
    if answer.returncode:
        raise NoAnswerError(answer.stderr.strip() or f"{command[0]} failed")
    return [line.strip().split("|", 2) for line in answer.stdout.splitlines() if "|" in line]


def _list_jobs(*command: str) -> JobListing:
    listing = {}
    for job_id, state, *reason in _run_command(*command):
        # sacct says "CANCELLED by 1000", and gives no reason.
        listing[job_id] = ListedJob(state.partition(" ")[0], "".join(reason))
    return listing


def jobs_in_queue(run: str, *options: str) -> JobListing:
    """List the run's jobs with squeue, which forgets a job some minutes after its end."""
    return _list_jobs(*_SQUEUE, *options, "--states=all", "--format=%i|%T|%r", "--name", run)


def jobs_in_all_queues(run: str) -> JobListing:
    """Likewise, for all the clusters of a site that has several."""
    return jobs_in_queue(run, _ALL_CLUSTERS)


def jobs_in_accounting(run: str) -> JobListing:
    """List the run's jobs with sacct, which remembers ended jobs but may lag, or be absent."""
    options = ("-X", "--parsable2", "--noheader", "--format=JobID,State", "--starttime=now-14days")
    return _list_jobs("sacct", *options, _ALL_CLUSTERS, "--name", run)


def cancel(run: str, job_ids: Iterable[str]) -> None:
    """Cancel the jobs, if Slurm answers. The name spares another cluster's job of the same ID."""
    job_ids = list(job_ids)
    if not job_ids:
        return
    for clusters in ([], [_ALL_CLUSTERS]):
        with suppress(NoAnswerError):
            _run_command("scancel", "--quiet", *clusters, "--name", run, *job_ids)


def record_run(run: str) -> None:
    """Note the run's name, so that `cancel_orphans` can find its jobs if the head is killed."""
    with _RUN_NAMES.open("a") as file:
        print(run, file=file)


def cancel_orphans() -> None:
    """Cancel the jobs of a Snakemake that died in this folder, and wait while they save."""
    if not shutil.which("squeue"):
        raise InputError("there is no squeue on the PATH; load your site's Slurm module")
    orphans = _find_orphans()
    if orphans:
        print(f"Cancelling {len(orphans)} jobs left by an earlier run.", file=sys.stderr)
    # A job on a dead node may never leave the queue. The store is safe even if it does still run.
    deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
    while orphans and time.monotonic() < deadline:
        for run in set(orphans.values()):
            cancel(run, [job_id for job_id, name in orphans.items() if name == run])
        time.sleep(_RETRY_SECONDS)
        orphans = _find_orphans()
    if not orphans:
        _RUN_NAMES.unlink(missing_ok=True)


def _find_orphans() -> dict[str, str]:
    """Map the ID of each sweep's job that was submitted from this folder to its run's name."""
    recorded_runs = _RUN_NAMES.read_text().split() if _RUN_NAMES.exists() else []
    command = (*_SQUEUE, "--format=%i|%j|%Z")
    jobs = _run_until_answered(*command)
    if recorded_runs:
        # A site without an accounting database has one cluster, and refuses the option.
        with suppress(NoAnswerError):
            jobs += _run_command(*command, _ALL_CLUSTERS)
    orphans = {}
    for job_id, name, *folder in jobs:
        is_a_sweep = name in recorded_runs or _DEFAULT_RUN_NAME.fullmatch(name)
        if is_a_sweep and Path(*folder).resolve() == Path.cwd():
            orphans[job_id] = name
    return orphans


def _run_until_answered(*command: str) -> list[list[str]]:
    deadline = time.monotonic() + _STARTUP_WAIT_SECONDS
    has_warned = False
    while True:
        try:
            return _run_command(*command)
        except NoAnswerError as error:
            if time.monotonic() > deadline:
                raise InputError(f"cannot ask Slurm for earlier jobs: {error}") from None
            if not has_warned:
                print(f"Waiting for Slurm to answer: {error}", file=sys.stderr, flush=True)
                has_warned = True
            time.sleep(_RETRY_SECONDS)
