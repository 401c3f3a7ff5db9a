"""Runs a cell's replications, or its pilot, in a supervised child process.

A replication gives rows however it ends: with estimates, an error, a crash or a time-out.
"""

import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.provenance import Provenance, ProvenanceTracker
from dmlsweep.sweep.store.cell_store import Pilot, ReuseConditions
from dmlsweep.sweep.store.rows import Row
from dmlsweep.sweep.worker import replication, supervisor
from dmlsweep.sweep.worker.child import Awaited
from dmlsweep.sweep.worker.supervisor import Done, Lost, Running

# A job gives up on a cell without any result after this many new failures.
MAX_FAILURES = 10


class ReplicationResult(NamedTuple):
    replication: int
    rows: list[Row]
    # Set for a crash, a time-out, and the first MAX_FAILURES errors of a process.
    trace: str | None = None
    # Set where the replication was the first in its process to use a package or a file.
    provenance: Provenance | None = None

    @property
    def failed(self) -> bool:
        return self.rows[0]["status"] == "failed"

    @property
    def error(self) -> str:
        """The error of a replication that failed."""
        return self.rows[0]["error"]

    @property
    def wall_seconds(self) -> float:
        return self.rows[0]["wall_seconds"]


def run_replications(
    cell: Cell,
    indices: Sequence[int],
    pilot_options: Mapping[str, Any],
    conditions: ReuseConditions,
    threads: int = 1,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[ReplicationResult | Running, None, None]:
    """Yield each result in order, and `Running` several times a second while one is awaited."""
    tracker = ProvenanceTracker(cell)
    failures = 0

    def task(index: int) -> tuple[Any, ...]:
        """Runs in the child, and returns the fields of ReplicationResult after the first."""
        nonlocal failures
        rows, error = replication.run(cell, index, pilot_options, conditions.level)
        failed = rows[0]["status"] == "failed"
        if failed and failures < MAX_FAILURES:
            failures += 1
            trace = "".join(traceback.format_exception(error))
            # The job may give up at this failure, so the child waits before it starts the next.
            return Awaited((rows, trace, tracker.changes()))
        return rows, None, tracker.changes()

    events = supervisor.run_each(task, indices, conditions.timeout_seconds, should_stop)
    with using_threads(threads), closing(events):
        for event in events:
            if isinstance(event, Done):
                yield ReplicationResult(event.item, *event.value)
            elif isinstance(event, Lost):
                rows = _rows_of_lost_replication(cell, event, conditions)
                yield ReplicationResult(event.item, rows, trace=event.error)
            else:
                yield event


def _rows_of_lost_replication(cell: Cell, lost: Lost, conditions: ReuseConditions) -> list[Row]:
    """After a crash or a time-out, only the time by the clock is known."""
    shared = {
        "replication": lost.item,
        "seconds": lost.seconds,
        "draw_seconds": 0.0,
        "wall_seconds": lost.seconds,
        "timeout_seconds": conditions.timeout_seconds if lost.timed_out else None,
    }
    rows = replication.rows_without_estimates(cell.estimator.planned, "failed", lost.error)
    return [row | shared for row in rows]


def compute_pilot(
    cell: Cell,
    conditions: ReuseConditions,
    threads: int = 1,
    should_stop: Callable[[], bool] = lambda: False,
) -> Pilot:
    """Run the cell's pilot. Its time limit is that of the replications that its work equals."""
    tracker = ProvenanceTracker(cell)
    size = replication.pilot_size(cell)
    limit = None if conditions.timeout_seconds is None else conditions.timeout_seconds * size

    def task(_: int) -> Pilot:
        options = replication.pilot(cell)
        used = tracker.changes()
        return Pilot(options, used.inputs if used else {})

    with using_threads(threads):
        events = supervisor.run_each(task, [0], limit, should_stop)
        (end,) = (event for event in events if not isinstance(event, Running))
    if isinstance(end, Lost):
        allowance = f", with the time of {size} replications" if end.timed_out else ""
        raise InputError(f"the pilot of {cell.folder} failed{allowance}. {end.error}")
    return end.value
