"""Conversions between Arrow arrays and lists or numpy arrays, which do not import pandas.

An Arrow array is a few buffers (https://arrow.apache.org/docs/format/Columnar.html): a bitmap of
the values that are not null, then the numbers. Text and lists have the offset at which each value
starts, and then all their bytes or items in a row.
"""

# `pa.array`, `Table.from_pylist` and `to_numpy` would do, but each imports pandas, which no shard
# needs otherwise. With them, a cold job of `simple-ols` takes 0.91 s of CPU in place of 0.63 s for
# 20 replications, 2.26 s in place of 1.98 s for 2,000, and 39 MB more.

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def columns_from_rows(
    rows: Sequence[Mapping[str, Any]], fields: Iterable[pa.Field]
) -> list[pa.Array]:
    """An array for each field, with null where a row lacks it.

    A field may be a float64, an int64, a string, or a list of structs of those.
    """
    columns = []
    for field in fields:
        # Each reading of `field.name` builds a new string.
        name = field.name
        columns.append(_from_list([row.get(name) for row in rows], field.type))
    return columns


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Like `pa.array`, for numbers. The result is null wherever `valid` is False."""
    bitmap = None if valid is None else _bitmap(valid)
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_floats(column: pa.ChunkedArray) -> np.ndarray:
    """Like `to_numpy`, but always floats, with NaN for null."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if column.null_count:
        return np.array(column.to_pylist(), float)
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks], dtype=float)


def _from_list(values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    if values.count(None) == len(values):
        return pa.nulls(len(values), arrow_type)
    valid = np.array([value is not None for value in values])

    if pa.types.is_primitive(arrow_type):
        numbers = [0 if value is None else value for value in values]
        dtype = np.float64 if arrow_type == pa.float64() else np.int64
        return from_numpy(np.array(numbers, dtype), valid)

    if arrow_type == pa.string():
        texts = [(value or "").encode(errors="replace") for value in values]
        buffers = [_bitmap(valid), _offsets(texts), pa.py_buffer(b"".join(texts))]
        return pa.Array.from_buffers(arrow_type, len(values), buffers)

    lists = [value or () for value in values]
    items = [item for each in lists for item in each]
    fields = list(arrow_type.value_type)
    structs = pa.StructArray.from_arrays(columns_from_rows(items, fields), fields=fields)
    buffers = [_bitmap(valid), _offsets(lists)]
    return pa.Array.from_buffers(arrow_type, len(values), buffers, children=[structs])


def _offsets(values: Sequence[Any]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int32))


def _bitmap(valid: np.ndarray) -> pa.Buffer | None:
    return None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
