"""Snakemake's Slurm executor, changed to outlast a Slurm that fails, refuses or forgets.

Snakemake's plugin still writes and runs each `sbatch` command. This subclass takes over the rest:

- A job that `sbatch` refuses, as at a limit on submissions, waits here and spends no retry.
- A job's state is looked up in squeue and sacct. While neither answers, the sweep waits.
- A job that Slurm does not list is judged by its files.
- A job that ran short of time or memory is counted, so that only its retry asks for more.
"""

import re
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from dmlsweep.pipeline import slurm

# One of the functions in slurm.py that list a run's jobs.
JobQuery = Callable[[str], slurm.JobListing]
# The listing from each query that Slurm answered, in the order of asking.
Listings = dict[JobQuery, slurm.JobListing]
# How often a job, known by its wildcards, has run short of "time" or of "memory".
Shortages = Counter[tuple[tuple[str, ...], str]]
# A file's inode, time of change and size, or None if it is missing.
FileStamp = tuple[int, int, int] | None

# How long sbatch may keep refusing, while none of our jobs is in the queue. The first pattern that
# matches its message counts.
_REFUSAL_WAIT_SECONDS = {
    # The request itself is at fault.
    r"invalid|PerJob|configuration is not available|not be satisfied|unrecognized option": 0,
    # A limit on submissions, or an outage.
    r"submit|temporar|unable to (contact|test)|timed out|try again|connect|run sinfo": 24 * 3600,
    # Anything else.
    r"": 300,
}
# A job that no listing has ever shown counts as lost once its files have not changed for this
# long. Each retry doubles it.
_UNLISTED_WAIT_SECONDS = 120

_FINAL_STATES = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
# Stands for the final state of a job that Slurm has lost.
_LOST_STATE = "no longer listed"
# Searched for in a job's state and log, as a step killed for memory may leave the job just FAILED.
_SHORTAGE_PATTERNS = {
    "time": re.compile(r"^TIMEOUT|DUE TO TIME LIMIT"),
    "memory": re.compile(r"out.of.memory|oom.kill|exceeded \w* ?memory limit", re.IGNORECASE),
}
# Slurm writes its reason for a kill at the end of the log.
_LOG_TAIL_BYTES = 100_000
# A job that is pending for one of these reasons asks for more than the site allows.
_NEVER_STARTS = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|PerJob")


@dataclass
class _TrackedJob:
    """What is known of a job that was submitted and has not been seen to end."""

    outputs_at_submission: list[FileStamp]
    # When its outputs or its log were last seen to change, and their stamps then.
    unchanged_since: float
    files: list[FileStamp] | None = None
    # The query that has shown the job, a queue's for preference.
    listed_by: JobQuery | None = None


class SlurmExecutor(plugin.Executor):
    """Its public methods override the plugin's, and are called by Snakemake from two threads."""

    # On the class, as each round of a sweep has an executor of its own.
    shortages: ClassVar[Shortages] = Counter()

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the polling thread, so all that it reads must exist first.
        settings = workflow.executor_settings
        self._poll_seconds = settings.init_seconds_before_status_checks
        queues: list[JobQuery] = [slurm.jobs_in_queue, slurm.jobs_in_all_queues]
        if settings.status_command == "sacct":
            self._queries = [slurm.jobs_in_accounting, *queues]
        else:
            self._queries = [*queues, slurm.jobs_in_accounting]
        # By Slurm's job ID.
        self._tracked: dict[str, _TrackedJob] = {}
        self._submitted_ids: set[str] = set()
        self._account_arguments: dict[Any, str] = {}
        self._refused_jobs: deque[Any] = deque()
        self._refused_since: float | None = None
        # By Snakemake's job, until it has an ID.
        self._outputs_at_submission: dict[Any, list[FileStamp]] = {}
        self._warnings_shown: set[str] = set()
        self._submission_lock = threading.RLock()
        self._stopping = threading.Event()
        super().__init__(workflow, logger)
        slurm.record_run(self.run_uuid)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings_shown:
            self._warnings_shown.add(message)
            self.logger.warning(message)

    # ---- Submitting ----

    def run_job_pre(self, job: Any) -> None:
        super().run_job_pre(job)
        self._outputs_at_submission[job] = [_file_stamp(path) for path in job.output]

    def run_job(self, job: Any) -> None:
        with self._submission_lock:
            if self._refused_jobs:
                self._refused_jobs.append(job)
            elif not self._stopping.is_set():
                super().run_job(job)

    def get_account_arg(self, job: Any) -> Iterator[str]:
        """Cache the plugin's answer, for which it asks the accounting database each time."""
        account = job.resources.get("slurm_account")
        if account not in self._account_arguments:
            self._account_arguments[account] = next(super().get_account_arg(job))
        yield self._account_arguments[account]

    def report_job_submission(self, job_info: SubmittedJobInfo, **options: Any) -> None:
        job_id = str(job_info.external_jobid)
        outputs = self._outputs_at_submission.pop(job_info.job)
        self._submitted_ids.add(job_id)
        self._tracked[job_id] = _TrackedJob(outputs, time.monotonic())
        self._refused_since = None
        super().report_job_submission(job_info, **options)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: str = "", **options: Any) -> None:
        job: Any = job_info.job
        was_refused = job_info.external_jobid is None
        if was_refused:
            refusal = msg.partition("sbatch call:")[0].strip()
            if self._should_wait_out(refusal):
                self._refused_jobs.append(job)
                return
            # Use up its retries, which would meet the same refusal.
            job.attempt = job.restart_times + 1
        super().report_job_error(job_info, msg=msg, **options)

    def _should_wait_out(self, refusal: str) -> bool:
        longest_wait = next(
            seconds
            for pattern, seconds in _REFUSAL_WAIT_SECONDS.items()
            if re.search(pattern, refusal, re.IGNORECASE)
        )
        if longest_wait == 0:
            return False
        # The clock does not run while we have jobs in the queue, whose ends will make room.
        if self._tracked or self._refused_since is None:
            self._refused_since = time.monotonic()
        self._warn_once(f"Slurm refuses new jobs, so they wait here. {refusal}")
        return time.monotonic() - self._refused_since < longest_wait

    def _resubmit_refused(self) -> None:
        """Submit until the next refusal. That job goes to the back, so it holds up no other."""
        with self._submission_lock:
            while self._refused_jobs and not self._stopping.is_set():
                waiting = len(self._refused_jobs)
                super().run_job(self._refused_jobs.popleft())
                was_refused_again = len(self._refused_jobs) == waiting
                if was_refused_again:
                    break

    # ---- Polling ----

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Report the jobs that have ended, and yield the others."""
        if not active_jobs and not self._refused_jobs:
            return
        listings = self._query_slurm({str(info.external_jobid) for info in active_jobs})
        self._cancel_strays(listings)
        for info in active_jobs:
            state = self._final_state(info, listings)
            if state is None:
                yield info
            else:
                self._report_end(info, state)
        self._resubmit_refused()

    def _query_slurm(self, job_ids: set[str]) -> Listings:
        """Try the queries in turn, until all the jobs have been listed."""
        listings = {}
        errors = []
        unlisted = set(job_ids)
        for query in self._queries:
            try:
                listings[query] = query(self.run_uuid)
            except slurm.NoAnswerError as error:
                errors.append(error)
                continue
            unlisted -= listings[query].keys()
            if not unlisted:
                break
        if not listings:
            self._warn_once(f"Slurm does not answer, so the sweep waits: {errors[0]}")
        return listings

    def _cancel_strays(self, listings: Listings) -> None:
        """An `sbatch` that reported a time-out may have queued its job all the same."""
        strays = set()
        with self._submission_lock:
            for listing in listings.values():
                for job_id, listed in listing.items():
                    is_unknown = job_id.isdigit() and job_id not in self._submitted_ids
                    if is_unknown and listed.state not in _FINAL_STATES:
                        strays.add(job_id)
        slurm.cancel(self.run_uuid, strays)

    def _final_state(self, info: SubmittedJobInfo, listings: Listings) -> str | None:
        """How the job ended, or None if it may still be pending or running."""
        job_id = str(info.external_jobid)
        tracked = self._tracked[job_id]
        # Whether the query that used to show the job has answered without it.
        has_vanished = False
        for query, listing in listings.items():
            listed = listing.get(job_id)
            if listed is None:
                if query is tracked.listed_by:
                    has_vanished = True
                continue
            if listed.state in _FINAL_STATES:
                return listed.state
            is_accounting = query is slurm.jobs_in_accounting
            if is_accounting and has_vanished:
                # Accounting may show a job as running for ever, after the queue has lost it.
                continue
            if not is_accounting or tracked.listed_by is None:
                tracked.listed_by = query
            if _NEVER_STARTS.search(listed.reason):
                self._warn_once(
                    f"Slurm holds jobs back for {listed.reason}. Lower `resources:` in"
                    " the profile to your site's limits, and start again."
                )
            return None
        queue_answered = slurm.jobs_in_queue in listings
        return self._final_state_from_files(info, tracked, has_vanished, queue_answered)

    def _final_state_from_files(
        self, info: Any, tracked: _TrackedJob, has_vanished: bool, queue_answered: bool
    ) -> str | None:
        """Judge a job that no listing shows: it is done if it has written all its outputs anew."""
        outputs = [_file_stamp(path) for path in info.job.output]
        files = [*outputs, _file_stamp(info.aux["slurm_logfile"])]
        is_unchanged = files == tracked.files
        # During an outage the job may be pending, so that time does not count against it.
        if not is_unchanged or not queue_answered:
            tracked.files = files
            tracked.unchanged_since = time.monotonic()

        pairs = zip(outputs, tracked.outputs_at_submission, strict=True)
        if all(now is not None and now != before for now, before in pairs):
            return "COMPLETED" if has_vanished or is_unchanged else None

        longest_wait = _UNLISTED_WAIT_SECONDS * 2 ** (info.job.attempt - 1)
        is_idle = time.monotonic() - tracked.unchanged_since > longest_wait
        if has_vanished or (tracked.listed_by is None and is_idle):
            slurm.cancel(self.run_uuid, [info.external_jobid])
            # Should it turn up after all, it is a stray.
            self._submitted_ids.discard(info.external_jobid)
            return _LOST_STATE
        return None

    def _report_end(self, info: Any, state: str) -> None:
        del self._tracked[info.external_jobid]
        log: Path = info.aux["slurm_logfile"]
        if state == "COMPLETED":
            if not self.workflow.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    log.unlink()
            self.report_job_success(info)
            return
        evidence = f"{state}\n{_log_tail(log)}"
        jobs = info.job if info.job.is_group() else [info.job]
        for resource, pattern in _SHORTAGE_PATTERNS.items():
            if pattern.search(evidence):
                for job in jobs:
                    self.shortages[tuple(job.wildcards), resource] += 1
        message = f"Slurm job {info.external_jobid} ended: {state}. "
        self.report_job_error(info, msg=message, aux_logs=[str(log)])

    async def sleep(self) -> None:
        self._stopping.wait(self._poll_seconds)

    # ---- Stopping ----

    def cancel(self) -> None:
        """Cancel every job. The base class misses those that are being submitted or polled."""
        self._stop_polling()
        with self._submission_lock:
            slurm.cancel(self.run_uuid, list(self._tracked))
        self.shutdown()

    def shutdown(self) -> None:
        self._stop_polling()
        super().shutdown()

    def _stop_polling(self) -> None:
        with self.lock:
            self.wait = False
        self._stopping.set()


def _file_stamp(path: Any) -> FileStamp:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def _log_tail(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""
