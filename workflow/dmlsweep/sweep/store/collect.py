"""Gathers a study's cells into replications.parquet, weights.parquet and study.json."""

import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dmlsweep.core.files import of_one_type, replacing
from dmlsweep.sweep.cell import digest
from dmlsweep.sweep.provenance import own_versions
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.file_format import read_record, write_record
from dmlsweep.sweep.store.rows import SCHEMA, SHOWN, WEIGHT, merge_versions, with_intervals
from dmlsweep.sweep.study.description import (
    RESULT_COLUMNS,
    columns_for,
    parameter_columns,
    renamed,
    terms_of,
)

_TABLES = ("replications.parquet", "weights.parquet")
_SPOOLED = pa.schema([*SHOWN, SCHEMA.field("extras")])
_WEIGHTS = pa.schema([*WEIGHT, ("fits", pa.int64())])


def planned_counts(description: Mapping[str, Any]) -> dict[str, int]:
    """Each cell folder's replications. Two names for one estimator share a folder."""
    counts: dict[str, int] = {}
    for cell in description["cells"]:
        counts[cell["folder"]] = max(cell["planned"], counts.get(cell["folder"], 0))
    return counts


def is_current(
    results: Path, description: Mapping[str, Any], shards: Mapping[str, list[int]]
) -> bool:
    """Whether the tables are intact, and from this study and the shards with these checksums."""
    target = results / description["name"]
    collected = read_record(target / "study.json") or {}
    same_source = collected.get("fingerprint") == _fingerprint(description, shards)
    return same_source and collected["checksums"] == _checksums(target)


def collect(results: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    """Write the tables from whatever has finished, and return the content of study.json."""
    target = results / description["name"]
    target.mkdir(parents=True, exist_ok=True)
    keys, counts = _keys(description), planned_counts(description)
    shards, versions, weights, batches = {}, [], [], []
    extras: dict[str, None] = {}
    statuses: Counter[str] = Counter()
    # One cell at a time, so that memory does not grow with the study. The rows wait on disk until
    # the names of all extras are known.
    with tempfile.TemporaryFile(dir=target) as spool:
        with pa.ipc.new_stream(spool, _SPOOLED) as waiting:
            for index, cell in enumerate(description["cells"]):
                store = CellStore.of(results, cell["folder"], terms_of(description, cell))
                held = store.held(range(counts[cell["folder"]]))
                shards[cell["folder"]] = [shard.checksum for shard in held.shards]
                if held.gaps and any(file.outdated for file in held.others):
                    print(
                        f"Warning: a file that {cell['estimator']} on {cell['scenario']} reads has"
                        " changed, so some results are left out; run snakemake again.",
                        file=sys.stderr,
                    )
                rows = held._replace(span=range(cell["planned"])).rows
                table = with_intervals(rows, description["level"]).table
                for batch in table.select(_SPOOLED.names).combine_chunks().to_batches():
                    waiting.write_batch(batch)
                    batches.append(index)
                    extras |= dict.fromkeys(
                        batch["extras"].flatten().field("name").unique().to_pylist()
                    )
                weights.append(_mean_weights(table))
                versions.append(rows.versions)
                statuses.update(rows.statuses().values())
        columns = columns_for(extras, "extra", {*RESULT_COLUMNS, *keys.column_names})
        fields = [
            *keys.schema,
            *SHOWN,
            *(pa.field(name, pa.float64()) for name in columns.values()),
        ]
        spool.seek(0)
        with _writer(target / _TABLES[0], fields) as write:
            for index, batch in zip(batches, pa.ipc.open_stream(spool), strict=True):
                write(keys.slice(index, 1), _with_extras(batch, columns))
    with _writer(target / _TABLES[1], [*keys.schema, *_WEIGHTS]) as write:
        for index, table in enumerate(weights):
            write(keys.slice(index, 1), table)
    study = {
        **description,
        "extras": list(columns.values()),
        "renamed": description["renamed"] | renamed(columns),
        "partial": statuses.total() < sum(cell["planned"] for cell in description["cells"]),
        "versions": merge_versions(versions),
        "fingerprint": _fingerprint(description, shards),
        "checksums": _checksums(target),
    }
    write_record(target / "study.json", study)
    if failed := statuses["failed"]:
        print(f"Warning: {failed:,} replications failed; see `dmlsweep status`.", file=sys.stderr)
    return study


def _fingerprint(description: Mapping[str, Any], shards: Mapping[str, list[int]]) -> str:
    return digest([own_versions()["dmlsweep"], description, shards])


def _checksums(target: Path) -> dict[str, int]:
    found = {name: 0 for name in _TABLES if (target / name).is_file()}
    for name in found:
        with (target / name).open("rb") as file:
            while block := file.read(1 << 20):
                found[name] = zlib.crc32(block, found[name])
    return found


def _keys(description: Mapping[str, Any]) -> pa.Table:
    """One row for each cell: its scenario, design, parameters, estimator and varied options."""
    cells = description["cells"]
    by_label = {scenario["scenario"]: scenario for scenario in description["scenarios"]}
    scenarios = [by_label[cell["scenario"]] for cell in cells]
    parameters = parameter_columns(each["parameters"] for each in by_label.values())
    columns = {
        "scenario": [scenario["scenario"] for scenario in scenarios],
        "design": [scenario["design"] for scenario in scenarios],
        **{
            column: [scenario["parameters"].get(name) for scenario in scenarios]
            for name, column in parameters.items()
        },
        "estimator": [cell["estimator"] for cell in cells],
        **{name: [cell["varied"].get(name) for cell in cells] for name in description["varied"]},
    }
    return pa.table({name: _column(values) for name, values in columns.items()})


def _with_extras(batch: pa.RecordBatch, columns: Mapping[str, str]) -> pa.Table:
    """A column for each extra. `columns` gives their names."""
    table = pa.table(batch).drop_columns("extras")
    if not columns:
        return table
    listed, rows = batch["extras"].flatten(), batch["extras"].value_parent_indices().to_numpy()
    names = listed.field("name").dictionary_encode()
    values = listed.field("value").to_numpy(zero_copy_only=False)
    spread = np.full((len(names.dictionary), len(table)), np.nan)
    spread[names.indices.to_numpy(), rows] = values
    present = dict(zip(names.dictionary.to_pylist(), spread, strict=True))
    for name, column in columns.items():
        filled = pa.array(present[name], from_pandas=True) if name in present else None
        table = table.append_column(column, filled or pa.nulls(len(table), pa.float64()))
    return table


def _column(values: list[Any]) -> pa.Array:
    column = pa.array(of_one_type(values))
    return column.cast(pa.string()) if column.type == pa.null() else column


def _mean_weights(rows: pa.Table) -> pa.Table:
    flat = rows["weights"].combine_chunks().flatten()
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
