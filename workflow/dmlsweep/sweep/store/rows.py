"""The table that the store holds, with one row for each estimate of each replication.

A replication has several rows if its fit gives several scores, estimands, arms or groups. They are
always adjacent, and each repeats the replication's times. docs/results.md defines the columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmlsweep.core.estimate import critical_value
from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.sweep.store.arrow_arrays import columns_from_rows, from_numpy, to_floats

# One learner's part in the stack that predicts one nuisance.
WEIGHT = pa.struct(
    {
        "nuisance": pa.string(),
        "learner": pa.string(),
        "weight": pa.float64(),
        "best_count": pa.int64(),
    }
)
EXTRA = pa.struct({"name": pa.string(), "value": pa.float64()})
# A confidence set is an interval, less the gap in its middle if it is two rays. The store holds
# these only for a custom interval, which is one that the standard error does not imply.
INTERVAL_COLUMNS = ("ci_lower", "ci_upper", "gap_lower", "gap_upper")
# The columns that are passed on to replications.parquet.
PUBLIC_SCHEMA = pa.schema(
    {
        **dict.fromkeys(KEY_COLUMNS, pa.string()),
        "replication": pa.int64(),
        # The true effect, whichever the estimand.
        "theta": pa.float64(),
        "estimate": pa.float64(),
        "se": pa.float64(),
        **dict.fromkeys(INTERVAL_COLUMNS, pa.float64()),
        # "ok", "failed" or "infeasible".
        "status": pa.string(),
        "error": pa.string(),
        "seconds": pa.float64(),
        "learner_failures": pa.string(),
        "warnings": pa.string(),
    }
)
SCHEMA = pa.schema(
    [
        *PUBLIC_SCHEMA,
        # Null stands for the normal distribution.
        ("degrees_of_freedom", pa.float64()),
        # Set on a replication that is valid at this confidence level alone.
        ("level", pa.float64()),
        # Set on a replication that ran into this time limit.
        ("timeout_seconds", pa.float64()),
        ("draw_seconds", pa.float64()),
        ("wall_seconds", pa.float64()),
        ("extras", pa.list_(EXTRA)),
        ("weights", pa.list_(WEIGHT)),
    ]
)

Row = dict[str, Any]
# Every version of each package that computed some rows.
Versions = dict[str, list[str]]


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """A table in SCHEMA, with null for whatever a row lacks."""
    return pa.Table.from_arrays(columns_from_rows(rows, SCHEMA), schema=SCHEMA)


class Rows(NamedTuple):
    """Results, with the packages that computed them and the hash of each file that was read."""

    table: pa.Table
    versions: Versions
    inputs: Mapping[str, str] = {}

    @classmethod
    def empty(cls) -> "Rows":
        return cls(to_table([]), {})

    def statuses(self) -> dict[int, str]:
        """The status of each replication, which is "ok" if any of its rows is."""
        statuses: dict[int, str] = {}
        for replication, status in zip(*self.columns("replication", "status"), strict=True):
            if status == "ok" or replication not in statuses:
                statuses[replication] = status
        return statuses

    def columns(self, *names: str) -> list[list[Any]]:
        return [self.table[name].to_pylist() for name in names]

    def where(self, keep: Sequence[bool]) -> "Rows":
        if all(keep):
            return self
        return self._replace(table=self.table.take(from_numpy(np.flatnonzero(keep))))


def merge_versions(parts: Iterable[Versions]) -> Versions:
    merged: dict[str, set[str]] = {}
    for versions in parts:
        for package, numbers in versions.items():
            merged.setdefault(package, set()).update(numbers)
    return {package: sorted(merged[package]) for package in sorted(merged)}


def combine(parts: Sequence[Rows], span: range) -> Rows:
    """The replications of `span` that `parts` hold, each once and in order.

    A replication that is in several parts is taken whole from the first in which it did not fail,
    or else from the first.
    """
    parts = [part for part in parts if part.table.num_rows]
    if not parts:
        return Rows.empty()
    table = pa.concat_tables(part.table for part in parts)
    replication = to_floats(table["replication"])
    part_of_row = np.repeat(np.arange(len(parts)), [part.table.num_rows for part in parts])

    step = np.diff(replication)
    same_part = np.diff(part_of_row) == 0
    if np.all((step > 0) | ((step == 0) & same_part)):
        # The usual case: the parts are in order and do not overlap, so nothing need be copied.
        start, stop = np.searchsorted(replication, [span.start, span.stop])
        table = table.slice(start, stop - start)
    else:
        failed = np.array(table["status"].to_pylist()) == "failed"
        # Sorted by replication, then with failures last, then by part.
        order = np.lexsort((part_of_row, failed, replication))
        order = order[(replication[order] >= span.start) & (replication[order] < span.stop)]
        first_of_replication = order[np.searchsorted(replication[order], replication[order])]
        in_chosen_part = part_of_row[order] == part_of_row[first_of_replication]
        table = table.take(from_numpy(order[in_chosen_part]))

    inputs: dict[str, str] = {}
    for part in parts:
        inputs.update(part.inputs)
    return Rows(table, merge_versions(part.versions for part in parts), inputs)


def with_intervals(rows: Rows, level: float) -> Rows:
    """Give each row without a custom interval the interval estimate ± t × se.

    Here t is the (1 + level) / 2 quantile of Student's t with the row's degrees of freedom. It is
    applied on reading, so that a study can change its level without computing anything again.
    """
    table = rows.table
    estimate = to_floats(table["estimate"])
    se = to_floats(table["se"])
    degrees_of_freedom = np.nan_to_num(to_floats(table["degrees_of_freedom"]), nan=np.inf)
    distinct, index = np.unique(degrees_of_freedom, return_inverse=True)
    critical = np.array([critical_value(level, each) for each in distinct.tolist()])[index]
    for name, sign in (("ci_lower", -1), ("ci_upper", 1)):
        custom = to_floats(table[name])
        with np.errstate(over="ignore", invalid="ignore"):
            bound = np.where(np.isnan(custom), estimate + sign * (critical * se), custom)
        position = table.schema.get_field_index(name)
        table = table.set_column(position, name, from_numpy(bound, ~np.isnan(bound)))
    return rows._replace(table=table)


def durations(rows: Rows, include_waiting: bool = True) -> np.ndarray:
    """The seconds that each replication took to draw and fit, leaving out those that failed.

    This is CPU time, or with `include_waiting` the larger of that and the time by the clock.
    """
    table = rows.table
    seconds = to_floats(table["seconds"]) + to_floats(table["draw_seconds"])
    if include_waiting:
        seconds = np.fmax(seconds, to_floats(table["wall_seconds"]))
    # Each replication is counted by its first row.
    counted = np.diff(to_floats(table["replication"]), prepend=-1) > 0
    if table["error"].null_count < len(table):
        counted &= np.array(table["status"].to_pylist()) != "failed"
    return seconds[counted & ~np.isnan(seconds)]
