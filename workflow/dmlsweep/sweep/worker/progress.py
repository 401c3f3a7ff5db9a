"""A job's new rows on their way to the store, and what the job says of them meanwhile."""

import platform
import time
from collections.abc import Mapping

import pyarrow as pa

from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.file_format import write_record
from dmlsweep.sweep.store.rows import Row, Rows, to_table
from dmlsweep.sweep.worker.runner import ReplicationResult
from dmlsweep.sweep.worker.supervisor import Running

# A replication is overdue after this many times the usual duration, and no sooner than this.
OVERDUE_FACTOR = 10
OVERDUE_SECONDS = 15
# Built-in learners may have to be compiled first.
_OVERDUE_SECONDS_WITHOUT_PLUGINS = 300
_LONGEST_UNSAVED_SECONDS = 30


class Progress:
    """Rows are saved every second at first, and every half minute later on."""

    def __init__(
        self, store: CellStore, cell: Cell, span: range, total: int, inputs: Mapping[str, str]
    ) -> None:
        self._store, self._cell, self._total = store, cell, total
        self._path = store.new_progress_path(span)
        self._unsaved: list[Row] = []
        self._done = 0
        self._versions = dict(provenance.own_versions())
        self._inputs = dict(inputs)
        self._started = self._saved_at = self._shown_at = time.monotonic()
        self.saved = Rows(to_table([]), {})
        self._refuse_changed_files()

    def add(self, outcome: ReplicationResult) -> None:
        if outcome.seen:
            for path, content in outcome.seen.inputs.items():
                if self._inputs.setdefault(path, content) != content:
                    raise _edited(path)
            for path in outcome.seen.withdrawn:
                self._inputs.pop(path, None)
            # The process that follows a crash imports everything again.
            for package, number in outcome.seen.versions.items():
                if self._versions.setdefault(package, number) != number:
                    raise _edited(package)
        self._unsaved += outcome.rows
        self._done += 1
        # Every crash and time-out has a trace, and so have a job's first errors.
        if outcome.trace:
            failure = f"replication {outcome.replication} failed. {outcome.rows[0]['error']}"
            print(f"{self._cell.folder}: {failure}", flush=True)
        # The next replication will take about as long as this one.
        self.save_if_due(ahead=outcome.rows[0]["wall_seconds"])
        if (now := time.monotonic()) - self._shown_at >= _LONGEST_UNSAVED_SECONDS:
            self._shown_at = now
            minutes = (now - self._started) * (self._total - self._done) / self._done / 60
            state = f"{self._done} of {self._total}, {minutes:.0f} min left"
            print(f"{self._cell.folder}: {state}", flush=True)

    def save_if_due(self, ahead: float = 0) -> None:
        now = time.monotonic()
        interval = min(max((now - self._started) / 5, 1), _LONGEST_UNSAVED_SECONDS)
        if now + ahead - self._saved_at >= interval:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self._refuse_changed_files()
            table = pa.concat_tables([self.saved.table, to_table(self._unsaved)])
            versions = {package: [number] for package, number in self._versions.items()}
            rows = Rows(table, versions, dict(self._inputs))
            self._store.write(self._path, self._cell, rows)
            self.saved, self._saved_at, self._unsaved = rows, time.monotonic(), []

    def _refuse_changed_files(self) -> None:
        """Nobody can say which content the unsaved rows saw."""
        for path in provenance.changed({**self._inputs, **self._cell.depends}):
            self._unsaved = []
            raise _edited(path)


def _edited(name: str) -> InputError:
    return InputError(f"{name} has changed during the sweep; run snakemake again")


class Overdue:
    """Names a replication that takes far longer than usual, in the log and for `status`."""

    def __init__(self, store: CellStore, cell: Cell, expected_seconds: float) -> None:
        self._store, self._cell, self._expected = store, cell, expected_seconds
        self._floor = OVERDUE_SECONDS if cell.snapshots else _OVERDUE_SECONDS_WITHOUT_PLUGINS
        self._noted = {note["replication"] for note in store.overdue()}
        self._count, self._seconds, self._told_at = 0, 0.0, 0.0

    def is_news(self, running: Running) -> bool:
        usual = self._seconds / self._count if self._count else self._expected
        # Said again whenever the time has doubled.
        return running.seconds >= max(OVERDUE_FACTOR * usual, self._floor, 2 * self._told_at)

    def note(self, running: Running) -> None:
        index, self._told_at = running
        self._noted.add(index)
        note = {"replication": index, "seconds": running.seconds, "host": platform.node()}
        write_record(self._store.overdue_path(index), {**note, "at": time.time()})
        print(
            f"{self._cell.folder}: replication {index} is overdue, still running after "
            f"{running.seconds:.0f} s. Finished rows are saved; timeout_seconds sets a limit.",
            flush=True,
        )

    def ended(self, outcome: ReplicationResult) -> None:
        self._told_at = 0
        if not outcome.failed:
            self._count += 1
            self._seconds += outcome.rows[0]["wall_seconds"]
        if outcome.replication in self._noted:
            self._store.overdue_path(outcome.replication).unlink(missing_ok=True)
