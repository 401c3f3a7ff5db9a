"""Find the columns that nearly always have one value, as the dummy of a rare level does.

Less that value, the mode, such a column is mostly zeros. The lasso then works on its few other
entries alone (`linear/working_set.py`).
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import inner_kernel, kernel

# With more than this share of other values, vector instructions on all rows are faster.
_LARGEST_DENSITY = 0.1
# They are also faster on fewer rows than this, whatever the density.
_FEWEST_ROWS = 300
# The mode is sought among this many rows, so that a dense column costs next to nothing.
_SAMPLED_ROWS = 24


class SparseColumns(NamedTuple):
    """The sparse columns less their modes, in compressed sparse column (CSC) format."""

    # Both are (p,). The mode is meaningful for a sparse column only.
    is_sparse: np.ndarray
    mode: np.ndarray
    # (p + 1,): column j has the entries from starts[j] up to starts[j + 1], and none if dense.
    starts: np.ndarray
    # Each entry's row, and its difference from the mode.
    rows: np.ndarray
    values: np.ndarray


@inner_kernel
def _majority_vote(column: np.ndarray) -> tuple[float, int]:
    """Boyer and Moore's vote, on evenly spaced rows: the only possible majority, and its lead."""
    candidate = column[0]
    lead = 0
    for k in range(_SAMPLED_ROWS):
        value = column[k * len(column) // _SAMPLED_ROWS]
        if lead == 0:
            candidate = value
        lead += 1 if value == candidate else -1
    return candidate, lead


@inner_kernel
def _count_unequal(column: np.ndarray, value: float) -> int:
    count = 0
    for i in range(len(column)):
        if column[i] != value:
            count += 1
    return count


@kernel
def find_sparse_columns(columns: np.ndarray) -> SparseColumns:
    """`columns` is (p, n). One pass counts the entries, and a second one stores them."""
    p, n = columns.shape
    is_sparse = np.zeros(p, np.bool_)
    mode = np.zeros(p, np.float32)
    starts = np.zeros(p + 1, np.int64)
    if n >= _FEWEST_ROWS:
        for j in range(p):
            starts[j + 1] = starts[j]
            mode[j], lead = _majority_vote(columns[j])
            if lead == 0:
                continue
            entries = _count_unequal(columns[j], mode[j])
            if entries <= _LARGEST_DENSITY * n:
                is_sparse[j] = True
                starts[j + 1] += entries

    rows = np.empty(starts[-1], np.uint32)
    values = np.empty(starts[-1], np.float32)
    for j in range(p):
        if not is_sparse[j]:
            continue
        entry = starts[j]
        for i in range(n):
            if columns[j, i] != mode[j]:
                rows[entry] = i
                values[entry] = columns[j, i] - mode[j]
                entry += 1
    return SparseColumns(is_sparse, mode, starts, rows, values)
