"""Find the columns that nearly always have one value, as a dummy of a rare level does."""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel

# Beyond this share of other values, or on fewer rows, vector instructions on all rows are faster.
_DENSEST = 0.1
_FEWEST_ROWS = 300
_SAMPLED_ROWS = 24


class SparseColumns(NamedTuple):
    is_sparse: np.ndarray
    usual: np.ndarray
    # Column j differs from its usual value by `values` at `rows`, from `starts[j]` to the next.
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray


@kernel
def find(columns: np.ndarray) -> SparseColumns:
    p, n = columns.shape
    is_sparse, usual = np.zeros(p, np.bool_), np.zeros(p, np.float32)
    starts = np.zeros(p + 1, np.int64)
    for j in range(p if n >= _FEWEST_ROWS else 0):
        # Boyer and Moore's majority vote, on a sample.
        column, lead, others = columns[j], 0, 0
        for k in range(_SAMPLED_ROWS):
            value = column[k * n // _SAMPLED_ROWS]
            usual[j] = usual[j] if lead else value
            lead += 1 if value == usual[j] else -1
        for i in range(n if lead else 0):
            others += column[i] != usual[j]
        is_sparse[j] = lead and others <= _DENSEST * n
        starts[j + 1] = starts[j] + is_sparse[j] * others
    rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)
    for j in range(p):
        entry = starts[j]
        for i in range(n if is_sparse[j] else 0):
            if columns[j, i] != usual[j]:
                rows[entry], values[entry] = i, columns[j, i] - usual[j]
                entry += 1
    return SparseColumns(is_sparse, usual, starts, rows, values)
