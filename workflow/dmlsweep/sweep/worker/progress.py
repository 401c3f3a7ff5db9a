"""What a running job shows of itself: its rows so far, its log, and any overdue replication."""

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

# A save rewrites the whole file, so saves are spaced by a fifth of the job's age, within limits.
_SAVE_SHARE_OF_AGE = 0.2
_MIN_SAVE_SECONDS = 1
_MAX_SAVE_SECONDS = 30
# How often the log says how far the job is.
_LOG_SECONDS = 30

# A replication is overdue once it has taken this many times as long as usual.
OVERDUE_FACTOR = 10
# No replication is overdue sooner than this.
OVERDUE_SECONDS = 15
# Built-in learners may have to be compiled first.
_OVERDUE_SECONDS_WITHOUT_PLUGINS = 300


class Progress:
    """Keeps a job's new rows in its progress file.

    The file has one hash for each input and one version for each package, so the job must stop if
    either changes while it runs. `total` is the number of replications that the job will compute.
    """

    def __init__(
        self, store: CellStore, cell: Cell, span: range, total: int, inputs: Mapping[str, str]
    ) -> None:
        self.saved = Rows.empty()
        self._unsaved: list[Row] = []
        self._store = store
        self._cell = cell
        self._path = store.new_progress_path(span)
        self._total = total
        self._done = 0
        self._versions = dict(provenance.base_versions())
        self._inputs = dict(inputs)
        self._started_at = time.monotonic()
        self._saved_at = self._started_at
        self._logged_at = self._started_at
        self._refuse_changed_files()

    def add(self, result: ReplicationResult) -> None:
        if result.provenance:
            self._add_provenance(result.provenance)
        self._unsaved += result.rows
        self._done += 1
        # Every crash and time-out has a trace, and so have a job's first errors.
        if result.trace:
            self._log(f"replication {result.replication} failed. {result.error}")
        # The next replication will take about as long as this one.
        self.save_if_due(seconds_ahead=result.wall_seconds)
        now = time.monotonic()
        if now - self._logged_at >= _LOG_SECONDS:
            self._logged_at = now
            minutes = (now - self._started_at) * (self._total - self._done) / self._done / 60
            self._log(f"{self._done} of {self._total}, {minutes:.0f} min left")

    def save_if_due(self, seconds_ahead: float = 0) -> None:
        """Save if a save is due, or will be within `seconds_ahead`."""
        now = time.monotonic()
        interval = _SAVE_SHARE_OF_AGE * (now - self._started_at)
        interval = min(max(interval, _MIN_SAVE_SECONDS), _MAX_SAVE_SECONDS)
        if now + seconds_ahead - self._saved_at >= interval:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        self._refuse_changed_files()
        table = pa.concat_tables([self.saved.table, to_table(self._unsaved)])
        versions = {package: [number] for package, number in self._versions.items()}
        rows = Rows(table, versions, dict(self._inputs))
        self._store.write(self._path, self._cell, rows)
        self.saved = rows
        self._unsaved = []
        self._saved_at = time.monotonic()

    def _add_provenance(self, used: provenance.Provenance) -> None:
        for path, content_hash in used.inputs.items():
            if self._inputs.setdefault(path, content_hash) != content_hash:
                raise _changed_error(path)
        for path in used.withdrawn:
            self._inputs.pop(path, None)
        # The process that follows a crash imports everything again, and may get other versions.
        for package, number in used.versions.items():
            if self._versions.setdefault(package, number) != number:
                raise _changed_error(package)

    def _refuse_changed_files(self) -> None:
        changed = provenance.changed_files({**self._inputs, **self._cell.depends})
        if changed:
            # Nobody can say which content the unsaved rows saw.
            self._unsaved = []
            raise _changed_error(changed[0])

    def _log(self, message: str) -> None:
        print(f"{self._cell.folder}: {message}", flush=True)


def _changed_error(name: str) -> InputError:
    return InputError(f"{name} has changed during the sweep; run snakemake again")


class Overdue:
    """Reports a replication that takes far longer than usual, in the log and for `status`.

    The usual time is the mean of this job's replications, and `expected_seconds` until it has any.
    """

    def __init__(self, store: CellStore, cell: Cell, expected_seconds: float) -> None:
        self._store = store
        self._cell = cell
        self._expected_seconds = expected_seconds
        self._min_seconds = OVERDUE_SECONDS if cell.snapshots else _OVERDUE_SECONDS_WITHOUT_PLUGINS
        # The replications that have a note in the store, from this job or an earlier one.
        self._noted = {note["replication"] for note in store.overdue_notes()}
        self._finished = 0
        self._finished_seconds = 0.0
        # How long the current replication had run when it was last reported.
        self._reported_seconds = 0.0

    def needs_note(self, running: Running) -> bool:
        """Whether it has just become overdue, or its time has doubled since the last note."""
        usual = self._expected_seconds
        if self._finished:
            usual = self._finished_seconds / self._finished
        threshold = max(OVERDUE_FACTOR * usual, self._min_seconds, 2 * self._reported_seconds)
        return running.seconds >= threshold

    def note(self, running: Running) -> None:
        index, seconds = running
        self._reported_seconds = seconds
        self._noted.add(index)
        write_record(
            self._store.overdue_path(index),
            {"replication": index, "seconds": seconds, "host": platform.node(), "at": time.time()},
        )
        print(
            f"{self._cell.folder}: replication {index} is overdue, still running after "
            f"{seconds:.0f} s. Finished rows are saved; timeout_seconds sets a limit.",
            flush=True,
        )

    def record_end(self, result: ReplicationResult) -> None:
        self._reported_seconds = 0.0
        if not result.failed:
            self._finished += 1
            self._finished_seconds += result.wall_seconds
        if result.replication in self._noted:
            self._store.overdue_path(result.replication).unlink(missing_ok=True)
