"""The folder of one cell under `<results>/cells/`.

A span is a range of replications, and each table's name starts with the span that it is for. A job
saves its rows as it goes to a file in `progress/`, and ends by writing its whole span as a shard.
So every row is stored twice. Snakemake may delete a shard, but it never sees the progress files.

A stored row counts only if its file is intact, the files that its plug-ins read are unchanged, and
it suits the study's `ReuseConditions`. Other rows are passed over, and stay on disk.
"""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from dmlsweep.core.estimate import DEFAULT_LEVEL
from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError
from dmlsweep.sweep import faults, provenance
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store import file_format
from dmlsweep.sweep.store.file_format import read_record, write_record
from dmlsweep.sweep.store.rows import Rows, combine

# File names have six digits for a replication's number.
MAX_REPLICATIONS = 1_000_000
EVERY_REPLICATION = range(MAX_REPLICATIONS)

# `<first>-<last>.parquet` is a shard, and `<first>-<last>.<token>.parquet` a progress file.
_TABLE_NAME = re.compile(r"(\d+)-(\d+)(\.\w+)?\.parquet")


def span_name(span: range) -> str:
    return f"{span.start:06d}-{span.stop - 1:06d}"


def parse_span(name: str) -> range:
    first, last = name.split("-")
    return range(int(first), int(last) + 1)


def write_json(path: Path, value: Any) -> None:
    """Write plain JSON, without the format and checksum of a record, whole or not at all."""
    text = json.dumps(value, indent=1) + "\n"
    with replacing(path) as draft:
        draft.write_text(text)


class ReuseConditions(NamedTuple):
    """The settings that are not in a cell's hash, and yet decide whether a stored row counts."""

    level: float = DEFAULT_LEVEL
    timeout_seconds: float | None = None
    plugin_folders: Sequence[str] = ()

    @property
    def anchors(self) -> list[str]:
        """The folders that a plug-in's relative path may start from."""
        return [str(Path(folder).resolve()) for folder in (".", *self.plugin_folders)]

    def admits(self, level: float | None, timeout_seconds: float | None) -> bool:
        """Whether a row counts that has these values in its columns of the same names."""
        if level is not None and level != self.level:
            return False
        if timeout_seconds is None:
            return True
        # The replication ran out of time, and would again unless the limit has been raised.
        return self.timeout_seconds is not None and self.timeout_seconds <= timeout_seconds


class ResultFile(NamedTuple):
    """An intact shard or progress file."""

    path: Path
    span: range
    # The rows that count, and whether they are all that the file holds.
    rows: Rows
    all_rows_count: bool
    # Whether a file that its plug-ins read has changed, so that no row counts.
    outdated: bool
    checksum: int
    format: int


class StoredSpan(NamedTuple):
    """What a cell's folder holds of one span."""

    span: range
    # The shards all of whose rows count, and the parts of the span that they leave uncovered.
    shards: list[ResultFile]
    gaps: list[range]
    # All other shards, and the progress files that overlap a gap.
    partial_files: list[ResultFile]

    @property
    def files(self) -> list[ResultFile]:
        return [*self.shards, *self.partial_files]

    @property
    def rows(self) -> Rows:
        return combine([file.rows for file in self.files], self.span)


class Pilot(NamedTuple):
    """The options that a cell's pilot chose, and the hash of each file that its plug-ins read."""

    options: dict[str, Any]
    inputs: Mapping[str, str]


class FrozenCell(NamedTuple):
    """A cell as it was last planned, with its store under the conditions of that plan."""

    cell: Cell
    store: "CellStore"
    # The cost model's time for one replication.
    expected_seconds: float


_DEFAULT_CONDITIONS = ReuseConditions()


@dataclass(frozen=True)
class CellStore:
    folder: Path
    conditions: ReuseConditions = _DEFAULT_CONDITIONS

    @classmethod
    def in_results(
        cls, results: Path, cell_folder: str, conditions: ReuseConditions = _DEFAULT_CONDITIONS
    ) -> "CellStore":
        """The store of the cell whose folder has this name."""
        return cls(results / "cells" / cell_folder, conditions)

    # cell.json

    def freeze(self, cell: Cell, expected_seconds: float) -> None:
        """Write down all that a job needs, so that later edits to the study don't reach it."""
        copies = {key: f"../_files/{cell.parameters[key]}" for key in cell.files}
        record = {
            **asdict(replace(cell, files=copies)),
            "level": self.conditions.level,
            "timeout_seconds": self.conditions.timeout_seconds,
            "expected_seconds": expected_seconds,
        }
        if self.cell_record() != {"format": file_format.FORMAT, **record}:
            write_record(self.folder / "cell.json", record)

    def cell_record(self) -> dict[str, Any] | None:
        return read_record(self.folder / "cell.json")

    def read_frozen(self) -> FrozenCell:
        """Read what `freeze` wrote. A record of format 1 lacks some keys, which get defaults."""
        record = self.cell_record()
        if record is None:
            raise InputError(f"{self.folder / 'cell.json'} is missing or damaged; run snakemake")
        folder = self.folder.absolute()
        values = {field.name: record[field.name] for field in fields(Cell) if field.name in record}
        values["files"] = {key: str(folder / copy) for key, copy in record["files"].items()}
        cell = Cell(**values)
        conditions = ReuseConditions(
            record.get("level", DEFAULT_LEVEL), record.get("timeout_seconds"), cell.plugin_folders
        )
        return FrozenCell(cell, CellStore(folder, conditions), record.get("expected_seconds", 0))

    # pilot.json

    @property
    def pilot_path(self) -> Path:
        return self.folder / "pilot.json"

    def pilot(self) -> Pilot | None:
        """What the pilot chose. None if it has not run, or a file that it read has changed."""
        record = read_record(self.pilot_path)
        if record is None:
            return None
        inputs = self._unchanged_inputs(record)
        return None if inputs is None else Pilot(record["options"], inputs)

    def save_pilot(self, pilot: Pilot) -> None:
        write_record(self.pilot_path, {**pilot._asdict(), "anchors": self.conditions.anchors})

    # checks.json

    def passed_checks(self) -> set[str]:
        """The changes, such as a package's upgrade, that a replay has shown to be harmless."""
        record = read_record(self.folder / "checks.json") or {}
        return set(record.get("passed", ()))

    def add_passed_checks(self, checks: Iterable[str]) -> None:
        # Where two jobs write at once, the lost entry only costs another replay.
        passed = sorted({*self.passed_checks(), *checks})
        write_record(self.folder / "checks.json", {"passed": passed})

    # overdue/

    def overdue_path(self, replication: int) -> Path:
        return self.folder / "overdue" / f"{replication}.json"

    def overdue_notes(self) -> list[dict[str, Any]]:
        """The notes on replications that ran far longer than usual, and have not ended since."""
        notes = [read_record(path) for path in (self.folder / "overdue").glob("*.json")]
        return sorted((note for note in notes if note), key=lambda note: note["replication"])

    # Shards and progress files

    def shard_path(self, span: range) -> Path:
        return self.folder / f"{span_name(span)}.parquet"

    def new_progress_path(self, span: range) -> Path:
        """A unique path: a job on a node that was declared dead may still write, like its retry."""
        return self.folder / "progress" / f"{span_name(span)}.{secrets.token_hex(4)}.parquet"

    def set_aside(self, span: range) -> None:
        """Move a shard to `progress/`, where its rows count again if their conditions return."""
        target = self.new_progress_path(span)
        target.parent.mkdir(exist_ok=True)
        self.shard_path(span).rename(target)

    def read_span(self, span: range) -> StoredSpan:
        """Read the shards that overlap `span`, and progress files only where those leave gaps."""
        all_shards = list(self._read_folder(self.folder, [span]))
        shards = [file for file in all_shards if file.all_rows_count]
        partial_files = [file for file in all_shards if not file.all_rows_count]
        gaps = _gaps(span, shards)
        if gaps:
            partial_files.extend(self._read_folder(self.folder / "progress", gaps))
        return StoredSpan(span, shards, gaps, partial_files)

    def rows(self, span: range) -> Rows:
        return self.read_span(span).rows

    def files(self, span: range) -> Iterator[ResultFile]:
        """Every file that overlaps `span`, shards first. Each is read only when it is reached."""
        for folder in (self.folder, self.folder / "progress"):
            yield from self._read_folder(folder, [span])

    def write(self, path: Path, cell: Cell, rows: Rows) -> None:
        header = {
            "cell": cell.identity,
            "versions": rows.versions,
            "inputs": rows.inputs,
            "anchors": self.conditions.anchors if rows.inputs else [],
        }
        file_format.write_table(path, rows.table, header)

    def forget_failures(self, cell: Cell, span: range) -> int:
        """Make the failed replications of `span` missing again, and return their number."""
        count = list(self.rows(span).statuses().values()).count("failed")
        if not count:
            return 0
        # Shards go last: a shard that an interruption leaves behind only keeps its failures.
        for file in reversed(list(self.files(span))):
            pairs = zip(*file.rows.columns("replication", "status"), strict=True)
            keep = [status != "failed" or index not in span for index, status in pairs]
            if not all(keep):
                self.write(self.new_progress_path(file.span), cell, file.rows.where(keep))
                file.path.unlink()
        return count

    def _read_folder(self, folder: Path, spans: Sequence[range]) -> Iterator[ResultFile]:
        """The intact files that overlap one of `spans`. A damaged file counts as missing."""
        if not folder.is_dir():
            return
        for path in sorted(folder.iterdir()):
            if not _TABLE_NAME.fullmatch(path.name):
                continue
            file_span = parse_span(path.name.partition(".")[0])
            if any(file_span.start < span.stop and span.start < file_span.stop for span in spans):
                file = self._read_file(path, file_span)
                if file is not None:
                    yield file

    def _read_file(self, path: Path, span: range) -> ResultFile | None:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        parsed = file_format.read_table(content, path, span)
        if parsed is None:
            return None
        table, header = parsed
        inputs = self._unchanged_inputs(header)
        if inputs is None:
            rows = Rows.empty()
        elif header["format"] == 1:
            rows = _without_machine_faults(Rows(table, header["versions"], inputs))
        else:
            rows = _admitted_rows(Rows(table, header["versions"], inputs), self.conditions)
        return ResultFile(
            path,
            span,
            rows,
            all_rows_count=0 < rows.table.num_rows == table.num_rows,
            outdated=inputs is None,
            checksum=file_format.crc32(content),
            format=header["format"],
        )

    def _unchanged_inputs(self, header: Mapping[str, Any]) -> dict[str, str] | None:
        if not header.get("inputs"):
            return {}
        anchors = self.conditions.anchors
        return provenance.unchanged_inputs(header["inputs"], header["anchors"], anchors)


def _gaps(span: range, files: Iterable[ResultFile]) -> list[range]:
    """The parts of `span` that none of `files` covers."""
    gaps = []
    start = span.start
    for covered in sorted((file.span for file in files), key=lambda each: each.start):
        gaps.append(range(start, min(covered.start, span.stop)))
        start = max(start, covered.stop)
    gaps.append(range(start, span.stop))
    return [gap for gap in gaps if gap]


def _admitted_rows(rows: Rows, conditions: ReuseConditions) -> Rows:
    names = ("level", "timeout_seconds")
    if _all_null(rows, names):
        return rows
    pairs = zip(*rows.columns(*names), strict=True)
    return rows.where([conditions.admits(level, timeout) for level, timeout in pairs])


def _without_machine_faults(rows: Rows) -> Rows:
    """Format 1 stored a full disk or a lack of memory as if the estimator had failed."""
    names = ("error", "learner_failures")
    if _all_null(rows, names):
        return rows
    pairs = zip(*rows.columns(*names), strict=True)
    texts = [f"{error}: {failures}" for error, failures in pairs]
    return rows.where([not faults.STORED_FAULT.search(text) for text in texts])


def _all_null(rows: Rows, names: Iterable[str]) -> bool:
    return all(rows.table[name].null_count == rows.table.num_rows for name in names)
