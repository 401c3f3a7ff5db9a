"""Gathers a study's cells into replications.parquet, weights.parquet and study.json."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dmlsweep.sweep import store
from dmlsweep.sweep.plan import fingerprint, planned_counts
from dmlsweep.sweep.store import CellStore


def collect(results: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    """Write the tables from whatever has finished, and return the content of study.json."""
    shards, held = {}, {}
    for folder, planned in planned_counts(description).items():
        cell_store = CellStore.of(results, folder)
        shards[folder] = cell_store.shards(range(planned))
        held[folder] = cell_store.rows(range(planned), shards[folder])
    cells = description["cells"]
    parts = [store.combine([held[cell["folder"]]], range(cell["planned"])) for cell in cells]
    rows = pa.concat_tables(part.table for part in parts).combine_chunks()
    cell_of_row = np.repeat(np.arange(len(cells)), [part.table.num_rows for part in parts])
    keys = _keys(description)
    measured = rows.drop_columns(["draw_seconds", "weights"])
    study = {
        **description,
        "partial": any(
            pc.count_distinct(part.table["replication"]).as_py() < cell["planned"]
            for cell, part in zip(cells, parts, strict=True)
        ),
        "versions": store.merge_versions(part.versions for part in parts),
        "format": store.FORMAT,
        "fingerprint": fingerprint(description, shards),
    }
    target = results / description["name"]
    _write(target / "replications.parquet", keys, cell_of_row, measured)
    _write(target / "weights.parquet", keys, *_mean_weights(rows, cell_of_row))
    store.write_json(target / "study.json", study)
    failed = pc.sum(pc.equal(rows["status"], "failed")).as_py()
    if failed:
        print(f"Warning: {failed:,} rows are failures; see `dmlsweep status`.", file=sys.stderr)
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


def _column(values: Sequence[Any]) -> pa.Array:
    """Numbers or truth values where all are of a kind, and text otherwise."""
    kinds = {type(value) for value in values if value is not None}
    small = all(abs(value) < 2**53 for value in values if isinstance(value, int))
    if kinds and small and (kinds <= {int, float} or kinds == {bool}):
        return pa.array(values)
    texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
    return pa.array(texts, pa.string())


def _mean_weights(rows: pa.Table, cell_of_row: np.ndarray) -> tuple[np.ndarray, pa.Table]:
    flat = pa.Table.from_struct_array(pc.list_flatten(rows["weights"]).combine_chunks())
    parents = pc.list_parent_indices(rows["weights"]).to_numpy()
    grouped = (
        flat.append_column("cell", pa.array(cell_of_row[parents]))
        .append_column("order", pa.array(np.arange(flat.num_rows)))
        .group_by(["cell", "nuisance", "learner"], use_threads=False)
        .aggregate([("weight", "mean"), ("best_count", "sum"), ("order", "min")])
        .rename_columns({"weight_mean": "weight", "best_count_sum": "best_count"})
    )
    # Every fit has one heaviest learner.
    fits = grouped.group_by(["cell", "nuisance"]).aggregate([("best_count", "sum")])
    table = grouped.join(fits.rename_columns({"best_count_sum": "fits"}), ["cell", "nuisance"])
    table = table.sort_by("order_min")
    columns = ["nuisance", "learner", "weight", "best_count", "fits"]
    return table["cell"].to_numpy(), table.select(columns)


def _write(path: Path, keys: pa.Table, cell_of_row: np.ndarray, values: pa.Table) -> None:
    table = keys.take(cell_of_row)
    for name in values.column_names:
        table = table.append_column(name, values[name])
    with store.replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file)
