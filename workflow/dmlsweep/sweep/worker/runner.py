"""Runs a cell's replications in a child process, and turns each end into rows."""

import itertools
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.provenance import Observer, Seen
from dmlsweep.sweep.store.cell_store import Pilot, Terms
from dmlsweep.sweep.store.rows import Row
from dmlsweep.sweep.worker import replication, supervisor
from dmlsweep.sweep.worker.child import Awaited
from dmlsweep.sweep.worker.supervisor import Done, Lost, Running

# A job gives up on a cell without any result after this many new failures.
PATIENCE = 10


class ReplicationResult(NamedTuple):
    """`seen` is set where the replication was the first to use a package or a file."""

    replication: int
    rows: list[Row]
    trace: str | None = None
    seen: Seen | None = None

    @property
    def failed(self) -> bool:
        return self.rows[0]["status"] == "failed"


def outcomes(
    cell: Cell,
    indices: Sequence[int],
    chosen: Mapping[str, Any],
    terms: Terms,
    threads: int = 1,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[ReplicationResult | Running, None, None]:
    observer, failures = Observer(cell), itertools.count()

    def task(index: int) -> tuple[Any, ...]:
        rows, error = replication.run(cell, index, chosen, terms.level)
        if rows[0]["status"] != "failed" or next(failures) >= PATIENCE:
            return rows, None, observer.news()
        return Awaited((rows, "".join(traceback.format_exception(error)), observer.news()))

    events = supervisor.run_each(task, indices, terms.timeout_seconds, should_stop)
    with using_threads(threads), closing(events):
        for event in events:
            if isinstance(event, Done):
                yield ReplicationResult(event.item, *event.value)
            elif isinstance(event, Lost):
                yield ReplicationResult(event.item, _lost_rows(cell, event, terms), event.error)
            else:
                yield event


def _lost_rows(cell: Cell, lost: Lost, terms: Terms) -> list[Row]:
    shared = {
        "replication": lost.item,
        "seconds": lost.seconds,
        "draw_seconds": 0.0,
        "wall_seconds": lost.seconds,
        "timeout_seconds": terms.timeout_seconds if lost.timed_out else None,
    }
    rows = replication.rows_without_estimates(cell.estimator.planned, "failed", lost.error)
    return [row | shared for row in rows]


def pilot(
    cell: Cell, terms: Terms, threads: int = 1, should_stop: Callable[[], bool] = lambda: False
) -> Pilot:
    observer, size = Observer(cell), replication.pilot_size(cell)
    limit = terms.timeout_seconds and terms.timeout_seconds * size

    def task(_: int) -> Pilot:
        options, seen = replication.pilot(cell), observer.news()
        return Pilot(options, seen.inputs if seen else {})

    with using_threads(threads):
        events = supervisor.run_each(task, [0], limit, should_stop)
        (end,) = (event for event in events if not isinstance(event, Running))
    if isinstance(end, Lost):
        share = f", with the time of {size} replications" * end.timed_out
        raise InputError(f"the pilot of {cell.folder} failed{share}. {end.error}")
    return end.value
