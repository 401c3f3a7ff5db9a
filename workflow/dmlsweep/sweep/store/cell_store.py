"""The folder of one cell under `<results>/cells/`.

A job saves its rows to a file of its own in `progress/`, and ends by writing its whole range as
a shard. Snakemake may delete a shard; it never sees the progress files.
"""

import json
import re
import secrets
import zlib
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
from dmlsweep.sweep.store.rows import Rows, combine, to_table

_NAME = re.compile(r"(\d+)-(\d+)(\.\w+)?\.parquet")


def span_name(span: range) -> str:
    return f"{span.start:06d}-{span.stop - 1:06d}"


def parse_span(name: str) -> range:
    first, last = name.split("-")
    return range(int(first), int(last) + 1)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=1) + "\n"
    with replacing(path) as draft:
        draft.write_text(text)


def read_json(path: Path) -> Any:
    """The file's content, or None if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


class Terms(NamedTuple):
    """What decides, beside the cell's hash, whether a stored row counts."""

    level: float = DEFAULT_LEVEL
    timeout_seconds: float | None = None
    plugin_folders: Sequence[str] = ()

    @property
    def anchors(self) -> list[str]:
        """The folders from which a plug-in may name a file."""
        return [str(Path(folder).resolve()) for folder in (".", *self.plugin_folders)]

    def admits(self, level: float | None, timeout_seconds: float | None) -> bool:
        limit = self.timeout_seconds
        still_too_slow = timeout_seconds is None or (limit is not None and limit <= timeout_seconds)
        return level in (None, self.level) and still_too_slow


class ResultFile(NamedTuple):
    path: Path
    span: range
    # Those that count, and whether they are all that it holds.
    rows: Rows
    whole: bool
    # Whether a file that its plug-ins read has changed.
    outdated: bool
    checksum: int
    format: int


class Held(NamedTuple):
    """What a cell holds of `span`: its finished shards, and other files within their `gaps`."""

    span: range
    shards: list[ResultFile]
    gaps: list[range]
    others: list[ResultFile]

    @property
    def files(self) -> list[ResultFile]:
        return [*self.shards, *self.others]

    @property
    def rows(self) -> Rows:
        return combine([file.rows for file in self.files], self.span)


class Pilot(NamedTuple):
    options: dict[str, Any]
    inputs: Mapping[str, str]


def _gaps(span: range, files: Iterable[ResultFile]) -> list[range]:
    """The parts of `span` that none of `files` covers."""
    found, start = [], span.start
    for covered in sorted((file.span for file in files), key=lambda each: each.start):
        found.append(range(start, min(covered.start, span.stop)))
        start = max(start, covered.stop)
    return [gap for gap in (*found, range(start, span.stop)) if gap]


@dataclass(frozen=True)
class CellStore:
    folder: Path
    terms: Terms = Terms()  # noqa: RUF009

    @classmethod
    def of(cls, results: Path, cell_folder: str, terms: Terms = Terms()) -> "CellStore":  # noqa: B008
        return cls(results / "cells" / cell_folder, terms)

    def freeze(self, cell: Cell, expected_seconds: float) -> None:
        """Write down all that a job needs, so that later edits don't reach it."""
        copies = {key: f"../_files/{cell.parameters[key]}" for key in cell.files}
        record = {
            **asdict(replace(cell, files=copies)),
            "level": self.terms.level,
            "timeout_seconds": self.terms.timeout_seconds,
            "expected_seconds": expected_seconds,
        }
        if self.record() != {"format": file_format.FORMAT, **record}:
            write_record(self.folder / "cell.json", record)

    def record(self) -> dict[str, Any] | None:
        """What `freeze` wrote."""
        return read_record(self.folder / "cell.json")

    def frozen(self) -> tuple[Cell, "CellStore", float]:
        """The cell, this store under the terms of the last plan, and a replication's cost."""
        record = self.record()
        if record is None:
            raise InputError(f"{self.folder / 'cell.json'} is missing or damaged; run snakemake")
        folder = self.folder.absolute()
        given = {each.name: record[each.name] for each in fields(Cell) if each.name in record}
        files = {key: str(folder / copy) for key, copy in record["files"].items()}
        cell = replace(Cell(**given), files=files)
        level, limit = record.get("level", DEFAULT_LEVEL), record.get("timeout_seconds")
        store = CellStore(folder, Terms(level, limit, cell.plugin_folders))
        return cell, store, record.get("expected_seconds", 0)

    def cell(self) -> Cell:
        return self.frozen()[0]

    @property
    def pilot_path(self) -> Path:
        return self.folder / "pilot.json"

    def pilot(self) -> Pilot | None:
        """What the pilot chose, if it has run on the files as they are."""
        saved = read_record(self.pilot_path)
        inputs = None if saved is None else self._current_inputs(saved)
        return None if saved is None or inputs is None else Pilot(saved["options"], inputs)

    def save_pilot(self, pilot: Pilot) -> None:
        write_record(self.pilot_path, {**pilot._asdict(), "anchors": self.terms.anchors})

    def checks(self) -> set[str]:
        """What replays have shown to leave this cell's numbers as they are."""
        return set((read_record(self.folder / "checks.json") or {}).get("passed", ()))

    def add_checks(self, passed: Iterable[str]) -> None:
        # Where two jobs write at once, the lost entry only costs another replay.
        write_record(self.folder / "checks.json", {"passed": sorted({*self.checks(), *passed})})

    def overdue_path(self, replication: int) -> Path:
        return self.folder / "overdue" / f"{replication}.json"

    def overdue(self) -> list[dict[str, Any]]:
        """The notes of replications that ran far longer than usual, and have not ended since."""
        notes = map(read_record, (self.folder / "overdue").glob("*.json"))
        return sorted(filter(None, notes), key=lambda note: note["replication"])

    def shard_path(self, span: range) -> Path:
        return self.folder / f"{span_name(span)}.parquet"

    def new_progress_path(self, span: range) -> Path:
        """Unique, as a job on a node that was declared dead may still write beside its retry."""
        return self.folder / "progress" / f"{span_name(span)}.{secrets.token_hex(4)}.parquet"

    def set_aside(self, span: range) -> None:
        """Make room for a new shard. The old rows count again if their terms return."""
        target = self.new_progress_path(span)
        target.parent.mkdir(exist_ok=True)
        self.shard_path(span).rename(target)

    def held(self, span: range) -> Held:
        found = list(self._read_folder(self.folder, [span]))
        shards = [file for file in found if file.whole]
        gaps = _gaps(span, shards)
        progress = self._read_folder(self.folder / "progress", gaps) if gaps else ()
        return Held(span, shards, gaps, [*(file for file in found if not file.whole), *progress])

    def rows(self, span: range) -> Rows:
        return self.held(span).rows

    def files(self, span: range) -> Iterator[ResultFile]:
        """Both copies of everything, shards first, each read when it is reached."""
        for folder in (self.folder, self.folder / "progress"):
            yield from self._read_folder(folder, [span])

    def write(self, path: Path, cell: Cell, rows: Rows) -> None:
        about = {"cell": cell.identity, "versions": rows.versions, "inputs": rows.inputs}
        anchors = self.terms.anchors if rows.inputs else []
        file_format.write_table(path, rows.table, {**about, "anchors": anchors})

    def forget_failures(self, cell: Cell, span: range) -> int:
        """Make the failed replications of `span` missing again, and return their number."""
        count = list(self.rows(span).statuses().values()).count("failed")
        # Shards go last: a shard that an interruption leaves behind only keeps its failures.
        for file in reversed(list(self.files(span))) if count else ():
            pairs = zip(*file.rows.columns("replication", "status"), strict=True)
            kept = [status != "failed" or index not in span for index, status in pairs]
            if not all(kept):
                self.write(self.new_progress_path(file.span), cell, file.rows.where(kept))
                file.path.unlink()
        return count

    def _read_folder(self, folder: Path, spans: Sequence[range]) -> Iterator[ResultFile]:
        """The intact files that overlap one of `spans`. A damaged file counts as missing."""
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if not _NAME.fullmatch(path.name):
                continue
            own = parse_span(path.name.partition(".")[0])
            overlaps = any(own.start < span.stop and span.start < own.stop for span in spans)
            if overlaps and (file := self._read_file(path, own)):
                yield file

    def _read_file(self, path: Path, span: range) -> ResultFile | None:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        if (found := file_format.read_table(content, path, span)) is None:
            return None
        table, about = found
        if (inputs := self._current_inputs(about)) is None:
            rows = Rows(to_table([]), {})
        else:
            rows = self._admitted(Rows(table, about["versions"], inputs), about["format"])
        whole = 0 < rows.table.num_rows == table.num_rows
        checksum = zlib.crc32(content)
        return ResultFile(path, span, rows, whole, inputs is None, checksum, about["format"])

    def _current_inputs(self, about: Mapping[str, Any]) -> dict[str, str] | None:
        if not about.get("inputs"):
            return {}
        return provenance.still_current(about["inputs"], about["anchors"], self.terms.anchors)

    def _admitted(self, rows: Rows, file_format: int) -> Rows:
        names = ("error", "learner_failures") if file_format == 1 else ("level", "timeout_seconds")
        if all(rows.table[name].null_count == rows.table.num_rows for name in names):
            return rows
        pairs = zip(*rows.columns(*names), strict=True)
        if file_format == 1:
            texts = (f"{error}: {failures}" for error, failures in pairs)
            return rows.where([not faults.STORED_FAULT.search(text) for text in texts])
        return rows.where([self.terms.admits(*pair) for pair in pairs])
