"""Asks Slurm about a sweep's jobs, and cancels them."""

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
# The executor gives all jobs of a run one name: a prefix, which users may choose, and a UUID.
_RUN_NAMES = STATE / "slurm-runs"
_DEFAULT_RUN_NAME = re.compile(rf"{JOB_PREFIX}.*_[0-9a-f-]{{36}}")

_ANSWER_SECONDS = 60
_CANCEL_SECONDS = 180
UNANSWERED_START_SECONDS = 300
RETRY_SECONDS = 2

# Without --all, squeue leaves out hidden partitions.
_SQUEUE = ("squeue", "--me", "--all", "--array", "--noheader")
_EVERY_CLUSTER = "--clusters=all"


class NoAnswerError(Exception):
    """A Slurm command failed, so nothing is known."""


class ListedJob(NamedTuple):
    state: str
    reason: str


def _ask(*command: str) -> list[list[str]]:
    """The fields of each line of a listing."""
    # A user's SQUEUE_PARTITION and the like would hide jobs.
    own = ("SQUEUE_", "SACCT_", "SCANCEL_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswerError(str(error)) from None
    if answer.returncode:
        raise NoAnswerError(answer.stderr.strip() or f"{command[0]} failed")
    return [line.strip().split("|", 2) for line in answer.stdout.splitlines() if "|" in line]


def _listing(*command: str) -> dict[str, ListedJob]:
    # sacct says "CANCELLED by 1000".
    return {
        job: ListedJob(state.partition(" ")[0], "".join(r)) for job, state, *r in _ask(*command)
    }


def in_queue(run: str, *scope: str) -> dict[str, ListedJob]:
    """The run's jobs. The queue forgets a job some minutes after its end."""
    return _listing(*_SQUEUE, *scope, "--states=all", "--format=%i|%T|%r", "--name", run)


def in_any_queue(run: str) -> dict[str, ListedJob]:
    return in_queue(run, _EVERY_CLUSTER)


def in_accounts(run: str) -> dict[str, ListedJob]:
    options = ("-X", "--parsable2", "--noheader", "--format=JobID,State", "--starttime=now-14days")
    return _listing("sacct", *options, _EVERY_CLUSTER, "--name", run)


def cancel(run: str, jobs: Iterable[str]) -> None:
    """As far as Slurm answers. The name spares another cluster's job of the same number."""
    if jobs := list(jobs):
        for scope in ([], [_EVERY_CLUSTER]):
            with suppress(NoAnswerError):
                _ask("scancel", "--quiet", *scope, "--name", run, *jobs)


def record_run(run: str) -> None:
    with _RUN_NAMES.open("a") as file:
        print(run, file=file)


def cancel_orphans() -> None:
    """Cancel the jobs of a Snakemake that died in this folder, and wait while they save."""
    if not shutil.which("squeue"):
        raise InputError("there is no squeue on the PATH; load your site's Slurm module")
    orphans = _orphans()
    if orphans:
        print(f"Cancelling {len(orphans)} jobs left by an earlier run.", file=sys.stderr)
    # A job on a dead node may never leave the queue, and the store is safe beside it.
    deadline = time.monotonic() + _CANCEL_SECONDS
    while orphans and time.monotonic() < deadline:
        for run in set(orphans.values()):
            cancel(run, (job for job, name in orphans.items() if name == run))
        time.sleep(RETRY_SECONDS)
        orphans = _orphans()
    if not orphans:
        _RUN_NAMES.unlink(missing_ok=True)


def _orphans() -> dict[str, str]:
    """The run's name, by job."""
    recorded = _RUN_NAMES.read_text().split() if _RUN_NAMES.exists() else []
    command = (*_SQUEUE, "--format=%i|%j|%Z")
    jobs = _ask_patiently(*command)
    # A site without an accounting database has one cluster, and refuses the option.
    with suppress(NoAnswerError):
        jobs += _ask(*command, _EVERY_CLUSTER) if recorded else []
    return {
        job: name
        for job, name, *folder in jobs
        if (name in recorded or _DEFAULT_RUN_NAME.fullmatch(name))
        and Path(*folder).resolve() == Path.cwd()
    }


def _ask_patiently(*command: str) -> list[list[str]]:
    deadline, warned = time.monotonic() + UNANSWERED_START_SECONDS, False
    while True:
        try:
            return _ask(*command)
        except NoAnswerError as error:
            if time.monotonic() > deadline:
                raise InputError(f"cannot ask Slurm for earlier jobs: {error}") from None
            if not warned:
                print(f"Waiting for Slurm to answer: {error}", file=sys.stderr, flush=True)
            warned = True
            time.sleep(RETRY_SECONDS)
