"""Snakemake's Slurm executor, made to outlast a Slurm that fails, refuses or forgets.

The plugin still writes and runs each `sbatch` line. Watching the jobs is done here.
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

Source = Callable[[str], dict[str, slurm.ListedJob]]
# How often a job, known by its wildcards, has run short of "time" or of "memory".
Shortages = Counter[tuple[tuple[str, ...], str]]

# How long refusals may last while none of our jobs is in the queue. The first match counts.
REFUSAL_SECONDS = {
    r"invalid|PerJob|configuration is not available|not be satisfied|unrecognized option": 0,
    r"submit|temporar|unable to (contact|test)|timed out|try again|connect|run sinfo": 24 * 3600,
    r"": 300,
}
# A job that no listing has ever shown is lost once its files are still for this long. Each retry
# doubles it.
UNLISTED_SECONDS = 120

_ENDED = frozenset(
    {"COMPLETED", "BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
    | {"PREEMPTED", "TIMEOUT"}
)
# In a job's state or log. A step that is killed for memory may leave the job merely FAILED.
_SHORT_OF = {
    "time": re.compile(r"^TIMEOUT|DUE TO TIME LIMIT"),
    "memory": re.compile(r"out.of.memory|oom.kill|exceeded \w* ?memory limit", re.IGNORECASE),
}
_LOG_TAIL_BYTES = 100_000
_NEVER_STARTS = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|PerJob")
_FORGOTTEN = "no longer listed"


def _stamp(path: Any) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


@dataclass
class _Watch:
    """What is known of a job in the queue."""

    outputs_before: list[Any]
    still_since: float
    files: list[Any] | None = None
    listed_by: Source | None = None


class Executor(plugin.Executor):
    # Each round of a sweep has an executor of its own.
    shortages: ClassVar[Shortages] = Counter()

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the polling thread, so all that it reads must exist first.
        self._interval = workflow.executor_settings.init_seconds_before_status_checks
        self._sources: list[Source] = [slurm.in_queue, slurm.in_any_queue, slurm.in_accounts]
        if workflow.executor_settings.status_command == "sacct":
            self._sources.insert(0, self._sources.pop())
        self._watched: dict[str, _Watch] = {}
        self._submitted: set[str] = set()
        self._accounts: dict[Any, str] = {}
        self._refused: deque[Any] = deque()
        self._refused_since: float | None = None
        self._outputs_before: dict[Any, list[Any]] = {}
        self._said: set[str] = set()
        self._submitting = threading.RLock()
        self._stopping = threading.Event()
        super().__init__(workflow, logger)
        slurm.record_run(self.run_uuid)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.warning(message)

    def run_job_pre(self, job: Any) -> None:
        super().run_job_pre(job)
        self._outputs_before[job] = [_stamp(path) for path in job.output]

    def run_job(self, job: Any) -> None:
        with self._submitting:
            if self._refused:
                self._refused.append(job)
            elif not self._stopping.is_set():
                super().run_job(job)

    def get_account_arg(self, job: Any) -> Iterator[str]:
        """The plugin would ask the accounting database again for every job."""
        account = job.resources.get("slurm_account")
        if account not in self._accounts:
            self._accounts[account] = next(super().get_account_arg(job))
        yield self._accounts[account]

    def report_job_submission(self, job_info: SubmittedJobInfo, **options: Any) -> None:
        number = str(job_info.external_jobid)
        self._submitted.add(number)
        self._watched[number] = _Watch(self._outputs_before.pop(job_info.job), time.monotonic())
        self._refused_since = None
        super().report_job_submission(job_info, **options)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: str = "", **options: Any) -> None:
        job: Any = job_info.job
        if job_info.external_jobid is None:
            if self._may_pass(msg.partition("sbatch call:")[0].strip()):
                self._refused.append(job)
                return
            # A retry would meet the same refusal.
            job.attempt = job.restart_times + 1
        super().report_job_error(job_info, msg=msg, **options)

    def _may_pass(self, refusal: str) -> bool:
        patience = next(
            seconds
            for pattern, seconds in REFUSAL_SECONDS.items()
            if re.search(pattern, refusal, re.IGNORECASE)
        )
        if not patience:
            return False
        if self._watched or self._refused_since is None:
            self._refused_since = time.monotonic()
        self._say_once(f"Slurm refuses new jobs, so they wait here. {refusal}")
        return time.monotonic() - self._refused_since < patience

    def _submit_refused(self) -> None:
        """Until the next refusal. That job goes to the back, so that it holds up no other."""
        with self._submitting:
            while self._refused and not self._stopping.is_set():
                waiting = len(self._refused)
                super().run_job(self._refused.popleft())
                if len(self._refused) == waiting:
                    break

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs and not self._refused:
            return
        listings = self._listings({str(each.external_jobid) for each in active_jobs})
        self._cancel_strays(listings)
        for each in active_jobs:
            state = self._state(each, listings)
            if state is None:
                yield each
            else:
                self._conclude(each, state)
        self._submit_refused()

    def _listings(self, wanted: set[str]) -> dict[Source, dict[str, slurm.ListedJob]]:
        """The answers of as many sources as it takes to find `wanted`."""
        listings, errors = {}, []
        for source in self._sources:
            try:
                listings[source] = source(self.run_uuid)
            except slurm.NoAnswerError as error:
                errors.append(error)
                continue
            wanted = wanted - listings[source].keys()
            if not wanted:
                break
        if not listings:
            self._say_once(f"Slurm does not answer, so the sweep waits: {errors[0]}")
        return listings

    def _cancel_strays(self, listings: dict[Source, dict[str, slurm.ListedJob]]) -> None:
        """An `sbatch` that reports a time-out may have queued its job all the same."""
        with self._submitting:
            strays = {
                number
                for listing in listings.values()
                for number, listed in listing.items()
                if number.isdigit() and number not in self._submitted and listed.state not in _ENDED
            }
        slurm.cancel(self.run_uuid, strays)

    def _state(
        self, info: SubmittedJobInfo, listings: dict[Source, dict[str, slurm.ListedJob]]
    ) -> str | None:
        """How the job ended, or None if it may still run."""
        number = str(info.external_jobid)
        watch = self._watched[number]
        gone = False
        for source, listing in listings.items():
            if listed := listing.get(number):
                if listed.state in _ENDED:
                    return listed.state
                # The accounts may show a job as running for ever, after the queue has lost it.
                if not (gone and source is slurm.in_accounts):
                    if source is not slurm.in_accounts or watch.listed_by is None:
                        watch.listed_by = source
                    if _NEVER_STARTS.search(listed.reason):
                        self._say_once(
                            f"Slurm holds jobs back for {listed.reason}. Lower `resources:` in"
                            " the profile to your site's limits, and start again."
                        )
                    return None
            gone = gone or source is watch.listed_by
        return self._state_from_files(info, watch, gone, answered=slurm.in_queue in listings)

    def _state_from_files(self, info: Any, watch: _Watch, gone: bool, answered: bool) -> str | None:
        outputs = [_stamp(path) for path in info.job.output]
        files = [*outputs, _stamp(info.aux["slurm_logfile"])]
        still = files == watch.files
        if not still or not answered:
            watch.files, watch.still_since = files, time.monotonic()
        pairs = zip(outputs, watch.outputs_before, strict=True)
        if all(now not in (None, before) for now, before in pairs):
            return "COMPLETED" if gone or still else None
        patience = UNLISTED_SECONDS * 2 ** (info.job.attempt - 1)
        if gone or (not watch.listed_by and time.monotonic() - watch.still_since > patience):
            slurm.cancel(self.run_uuid, [info.external_jobid])
            # Should it turn up after all, it is a stray.
            self._submitted.discard(info.external_jobid)
            return _FORGOTTEN
        return None

    def _conclude(self, info: Any, state: str) -> None:
        del self._watched[info.external_jobid]
        log: Path = info.aux["slurm_logfile"]
        if state == "COMPLETED":
            if not self.workflow.executor_settings.keep_successful_logs:
                with suppress(OSError):
                    log.unlink()
            self.report_job_success(info)
            return
        evidence = state
        with suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
            evidence += "\n" + file.read().decode(errors="replace")
        for lack, sign in _SHORT_OF.items():
            if sign.search(evidence):
                for job in info.job if info.job.is_group() else [info.job]:
                    self.shortages[tuple(job.wildcards), lack] += 1
        message = f"Slurm job {info.external_jobid} ended: {state}. "
        self.report_job_error(info, msg=message, aux_logs=[str(log)])

    async def sleep(self) -> None:
        self._stopping.wait(self._interval)

    def cancel(self) -> None:
        """The base class misses the jobs that are being submitted or polled."""
        self._stop()
        with self._submitting:
            slurm.cancel(self.run_uuid, list(self._watched))
        self.shutdown()

    def shutdown(self) -> None:
        self._stop()
        super().shutdown()

    def _stop(self) -> None:
        with self.lock:
            self.wait = False
        self._stopping.set()
