"""Columns as one-byte codes, laid out for the split search."""

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.trees import lanes

BLOCK = 64
LEVELS = 256
# Edges lie just off the midpoint, so that rounding never decides the side of a value in between.
_EDGE = np.float32(0.4987)


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Starting on a cache line, so that no row or vector straddles two."""
    padded: np.ndarray = np.zeros(size + 64, dtype)
    return padded[-padded.ctypes.data % 64 // padded.itemsize :][:size]


def encode(
    controls: Controls, fit: np.ndarray, others: np.ndarray, chosen: np.ndarray | None = None
) -> np.ndarray:
    """Codes by block of 64 columns, row (`fit`, then `others`) and column. `fit` sets the edges."""
    chosen = np.arange(controls.p) if chosen is None else chosen
    rows = np.concatenate([fit, others])
    blocks = -(-len(chosen) // BLOCK)
    codes = aligned_zeros(blocks * len(rows) * BLOCK, np.uint8).reshape(blocks, len(rows), BLOCK)
    for index, block in enumerate(codes):
        values = controls.take(rows, chosen[index * BLOCK : (index + 1) * BLOCK])
        _encode_block(values, np.sort(values[:, : len(fit)], axis=1), block)
    return codes


@kernel
def _encode_block(values: np.ndarray, ordered: np.ndarray, block: np.ndarray) -> None:
    """A search in two steps: among every sixteenth edge, and then among the sixteen from there."""
    edges, sixteenths = np.empty(LEVELS, np.float32), np.empty(lanes.WIDTH, np.float32)
    last = lanes.WIDTH - 1
    for column in range(len(values)):
        _fill_edges(ordered[column], edges)
        for k in range(lanes.WIDTH):
            sixteenths[k] = edges[k * lanes.WIDTH]
        coarse = lanes.load(sixteenths, 0)
        for row, value in enumerate(values[column]):
            wanted = lanes.splat(value)
            first = lanes.WIDTH * (last - lanes.count_at_most(wanted, coarse))
            block[row, column] = (
                first + last - lanes.count_at_most(wanted, lanes.load(edges, first))
            )


@kernel
def _fill_edges(ordered: np.ndarray, edges: np.ndarray) -> None:
    """edges[c] is the value above which the code is at least c.

    A value's code averages its rank among rows and among distinct values. So a continuous column
    gets quantile bins, and a rare level still gets a bin of its own.
    """
    n = len(ordered)
    distinct = 1
    for i in range(1, n):
        distinct += ordered[i] != ordered[i - 1]
    per_row, per_level = LEVELS / 4 / n, LEVELS / 2 / distinct
    filled, level, start = 0, 0.5, 0
    for end in range(1, n + 1):
        if end < n and ordered[end] == ordered[start]:
            continue
        code = int((start + end) * per_row + level * per_level)
        edge = np.float32(-np.inf)
        if start:
            edge = ordered[start - 1] + _EDGE * (ordered[start] - ordered[start - 1])
        while filled <= code:
            edges[filled] = edge
            filled += 1
        level, start = level + 1, end
    for code in range(filled, LEVELS):
        edges[code] = np.inf
