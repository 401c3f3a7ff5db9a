"""Quantile binning: each value of a column becomes a one-byte code, in the same order.

A tree needs only the order of a column's values, and with 256 levels it can find a split from a
histogram instead of a sort. The code of a training value v is

    ⌊256 · (F(v) + G(v)) / 2⌋,

where F(v) is v's mid-rank among the training rows, and G(v) its mid-rank among the distinct values,
both as fractions. So a continuous column gets quantile bins, and a rare value of a discrete one
still gets a bin of its own. Any other value takes the code of the nearest training value.
"""

from math import ceil

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.kernels import kernel
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.trees import simd

# Columns are stored in blocks of this many, so that one row of a block fills one cache line.
BLOCK_WIDTH = 64
# The number of codes that one byte holds.
LEVELS = 256
# An edge lies this far from one training value to the next. That is just off the midpoint, so that
# rounding never decides the side of a value that lies halfway.
_EDGE_POSITION = np.float32(0.4987)


def bin_columns(
    controls: Controls, train: np.ndarray, others: np.ndarray, columns: np.ndarray | None = None
) -> np.ndarray:
    """Bin `columns` (by default all) at the rows `train` and then `others`.

    Only the `train` rows set the bins' edges. The result is (blocks, rows, 64), uint8: the code of
    row i in the j-th of the columns is at [j // 64, i, j % 64]. Zeros pad the last block.
    """
    if columns is None:
        columns = np.arange(controls.p)
    rows = np.concatenate([train, others])
    block_count = ceil(len(columns) / BLOCK_WIDTH)
    codes = simd.aligned_zeros(block_count * len(rows) * BLOCK_WIDTH, np.uint8)
    codes = codes.reshape(block_count, len(rows), BLOCK_WIDTH)
    for block, part in zip(codes, blocks(len(columns), BLOCK_WIDTH), strict=True):
        values = controls.take(rows, columns[part])
        _encode_block(values, np.sort(values[:, : len(train)], axis=1), block)
    return codes


@kernel
def _encode_block(values: np.ndarray, sorted_train: np.ndarray, block: np.ndarray) -> None:
    """Write the codes of `values` (columns, rows) into `block` (rows, 64).

    `sorted_train` is (columns, training rows). A value's code is the index of the last edge below
    it. Two vector comparisons find that: one with every 16th edge, and one with the 16 from there.
    """
    edges = np.empty(LEVELS, np.float32)
    coarse_edges = np.empty(simd.WIDTH, np.float32)
    last = simd.WIDTH - 1
    for column in range(len(values)):
        _fill_edges(sorted_train[column], edges)
        for k in range(simd.WIDTH):
            coarse_edges[k] = edges[k * simd.WIDTH]
        coarse = simd.load(coarse_edges, 0)
        for row, value in enumerate(values[column]):
            repeated = simd.splat(value)
            first = simd.WIDTH * (last - simd.count_at_most(repeated, coarse))
            fine = simd.load(edges, first)
            block[row, column] = first + last - simd.count_at_most(repeated, fine)


@kernel
def _fill_edges(sorted_values: np.ndarray, edges: np.ndarray) -> None:
    """Set `edges[c]` to the value above which the code is at least c, for all 256 codes."""
    n = len(sorted_values)
    distinct = 1
    for i in range(1, n):
        distinct += sorted_values[i] != sorted_values[i - 1]
    # In the module's formula, F = (start + end) / 2n and G = distinct_rank / distinct.
    per_row = LEVELS / 4 / n
    per_distinct = LEVELS / 2 / distinct
    filled = 0
    distinct_rank = 0.5
    # Each run of equal values is sorted_values[start:end].
    start = 0
    for end in range(1, n + 1):
        if end < n and sorted_values[end] == sorted_values[start]:
            continue
        code = int((start + end) * per_row + distinct_rank * per_distinct)
        edge = np.float32(-np.inf)
        if start > 0:
            previous = sorted_values[start - 1]
            edge = previous + _EDGE_POSITION * (sorted_values[start] - previous)
        while filled <= code:
            edges[filled] = edge
            filled += 1
        distinct_rank += 1
        start = end
    for code in range(filled, LEVELS):
        edges[code] = np.inf
