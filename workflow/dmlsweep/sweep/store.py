"""The folder of one cell under `<results>/cells/`.

A job saves its rows to a file of its own in `progress/`, and ends by writing its whole range as
a shard. Snakemake may delete a shard; it never sees the progress files.
"""

import io
import json
import re
import secrets
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from dmlsweep.core.output import replacing
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.user_files import content_name

FORMAT = 1

WEIGHT = pa.struct(
    {
        "nuisance": pa.string(),
        "learner": pa.string(),
        "weight": pa.float64(),
        "best_count": pa.int64(),
    }
)
SCHEMA = pa.schema(
    {
        "score": pa.string(),
        "replication": pa.int64(),
        "theta": pa.float64(),
        "estimate": pa.float64(),
        "se": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
        "seconds": pa.float64(),
        "learner_failures": pa.string(),
        "draw_seconds": pa.float64(),
        "weights": pa.list_(WEIGHT),
    }
)

_NAME = re.compile(r"(\d+)-(\d+)(\.\w+)?\.parquet")

Versions = dict[str, list[str]]


def span_name(span: range) -> str:
    return f"{span.start:06d}-{span.stop - 1:06d}"


def parse_span(name: str) -> range:
    first, last = name.split("-")
    return range(int(first), int(last) + 1)


def merge_versions(each: Iterable[Versions]) -> Versions:
    merged: dict[str, set[str]] = {}
    for versions in each:
        for package, found in versions.items():
            merged.setdefault(package, set()).update(found)
    return {package: sorted(merged[package]) for package in sorted(merged)}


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


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """By way of JSON, which is exact: `Table.from_pylist` would make every job import pandas."""
    if not rows:
        return pa.Table.from_batches([], SCHEMA)
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    return pyarrow.json.read_json(
        io.BytesIO(lines.encode(errors="replace")),
        pyarrow.json.ReadOptions(use_threads=False),
        pyarrow.json.ParseOptions(explicit_schema=SCHEMA),
    )


class Rows(NamedTuple):
    """Results, with the versions of the packages that computed them."""

    table: pa.Table
    versions: Versions

    def statuses(self) -> dict[int, str]:
        columns = (self.table[name].to_pylist() for name in ("replication", "status"))
        return dict(zip(*columns, strict=True))


class ResultFile(NamedTuple):
    path: Path
    span: range
    rows: Rows
    checksum: int


def combine(parts: Sequence[Rows], span: range) -> Rows:
    """Each replication in `span` once, in order. A result wins over a failure."""
    parts = [part for part in parts if part.table.num_rows]
    if not parts:
        return Rows(to_table([]), {})
    table = pa.concat_tables(part.table for part in parts)
    versions = merge_versions(part.versions for part in parts)
    replication = np.concatenate([np.from_dlpack(c) for c in table["replication"].chunks])
    source = np.repeat(np.arange(len(parts)), [part.table.num_rows for part in parts])
    step = np.diff(replication)
    in_order = np.all((step > 0) | ((step == 0) & (np.diff(source) == 0)))
    if in_order:
        start, stop = np.searchsorted(replication, [span.start, span.stop])
        return Rows(table.slice(start, stop - start), versions)
    failed = np.array(table["status"].to_pylist()) == "failed"
    order = np.lexsort((source, failed, replication))
    order = order[(replication[order] >= span.start) & (replication[order] < span.stop)]
    winner = order[np.searchsorted(replication[order], replication[order])]
    return Rows(table.take(order[source[order] == source[winner]]), versions)


def gaps(span: range, files: Iterable[ResultFile]) -> list[range]:
    """The parts of `span` that none of `files` covers."""
    found, start = [], span.start
    for covered in sorted((file.span for file in files), key=lambda each: each.start):
        found.append(range(start, min(covered.start, span.stop)))
        start = max(start, covered.stop)
    return [gap for gap in (*found, range(start, span.stop)) if gap]


@dataclass(frozen=True)
class CellStore:
    folder: Path

    @classmethod
    def of(cls, results: Path, cell_folder: str) -> "CellStore":
        return cls(results / "cells" / cell_folder)

    def freeze(self, cell: Cell) -> None:
        """Write down all that a job needs, so that later edits don't reach it."""
        copies = {key: f"../_files/{cell.parameters[key]}" for key in cell.files}
        for key, original in cell.files.items():
            copy = self.folder.parent / "_files" / cell.parameters[key]
            if not copy.is_file() or content_name(copy) != copy.name:
                with replacing(copy) as draft:
                    shutil.copyfile(original, draft)
                if content_name(copy) != copy.name:
                    raise InputError(f"{original} changed while the sweep was starting; run again")
        frozen = {"format": FORMAT, **asdict(replace(cell, files=copies))}
        if read_json(self.folder / "cell.json") != frozen:
            write_json(self.folder / "cell.json", frozen)

    def cell(self) -> Cell:
        frozen = json.loads((self.folder / "cell.json").read_bytes())
        _check_format(frozen.pop("format"), self.folder)
        files = {key: str(self.folder / copy) for key, copy in frozen["files"].items()}
        return Cell(**{**frozen, "files": files})

    @property
    def pilot_path(self) -> Path:
        return self.folder / "pilot.json"

    def pilot(self) -> dict[str, Any] | None:
        """The options that the pilot chose, if it has run."""
        saved = read_json(self.pilot_path)
        if saved is None:
            return None
        _check_format(saved["format"], self.pilot_path)
        return saved["options"]

    def save_pilot(self, options: Mapping[str, Any]) -> None:
        write_json(self.pilot_path, {"format": FORMAT, "options": options})

    def shard_path(self, span: range) -> Path:
        return self.folder / f"{span_name(span)}.parquet"

    def new_progress_path(self, span: range) -> Path:
        """Unique, as a job on a node that was declared dead may still write beside its retry."""
        return self.folder / "progress" / f"{span_name(span)}.{secrets.token_hex(4)}.parquet"

    def shards(self, span: range) -> list[ResultFile]:
        return _read_folder(self.folder, [span])

    def progress(self, spans: Sequence[range]) -> list[ResultFile]:
        return _read_folder(self.folder / "progress", spans) if spans else []

    def rows(self, span: range, shards: list[ResultFile] | None = None) -> Rows:
        """All that the cell holds of `span`. Pass `shards` if they have been read already."""
        shards = self.shards(span) if shards is None else shards
        files = [*shards, *self.progress(gaps(span, shards))]
        return combine([file.rows for file in files], span)

    def write(self, path: Path, cell: Cell, rows: Rows) -> None:
        about = {"format": FORMAT, "cell": cell.identity, "versions": rows.versions}
        table = rows.table.replace_schema_metadata({"dmlsweep": json.dumps(about)})
        with replacing(path) as draft, draft.open("wb") as file:
            pq.write_table(table, file, write_page_checksum=True, write_statistics=False)

    def forget_failures(self, cell: Cell, span: range) -> int:
        """Make the failed replications of `span` missing again, and return their number."""
        count = list(self.rows(span).statuses().values()).count("failed")
        # Shards go last: a shard that an interruption leaves behind only keeps its failures.
        for file in (*self.progress([span]), *self.shards(span)) if count else ():
            rows = file.rows.table.to_pylist()
            kept = [r for r in rows if r["status"] != "failed" or r["replication"] not in span]
            if len(kept) < len(rows):
                rest = Rows(to_table(kept), file.rows.versions)
                self.write(self.new_progress_path(file.span), cell, rest)
                file.path.unlink()
        return count


def _check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{path} was written by a later dmlsweep; upgrade to read it")


def _read_folder(folder: Path, spans: Sequence[range]) -> list[ResultFile]:
    """The intact files that overlap one of `spans`. A damaged file counts as missing."""
    files = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not _NAME.fullmatch(path.name):
            continue
        own = parse_span(path.name.partition(".")[0])
        overlaps = any(own.start < span.stop and span.start < own.stop for span in spans)
        if overlaps and (file := _read_file(path, own)):
            files.append(file)
    return files


def _read_file(path: Path, span: range) -> ResultFile | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        about = json.loads(file.metadata.metadata[b"dmlsweep"])
        table = file.read(use_threads=False).replace_schema_metadata()
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        return None
    _check_format(about["format"], path)
    if not table.schema.equals(SCHEMA):
        return None
    return ResultFile(path, span, Rows(table, about["versions"]), zlib.crc32(content))
