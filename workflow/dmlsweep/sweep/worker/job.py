"""The two jobs that compute: a cell's pilot, and one shard of its replications.

A shard job may be killed and started again at any moment. It computes only the replications that
the store lacks, saves them as it goes, and writes the shard once the whole span is there.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import code_revisions
from dmlsweep.sweep.store.cell_store import (
    EVERY_REPLICATION,
    CellStore,
    FrozenCell,
    Pilot,
    parse_span,
)
from dmlsweep.sweep.store.file_format import FORMAT
from dmlsweep.sweep.store.rows import combine, durations
from dmlsweep.sweep.worker import audit, runner
from dmlsweep.sweep.worker.progress import Overdue, Progress
from dmlsweep.sweep.worker.runner import MAX_FAILURES, ReplicationResult
from dmlsweep.sweep.worker.supervisor import Running

# Set to the process id of a Snakemake that runs its jobs on this machine.
HEAD_VARIABLE = "DMLSWEEP_HEAD"


def run_pilot(folder: Path, threads: int) -> None:
    cell, store, _ = _read_planned_cell(folder)
    with _stop_requests() as should_stop:
        store.save_pilot(runner.compute_pilot(cell, store.conditions, threads, should_stop))


def run_shard(shard: Path, planned: int, threads: int) -> None:
    """Compute what the cell lacks of the shard, and write it. `planned` is the cell's count."""
    cell, store, expected_seconds = _read_planned_cell(shard.parent)
    span = parse_span(shard.stem)
    pilot = store.pilot() if cell.needs_pilot else Pilot({}, {})
    if pilot is None:
        raise InputError(f"{store.pilot_path} is missing or out of date; run snakemake again")

    stored = store.rows(span)
    statuses = stored.statuses()
    if _all_failed(statuses) and _all_failed(store.rows(EVERY_REPLICATION).statuses()):
        # Nothing in this cell has ever worked. The cause may have been mended, so try again.
        missing = list(span)
    else:
        missing = [index for index in span if index not in statuses]

    earlier = audit.rows_to_replay(store.files(EVERY_REPLICATION))
    seconds = durations(earlier)
    overdue = Overdue(store, cell, seconds.mean() if len(seconds) else expected_seconds)
    progress = Progress(store, cell, span, len(missing), pilot.inputs)
    failures = _FailureWatch(store, statuses)

    with _stop_requests() as should_stop:
        budget = audit.ReplayBudget(read_only=False, should_stop=should_stop)
        events = runner.run_replications(
            cell, missing, pilot.options, store.conditions, threads, should_stop
        )
        try:
            with closing(events):
                for event in events:
                    if isinstance(event, Running):
                        progress.save_if_due()
                        if overdue.needs_note(event):
                            progress.save()
                            overdue.note(event)
                        continue
                    if event.provenance:
                        versions = event.provenance.versions
                        audit.check_versions(cell, store, earlier, versions, budget)
                    progress.add(event)
                    overdue.record_end(event)
                    if failures.reaches_limit(event):
                        progress.save()
                        failures.stop_if_cell_only_fails(at_least=MAX_FAILURES)
        finally:
            progress.save()

    rows = combine([progress.saved, stored], span)
    if _all_failed(rows.statuses()):
        failures.stop_if_cell_only_fails(at_least=min(planned, MAX_FAILURES))
    store.write(shard, cell, rows)


def _read_planned_cell(folder: Path) -> FrozenCell:
    """The frozen cell, unless it was planned by a dmlsweep with other revisions or formats."""
    frozen = CellStore(folder).read_frozen()
    cell = frozen.cell
    same_format = (frozen.store.cell_record() or {}).get("format") == FORMAT
    if not same_format or cell.revisions != code_revisions(cell.drawable, cell.estimator):
        raise InputError(
            f"dmlsweep has changed since {folder.name} was planned; run snakemake again"
        )
    return frozen


def _all_failed(statuses: Mapping[int, str]) -> bool:
    """Whether there are replications, and every one has failed."""
    return set(statuses.values()) == {"failed"}


class _FailureWatch:
    """Stops the job of a cell that only fails, as a broken plug-in would waste the whole cell."""

    def __init__(self, store: CellStore, stored_statuses: Mapping[int, str]) -> None:
        self._store = store
        self._stored_statuses = stored_statuses
        self._has_worked = False
        self._new_failures = 0
        self._last_trace: str | None = None

    def reaches_limit(self, result: ReplicationResult) -> bool:
        """Count a result. True at new failure number MAX_FAILURES, if nothing has worked yet."""
        if result.trace:
            self._last_trace = result.trace
        if not result.failed:
            self._has_worked = True
        if self._has_worked or result.replication in self._stored_statuses:
            return False
        self._new_failures += 1
        return self._new_failures == MAX_FAILURES

    def stop_if_cell_only_fails(self, at_least: int) -> None:
        """Raise if the whole cell holds at least so many failures, and nothing else."""
        statuses = self._store.rows(EVERY_REPLICATION).statuses()
        if _all_failed(statuses) and len(statuses) >= at_least:
            if self._last_trace is not None:
                print(self._last_trace, file=sys.stderr)
            name = self._store.folder.name
            raise InputError(f"stopped {name}: all {len(statuses)} replications so far have failed")


def _head_is_gone() -> bool:
    """Whether a local Snakemake has been killed, whose successor will take over this shard."""
    if HEAD_VARIABLE not in os.environ:
        return False
    try:
        # Signal 0 only asks whether the process exists.
        os.kill(int(os.environ[HEAD_VARIABLE]), 0)
    except OSError:
        return True
    return False


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Give a function that says whether to stop. Signals only set it, so none cuts a save short."""
    signalled = False

    def handle(number: int, frame: object) -> None:
        nonlocal signalled
        signalled = True

    previous = {}
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # An ignored signal stays ignored, as a hang-up must under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            previous[number] = signal.signal(number, handle)
    try:
        yield lambda: signalled or _head_is_gone()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
