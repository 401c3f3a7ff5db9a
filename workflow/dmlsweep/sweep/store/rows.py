"""The rows that the store holds: one for each estimate of each replication."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmlsweep.core.estimate import critical_value

WEIGHT = pa.struct(
    {
        "nuisance": pa.string(),
        "learner": pa.string(),
        "weight": pa.float64(),
        "best_count": pa.int64(),
    }
)
EXTRA = pa.struct({"name": pa.string(), "value": pa.float64()})
# The columns of replications.parquet that follow a cell's keys.
SHOWN = pa.schema(
    {
        "score": pa.string(),
        "estimand": pa.string(),
        "arm": pa.string(),
        "group": pa.string(),
        "replication": pa.int64(),
        "theta": pa.float64(),
        "estimate": pa.float64(),
        "se": pa.float64(),
        # Stored only where the interval is the estimator's own.
        "ci_lower": pa.float64(),
        "ci_upper": pa.float64(),
        "gap_lower": pa.float64(),
        "gap_upper": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
        "seconds": pa.float64(),
        "learner_failures": pa.string(),
        "warnings": pa.string(),
    }
)
SCHEMA = pa.schema(
    [
        *SHOWN,
        # Null stands for the normal distribution.
        ("degrees_of_freedom", pa.float64()),
        # Set on a replication that holds at this level alone, or that ran into this limit.
        ("level", pa.float64()),
        ("timeout_seconds", pa.float64()),
        ("draw_seconds", pa.float64()),
        ("wall_seconds", pa.float64()),
        ("extras", pa.list_(EXTRA)),
        ("weights", pa.list_(WEIGHT)),
    ]
)

Row = dict[str, Any]
Versions = dict[str, list[str]]


def merge_versions(each: Iterable[Versions]) -> Versions:
    merged: dict[str, set[str]] = {}
    for versions in each:
        for package, found in versions.items():
            merged.setdefault(package, set()).update(found)
    return {package: sorted(merged[package]) for package in sorted(merged)}


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Like `Table.from_pylist`, which would make every job import pandas."""
    return pa.Table.from_arrays(_columns(rows, SCHEMA), schema=SCHEMA)


def _columns(rows: Sequence[Mapping[str, Any]], fields: Iterable[pa.Field]) -> list[pa.Array]:
    named = ((field.name, field.type) for field in fields)
    return [_array([row.get(name) for row in rows], kind) for name, kind in named]


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if values.count(None) == len(values):
        return pa.nulls(len(values), kind)
    valid = np.array([value is not None for value in values])
    if pa.types.is_primitive(kind):
        numbers = [0 if value is None else value for value in values]
        return as_arrow(np.array(numbers, float if kind == pa.float64() else np.int64), valid)
    if kind == pa.string():
        parts: list[Any] = [(value or "").encode(errors="replace") for value in values]
        content, children = [pa.py_buffer(b"".join(parts))], None
    else:
        parts = [value or () for value in values]
        fields = list(kind.value_type)
        members = _columns([item for part in parts for item in part], fields)
        content, children = [], [pa.StructArray.from_arrays(members, fields=fields)]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, parts)], dtype=np.int32))
    buffers = [_bitmap(valid), offsets, *content]
    return pa.Array.from_buffers(kind, len(values), buffers, children=children)


def _bitmap(valid: np.ndarray) -> pa.Buffer | None:
    return None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


class Rows(NamedTuple):
    """Results, with the packages that computed them and the hash of each file that was read."""

    table: pa.Table
    versions: Versions
    inputs: Mapping[str, str] = {}

    def statuses(self) -> dict[int, str]:
        """Each replication's. It is "ok" if any of its estimates is."""
        found: dict[int, str] = {}
        for index, status in zip(*self.columns("replication", "status"), strict=True):
            if status == "ok" or index not in found:
                found[index] = status
        return found

    def columns(self, *names: str) -> list[list[Any]]:
        return [self.table[name].to_pylist() for name in names]

    def where(self, kept: Sequence[bool]) -> "Rows":
        if all(kept):
            return self
        return self._replace(table=self.table.take(as_arrow(np.flatnonzero(kept))))


def as_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Like `pa.array`, which imports pandas."""
    bitmap = None if valid is None else _bitmap(valid)
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_floats(column: pa.ChunkedArray) -> np.ndarray:
    """With NaN for null. Like `to_numpy`, which imports pandas."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if column.null_count:
        return np.array(column.to_pylist(), float)
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks], dtype=float)


def combine(parts: Sequence[Rows], span: range) -> Rows:
    """Each replication in `span` once, in order. A result wins over a failure."""
    parts = [part for part in parts if part.table.num_rows]
    if not parts:
        return Rows(to_table([]), {})
    table = pa.concat_tables(part.table for part in parts)
    replication = as_floats(table["replication"])
    source = np.repeat(np.arange(len(parts)), [part.table.num_rows for part in parts])
    step = np.diff(replication)
    if np.all((step > 0) | ((step == 0) & (np.diff(source) == 0))):
        start, stop = np.searchsorted(replication, [span.start, span.stop])
        table = table.slice(start, stop - start)
    else:
        failed = np.array(table["status"].to_pylist()) == "failed"
        order = np.lexsort((source, failed, replication))
        order = order[(replication[order] >= span.start) & (replication[order] < span.stop)]
        winner = order[np.searchsorted(replication[order], replication[order])]
        table = table.take(as_arrow(order[source[order] == source[winner]]))
    inputs = {path: content for part in parts for path, content in part.inputs.items()}
    return Rows(table, merge_versions(part.versions for part in parts), inputs)


def with_intervals(rows: Rows, level: float) -> Rows:
    """Give each row without an interval of its own the one that its standard error implies."""
    table = rows.table
    estimate, se, freedom = (
        as_floats(table[name]) for name in ("estimate", "se", "degrees_of_freedom")
    )
    distinct, which = np.unique(np.nan_to_num(freedom, nan=np.inf), return_inverse=True)
    critical = np.array([critical_value(level, each) for each in distinct.tolist()])
    for name, sign in (("ci_lower", -1), ("ci_upper", 1)):
        own = as_floats(table[name])
        with np.errstate(over="ignore", invalid="ignore"):
            bound = np.where(np.isnan(own), estimate + sign * (critical[which] * se), own)
        place = table.schema.get_field_index(name)
        table = table.set_column(place, name, as_arrow(bound, ~np.isnan(bound)))
    return rows._replace(table=table)


def durations(rows: Rows, waiting: bool = True) -> np.ndarray:
    """How long each replication that did not fail kept its job, computing or also `waiting`."""
    table = rows.table
    computing = as_floats(table["seconds"]) + as_floats(table["draw_seconds"])
    taken = np.fmax(computing, as_floats(table["wall_seconds"])) if waiting else computing
    first_row = np.diff(as_floats(table["replication"]), prepend=-1) > 0
    if table["error"].null_count < len(table):
        first_row &= np.array(table["status"].to_pylist()) != "failed"
    return taken[first_row & ~np.isnan(taken)]
