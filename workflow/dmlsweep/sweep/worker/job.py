"""The jobs that compute: a cell's pilot, and one shard of its replications."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, code_revisions
from dmlsweep.sweep.store.cell_store import CellStore, Pilot, parse_span
from dmlsweep.sweep.store.file_format import FORMAT
from dmlsweep.sweep.store.rows import combine, durations
from dmlsweep.sweep.worker import audit, runner
from dmlsweep.sweep.worker.progress import Overdue, Progress
from dmlsweep.sweep.worker.runner import PATIENCE
from dmlsweep.sweep.worker.supervisor import Running

# Set to the process id of a Snakemake that runs its jobs on this machine.
HEAD_VARIABLE = "DMLSWEEP_HEAD"


def run_pilot(folder: Path, threads: int) -> None:
    cell, store, _ = _frozen(folder)
    with _stop_requests() as should_stop:
        store.save_pilot(runner.pilot(cell, store.terms, threads, should_stop))


def run_shard(shard: Path, planned: int, threads: int) -> None:
    """Compute what the cell lacks of the shard, and write it. `planned` is the cell's count."""
    cell, store, expected_seconds = _frozen(shard.parent)
    span = parse_span(shard.stem)
    pilot = store.pilot() if cell.needs_pilot else Pilot({}, {})
    if pilot is None:
        raise InputError(f"{store.pilot_path} is missing or out of date; run snakemake again")
    held = store.rows(span)
    statuses = held.statuses()
    # Where nothing has ever worked, the cause may have been mended since: try those again.
    hopeless = set(statuses.values()) == {"failed"} and _failures_alone(store) > 0
    missing = [index for index in span if hopeless or index not in statuses]
    earlier = audit.sample(store.files(audit.EVERY_REPLICATION))
    taken = durations(earlier)
    overdue = Overdue(store, cell, taken.mean() if len(taken) else expected_seconds)
    progress = Progress(store, cell, span, len(missing), pilot.inputs)
    may_work, new_failures, trace = False, 0, None
    with _stop_requests() as should_stop:
        events = runner.outcomes(cell, missing, pilot.options, store.terms, threads, should_stop)
        try:
            with closing(events):
                for event in events:
                    if isinstance(event, Running):
                        progress.save_if_due()
                        if overdue.is_news(event):
                            progress.save()
                            overdue.note(event)
                        continue
                    if event.seen:
                        patient = audit.Budget(only_looking=False, should_stop=should_stop)
                        audit.check_versions(cell, store, earlier, event.seen.versions, patient)
                    progress.add(event)
                    overdue.ended(event)
                    may_work, trace = may_work or not event.failed, event.trace or trace
                    if not may_work and event.replication not in statuses:
                        new_failures += 1
                        if new_failures == PATIENCE:
                            progress.save()
                            _stop_if_only_failing(store, trace, at_least=PATIENCE)
        finally:
            progress.save()
    result = combine([progress.saved, held], span)
    if set(result.statuses().values()) == {"failed"}:
        _stop_if_only_failing(store, trace, at_least=min(planned, PATIENCE))
    store.write(shard, cell, result)


def _frozen(folder: Path) -> tuple[Cell, CellStore, float]:
    cell, store, expected_seconds = CellStore(folder).frozen()
    planned_by_this_release = (store.record() or {}).get("format") == FORMAT
    if not planned_by_this_release or cell.revisions != code_revisions(
        cell.drawable, cell.estimator
    ):
        raise InputError(
            f"dmlsweep has changed since {folder.name} was planned; run snakemake again"
        )
    return cell, store, expected_seconds


def _failures_alone(store: CellStore) -> int:
    """The number of failed replications in a cell that holds nothing else, or 0."""
    statuses = store.rows(audit.EVERY_REPLICATION).statuses()
    return len(statuses) if set(statuses.values()) == {"failed"} else 0


def _stop_if_only_failing(store: CellStore, trace: str | None, at_least: int) -> None:
    count = _failures_alone(store)
    if count >= at_least:
        if trace is not None:
            print(trace, file=sys.stderr)
        raise InputError(
            f"stopped {store.folder.name}: all {count} replications so far have failed"
        )


def _head_is_gone() -> bool:
    """Whether a local Snakemake has been killed, whose successor will take over this shard."""
    try:
        if HEAD_VARIABLE in os.environ:
            os.kill(int(os.environ[HEAD_VARIABLE]), 0)
    except OSError:
        return True
    return False


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Give a function that says whether to stop. Signals only set it, so none cuts a save short."""
    received: list[int] = []
    # A hang-up stays ignored under nohup.
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {each: signal.signal(each, lambda n, _: received.append(n)) for each in heeded}
    try:
        yield lambda: bool(received) or _head_is_gone()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
