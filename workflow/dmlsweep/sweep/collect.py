"""Gathers a study's cells into replications.parquet, weights.parquet and study.json."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dmlsweep.core.output import of_one_type, replacing
from dmlsweep.sweep import store
from dmlsweep.sweep.plan import fingerprint, planned_counts
from dmlsweep.sweep.store import CellStore

_MEASURED = [field for field in store.SCHEMA if field.name not in ("draw_seconds", "weights")]
_WEIGHTS = pa.schema([*store.WEIGHT, ("fits", pa.int64())])


def collect(results: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    """Write the tables from whatever has finished, and return the content of study.json."""
    target = results / description["name"]
    keys, counts = _keys(description), planned_counts(description)
    checksums, versions, weights, missing, failed = {}, [], [], 0, 0
    # One cell at a time, so that memory does not grow with the study.
    with _writer(target / "replications.parquet", [*keys.schema, *_MEASURED]) as write:
        for index, cell in enumerate(description["cells"]):
            cell_store = CellStore.of(results, cell["folder"])
            shards = cell_store.shards(range(counts[cell["folder"]]))
            checksums[cell["folder"]] = [shard.checksum for shard in shards]
            rows = cell_store.rows(range(cell["planned"]), shards)
            own_keys = keys.slice(index, 1)
            write(own_keys, rows.table)
            weights.append((own_keys, _mean_weights(rows.table)))
            versions.append(rows.versions)
            statuses = list(rows.statuses().values())
            missing += cell["planned"] - len(statuses)
            failed += statuses.count("failed")
    with _writer(target / "weights.parquet", [*keys.schema, *_WEIGHTS]) as write:
        for own_keys, table in weights:
            write(own_keys, table)
    study = {
        **description,
        "partial": missing > 0,
        "versions": store.merge_versions(versions),
        "format": store.FORMAT,
        "fingerprint": fingerprint(description, checksums),
    }
    store.write_json(target / "study.json", study)
    if failed:
        print(f"Warning: {failed:,} replications failed; see `dmlsweep status`.", file=sys.stderr)
    return study


def _keys(description: Mapping[str, Any]) -> pa.Table:
    """One row for each cell: its scenario, design, parameters and estimator."""
    by_label = {scenario["scenario"]: scenario for scenario in description["scenarios"]}
    scenarios = [by_label[cell["scenario"]] for cell in description["cells"]]
    names = dict.fromkeys(name for each in by_label.values() for name in each["parameters"])
    names.pop("theta", None)
    return pa.table(
        {
            "scenario": [scenario["scenario"] for scenario in scenarios],
            "design": [scenario["design"] for scenario in scenarios],
            **{name: _column([s["parameters"].get(name) for s in scenarios]) for name in names},
            "estimator": [cell["estimator"] for cell in description["cells"]],
        }
    )


def _column(values: list[Any]) -> pa.Array:
    column = pa.array(of_one_type(values))
    return column.cast(pa.string()) if column.type == pa.null() else column


def _mean_weights(rows: pa.Table) -> pa.Table:
    flat = pc.list_flatten(rows["weights"])
    if not len(flat):
        return _WEIGHTS.empty_table()
    # Without threads, groups keep their order and sums their last digit.
    grouped = pa.Table.from_struct_array(flat).group_by(["nuisance", "learner"], use_threads=False)
    means = grouped.aggregate([("weight", "mean"), ("best_count", "sum")]).to_pylist()
    # Every fit has one heaviest learner.
    fits: Counter[str] = Counter()
    for row in means:
        row.update(weight=row["weight_mean"], best_count=row["best_count_sum"])
        fits[row["nuisance"]] += row["best_count"]
    return pa.Table.from_pylist([{**row, "fits": fits[row["nuisance"]]} for row in means], _WEIGHTS)


@contextmanager
def _writer(path: Path, fields: list[pa.Field]) -> Iterator[Callable[[pa.Table, pa.Table], None]]:
    """Give a function that appends a cell's rows, each with the cell's one row of keys."""
    schema = pa.schema(fields)

    def write(keys: pa.Table, values: pa.Table) -> None:
        if values.num_rows:
            repeated = [pa.repeat(column[0], values.num_rows) for column in keys.columns]
            rest = values.select(schema.names[keys.num_columns :]).columns
            parquet.write_table(pa.Table.from_arrays([*repeated, *rest], schema=schema))

    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, schema) as parquet,
    ):
        yield write
