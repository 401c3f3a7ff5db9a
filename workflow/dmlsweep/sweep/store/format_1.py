"""Reading the tables of format 1, which release 0.1.0 wrote.

They have fewer columns than format 2. Their pages have checksums but their footer has none, so
damage to the footer has to be recognised by its effects.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dmlsweep.core.estimands import THETA
from dmlsweep.sweep.store.arrow_arrays import to_floats
from dmlsweep.sweep.store.rows import SCHEMA, to_table

_COLUMNS = (
    "score",
    "replication",
    "theta",
    "estimate",
    "se",
    "status",
    "error",
    "seconds",
    "learner_failures",
    "draw_seconds",
    "weights",
)
_SCHEMA = pa.schema(map(SCHEMA.field, _COLUMNS))


def is_intact(
    file: pq.ParquetFile, table: pa.Table, header: Mapping[str, Any], span: range
) -> bool:
    """Whether the file looks as release 0.1.0 would have written the replications of `span`."""
    # One flipped bit in a codec's name makes compressed pages pass for numbers.
    if _codecs(file) != {"SNAPPY"} or len(table) != file.metadata.num_rows:
        return False
    if not table.schema.equals(_SCHEMA) or not isinstance(header["versions"], dict):
        return False
    table.validate(full=True)

    replication = to_floats(table["replication"])
    in_order = (replication[1:] >= replication[:-1]).all()
    in_span = ((span.start <= replication) & (replication < span.stop)).all()
    statuses = table["status"].to_pylist()
    if not (in_order and in_span and set(statuses) <= {"ok", "failed", "infeasible"}):
        return False
    # Format 1 has an estimate and a standard error in just the rows that are "ok".
    not_ok = len(table) - statuses.count("ok")
    return table["estimate"].null_count == table["se"].null_count == not_ok


def in_current_schema(table: pa.Table) -> pa.Table:
    """The table with null in the columns that it lacks. All of its rows estimate θ."""
    columns = {field.name: pa.nulls(len(table), field.type) for field in SCHEMA}
    columns.update(zip(table.column_names, table.columns, strict=True))
    # `pa.scalar` would import pandas.
    estimand = to_table([{"estimand": THETA.name}])["estimand"][0]
    columns["estimand"] = pa.repeat(estimand, len(table))
    return pa.Table.from_arrays(list(columns.values()), schema=SCHEMA)


def _codecs(file: pq.ParquetFile) -> set[str]:
    codecs: set[str] = set()
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        codecs.update(group.column(column).compression for column in range(group.num_columns))
    return codecs
