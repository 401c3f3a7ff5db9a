"""The jobs that compute: a cell's pilot, and one shard of its replications."""

import os
import platform
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError
from dmlsweep.sweep import replication
from dmlsweep.sweep.cell import Cell, code_revisions
from dmlsweep.sweep.schema import MAX_REPLICATIONS
from dmlsweep.sweep.store import CellStore, Rows, Versions, combine, parse_span, to_table

# A job gives up on a cell without any result after this many new failures.
PATIENCE = 10
# Set to the process id of a Snakemake that runs its jobs on this machine.
HEAD_VARIABLE = "DMLSWEEP_HEAD"

_LONGEST_UNSAVED_SECONDS = 30
_LIBRARIES = ("numpy", "scipy", "numba", "sklearn", "xgboost", "optuna", "pyarrow")


def run_pilot(folder: Path, threads: int) -> None:
    store = CellStore(folder)
    cell = _frozen_cell(store)
    with using_threads(threads):
        store.save_pilot(replication.pilot(cell))


def run_shard(shard: Path, planned: int, threads: int) -> None:
    """Compute what the cell lacks of the shard, and write it. `planned` is the cell's count."""
    store, span = CellStore(shard.parent), parse_span(shard.stem)
    cell = _frozen_cell(store)
    chosen = store.pilot() if cell.needs_pilot else {}
    if chosen is None:
        raise InputError(f"{store.pilot_path} is missing; run snakemake again")
    held = store.rows(span)
    statuses = held.statuses()
    # Where nothing has ever worked, the cause may have been mended since: try those again.
    hopeless = set(statuses.values()) == {"failed"} and _failures_alone(store) > 0
    missing = [index for index in span if hopeless or index not in statuses]
    progress = _Progress(store, cell, span, len(missing))
    may_work, new_failures, error = False, 0, None
    with _stop_requests() as stop_requested, using_threads(threads):
        try:
            for index in missing:
                rows, error = replication.run(cell, index, chosen)
                # A library may turn an interruption into an error of its own.
                if stop_requested:
                    raise KeyboardInterrupt
                progress.add(rows)
                _check_head()
                may_work = may_work or rows[0]["status"] != "failed"
                if not may_work and index not in statuses:
                    new_failures += 1
                    if new_failures == PATIENCE:
                        progress.save()
                        _stop_if_only_failing(store, error, at_least=PATIENCE)
        finally:
            # No signal interrupts the last save.
            stop_requested.append(0)
            progress.save()
    result = combine([progress.saved, held], span)
    if set(result.statuses().values()) == {"failed"}:
        _stop_if_only_failing(store, error, at_least=min(planned, PATIENCE))
    store.write(shard, cell, result)


def _frozen_cell(store: CellStore) -> Cell:
    cell = store.cell()
    if cell.revisions != code_revisions(cell.drawable, cell.estimator):
        raise InputError(
            f"dmlsweep has changed since {store.folder.name} was planned; run snakemake again"
        )
    return cell


def _failures_alone(store: CellStore) -> int:
    """The number of failed replications in a cell that holds nothing else, or 0."""
    statuses = store.rows(range(MAX_REPLICATIONS)).statuses()
    return len(statuses) if set(statuses.values()) == {"failed"} else 0


def _stop_if_only_failing(store: CellStore, error: BaseException | None, at_least: int) -> None:
    count = _failures_alone(store)
    if count >= at_least:
        if error is not None:
            traceback.print_exception(error)
        raise InputError(
            f"stopped {store.folder.name}: all {count} replications so far have failed"
        )


def _check_head() -> None:
    """Stop once a local Snakemake has been killed, as its successor will take over this shard."""
    if HEAD_VARIABLE in os.environ:
        try:
            os.kill(int(os.environ[HEAD_VARIABLE]), 0)
        except OSError:
            raise KeyboardInterrupt from None


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect signals to stop. The first one interrupts; later ones let the last save finish."""
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    # A hang-up stays ignored under nohup.
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _versions() -> Versions:
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    if "sklearn" in loaded:
        loaded["scikit-learn"] = loaded.pop("sklearn")
    found = {"dmlsweep": version("dmlsweep"), "python": platform.python_version(), **loaded}
    return {package: [number] for package, number in found.items()}


class _Progress:
    """This job's new rows, saved every second at first and every half minute later on."""

    def __init__(self, store: CellStore, cell: Cell, span: range, total: int) -> None:
        self._store, self._cell, self._total = store, cell, total
        self._path = store.new_progress_path(span)
        self._rows: list[replication.Row] = []
        self._started = self._saved_at = self._shown_at = self._added_at = time.monotonic()
        self.saved = Rows(to_table([]), {})

    def add(self, rows: list[replication.Row]) -> None:
        self._rows += rows
        now = time.monotonic()
        interval = min(max((now - self._started) / 5, 1), _LONGEST_UNSAVED_SECONDS)
        # The next replication will take about as long as this one.
        if now - self._saved_at + now - self._added_at >= interval:
            self.save()
        self._added_at = time.monotonic()
        if now - self._shown_at >= _LONGEST_UNSAVED_SECONDS:
            self._shown_at = now
            done = len(self._rows) // len(rows)
            minutes = (now - self._started) * (self._total - done) / done / 60
            print(
                f"{self._cell.folder}: {done} of {self._total}, {minutes:.0f} min left", flush=True
            )

    def save(self) -> None:
        if unsaved := self._rows[self.saved.table.num_rows :]:
            rows = Rows(pa.concat_tables([self.saved.table, to_table(unsaved)]), _versions())
            self._store.write(self._path, self._cell, rows)
            self.saved, self._saved_at = rows, time.monotonic()
