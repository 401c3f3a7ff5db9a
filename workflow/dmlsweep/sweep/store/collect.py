"""Gathers a study's cells into replications.parquet, weights.parquet and study.json.

Cells are read one at a time, so that memory does not grow with the study. Each extra becomes a
column, and their names are not known until the last cell has been read. So a first pass copies the
rows to a temporary file, the spool, and a second pass writes the table from that.

study.json is written last, with a fingerprint of what the tables were made from and a checksum of
each. From those, `is_current` tells whether they need to be collected again.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dmlsweep.core.files import of_one_type, replacing
from dmlsweep.sweep.cell import digest
from dmlsweep.sweep.provenance import base_versions
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.description import (
    FIXED_COLUMNS,
    Description,
    original_names,
    parameter_columns,
    reuse_conditions,
    unique_columns,
)
from dmlsweep.sweep.store.file_format import crc32, read_record, write_record
from dmlsweep.sweep.store.rows import (
    PUBLIC_SCHEMA,
    SCHEMA,
    WEIGHT,
    Versions,
    merge_versions,
    with_intervals,
)

_REPLICATIONS_FILE = "replications.parquet"
_WEIGHTS_FILE = "weights.parquet"
_SPOOL_SCHEMA = pa.schema([*PUBLIC_SCHEMA, SCHEMA.field("extras")])
_WEIGHTS_SCHEMA = pa.schema([*WEIGHT, ("fits", pa.int64())])

# The checksums of each cell's shards, by the cell's folder.
ShardChecksums = dict[str, list[int]]


@dataclass
class _FirstPass:
    """What the first pass learns about the cells, apart from the rows that it spools."""

    shard_checksums: ShardChecksums = field(default_factory=dict)
    # The index of the cell that each batch in the spool belongs to.
    cell_of_batch: list[int] = field(default_factory=list)
    # An ordered set: the names in the order in which they first appear.
    extra_names: dict[str, None] = field(default_factory=dict)
    # These two have an item for each cell.
    mean_weights: list[pa.Table] = field(default_factory=list)
    versions: list[Versions] = field(default_factory=list)
    # The number of replications with each status.
    statuses: Counter[str] = field(default_factory=Counter)


def planned_counts(description: Description) -> dict[str, int]:
    """The replications planned for each cell folder. Two names for one estimator share a folder."""
    counts: dict[str, int] = {}
    for cell in description["cells"]:
        counts[cell["folder"]] = max(cell["planned"], counts.get(cell["folder"], 0))
    return counts


def is_current(results: Path, description: Description, shards: ShardChecksums) -> bool:
    """Whether the tables are intact, and were collected from this study and these shards."""
    folder = results / description["name"]
    collected = read_record(folder / "study.json") or {}
    same_source = collected.get("fingerprint") == _fingerprint(description, shards)
    return same_source and collected["checksums"] == _table_checksums(folder)


def collect(results: Path, description: Description) -> dict[str, Any]:
    """Write the tables from whatever has finished, and return the content of study.json."""
    folder = results / description["name"]
    folder.mkdir(parents=True, exist_ok=True)
    labels = _cell_labels(description)

    with tempfile.TemporaryFile(dir=folder) as spool:
        cells = _spool_cells(results, description, spool)
        taken = {*FIXED_COLUMNS, *labels.column_names}
        extra_columns = unique_columns(cells.extra_names, "extra", taken)
        extra_fields = [pa.field(name, pa.float64()) for name in extra_columns.values()]
        spool.seek(0)
        with _writer(folder / _REPLICATIONS_FILE, labels, [*PUBLIC_SCHEMA, *extra_fields]) as write:
            for index, batch in zip(cells.cell_of_batch, pa.ipc.open_stream(spool), strict=True):
                write(index, _with_extras_as_columns(batch, extra_columns))

    with _writer(folder / _WEIGHTS_FILE, labels, _WEIGHTS_SCHEMA) as write:
        for index, table in enumerate(cells.mean_weights):
            write(index, table)

    study = {
        **description,
        "extras": list(extra_columns.values()),
        "renamed": description["renamed"] | original_names(extra_columns),
        "partial": cells.statuses.total() < sum(cell["planned"] for cell in description["cells"]),
        "versions": merge_versions(cells.versions),
        "fingerprint": _fingerprint(description, cells.shard_checksums),
        "checksums": _table_checksums(folder),
    }
    write_record(folder / "study.json", study)
    if failed := cells.statuses["failed"]:
        print(f"Warning: {failed:,} replications failed; see `dmlsweep status`.", file=sys.stderr)
    return study


def _spool_cells(results: Path, description: Description, spool: IO[bytes]) -> _FirstPass:
    counts = planned_counts(description)
    cells = _FirstPass()
    with pa.ipc.new_stream(spool, _SPOOL_SCHEMA) as stream:
        for index, cell in enumerate(description["cells"]):
            store = CellStore.in_results(
                results, cell["folder"], reuse_conditions(description, cell)
            )
            # The fingerprint covers the folder's whole span, of which this entry may use less.
            stored = store.read_span(range(counts[cell["folder"]]))
            cells.shard_checksums[cell["folder"]] = [shard.checksum for shard in stored.shards]
            if stored.gaps and any(file.outdated for file in stored.partial_files):
                print(
                    f"Warning: a file that {cell['estimator']} on {cell['scenario']} reads has"
                    " changed, so some results are left out; run snakemake again.",
                    file=sys.stderr,
                )
            rows = stored._replace(span=range(cell["planned"])).rows
            table = with_intervals(rows, description["level"]).table
            for batch in table.select(_SPOOL_SCHEMA.names).combine_chunks().to_batches():
                stream.write_batch(batch)
                cells.cell_of_batch.append(index)
                names = batch["extras"].flatten().field("name").unique().to_pylist()
                cells.extra_names.update(dict.fromkeys(names))
            cells.mean_weights.append(_mean_weights(table))
            cells.versions.append(rows.versions)
            cells.statuses.update(rows.statuses().values())
    return cells


def _fingerprint(description: Description, shards: ShardChecksums) -> str:
    return digest([base_versions()["dmlsweep"], description, shards])


def _table_checksums(folder: Path) -> dict[str, int]:
    paths = (folder / _REPLICATIONS_FILE, folder / _WEIGHTS_FILE)
    return {path.name: crc32(path) for path in paths if path.is_file()}


def _cell_labels(description: Description) -> pa.Table:
    """One row for each cell: its scenario, design, parameters, estimator and varied options."""
    cells = description["cells"]
    by_label = {scenario["scenario"]: scenario for scenario in description["scenarios"]}
    scenarios = [by_label[cell["scenario"]] for cell in cells]
    columns = {
        "scenario": [scenario["scenario"] for scenario in scenarios],
        "design": [scenario["design"] for scenario in scenarios],
    }
    parameters = parameter_columns(scenario["parameters"] for scenario in by_label.values())
    for name, column in parameters.items():
        columns[column] = [scenario["parameters"].get(name) for scenario in scenarios]
    columns["estimator"] = [cell["estimator"] for cell in cells]
    for column in description["varied"]:
        columns[column] = [cell["varied"].get(column) for cell in cells]
    return pa.table({name: _label_column(values) for name, values in columns.items()})


def _label_column(values: list[Any]) -> pa.Array:
    column = pa.array(of_one_type(values))
    return column.cast(pa.string()) if column.type == pa.null() else column


def _with_extras_as_columns(batch: pa.RecordBatch, columns: Mapping[str, str]) -> pa.Table:
    """Spread each row's list of extras over `columns`, which gives the column for each name."""
    table = pa.table(batch).drop_columns("extras")
    if not columns:
        return table
    extras = batch["extras"].flatten()
    row_of_extra = batch["extras"].value_parent_indices().to_numpy()
    names = extras.field("name").dictionary_encode()
    values = extras.field("value").to_numpy(zero_copy_only=False)
    # Its shape is (distinct names, rows).
    spread = np.full((len(names.dictionary), len(table)), np.nan)
    spread[names.indices.to_numpy(), row_of_extra] = values
    by_name = dict(zip(names.dictionary.to_pylist(), spread, strict=True))
    for name, column in columns.items():
        if name in by_name:
            # `from_pandas` turns NaN into null.
            array = pa.array(by_name[name], from_pandas=True)
        else:
            array = pa.nulls(len(table), pa.float64())
        table = table.append_column(column, array)
    return table


def _mean_weights(rows: pa.Table) -> pa.Table:
    """A cell's rows of weights.parquet: one for each nuisance and learner."""
    weights = rows["weights"].combine_chunks().flatten()
    if not len(weights):
        return _WEIGHTS_SCHEMA.empty_table()
    table = pa.Table.from_struct_array(weights)
    # Without threads, groups keep their order and sums their last digit.
    grouped = table.group_by(["nuisance", "learner"], use_threads=False)
    means = grouped.aggregate([("weight", "mean"), ("best_count", "sum")]).to_pylist()
    # Every fit has one heaviest learner, so a nuisance's best counts add up to its fits.
    fits: Counter[str] = Counter()
    for row in means:
        row.update(weight=row["weight_mean"], best_count=row["best_count_sum"])
        fits[row["nuisance"]] += row["best_count"]
    for row in means:
        row["fits"] = fits[row["nuisance"]]
    return pa.Table.from_pylist(means, _WEIGHTS_SCHEMA)


@contextmanager
def _writer(
    path: Path, labels: pa.Table, fields: Iterable[pa.Field]
) -> Iterator[Callable[[int, pa.Table], None]]:
    """Give a function that appends the rows of the cell with an index, each after its labels."""
    schema = pa.schema([*labels.schema, *fields])
    value_names = schema.names[labels.num_columns :]

    def write(index: int, values: pa.Table) -> None:
        if values.num_rows:
            repeated = [pa.repeat(column[index], values.num_rows) for column in labels.columns]
            columns = [*repeated, *values.select(value_names).columns]
            parquet.write_table(pa.Table.from_arrays(columns, schema=schema))

    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, schema) as parquet,
    ):
        yield write
