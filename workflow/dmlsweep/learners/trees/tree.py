"""Grow one tree of a forest and add its predictions."""

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees.binning import BLOCK
from dmlsweep.learners.trees.column_search import best_column
from dmlsweep.learners.trees.split_search import FULL_SCALE, SMALL_NODE, Block, best_threshold
from dmlsweep.learners.trees.workspace import TreeLimits, Workspace


@inner_kernel
def _partition(
    codes: np.ndarray, offset: int, threshold: int, rows: np.ndarray, spare: np.ndarray
) -> np.int64:
    """Move the rows that go left to the front, in order, and count them."""
    left = right = np.uint64(0)
    for row in rows:
        goes_left = np.uint64(codes[np.uint64(offset + row * BLOCK)] <= threshold)
        rows[left] = spare[right] = row
        left, right = left + goes_left, right + np.uint64(1) - goes_left
    for i in range(right):
        rows[left + np.uint64(i)] = spare[i]
    return np.int64(left)


@inner_kernel
def _describe(
    rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    mean: float,
    scale: float,
    work: Workspace,
) -> bool:
    """Lay out a node's rows for the split search. False if their targets are all the same."""
    spread = size = 0.0
    for row in rows:
        spread += abs(sums[np.uint64(row)] - mean * weights[np.uint64(row)])
        size += abs(sums[np.uint64(row)])
    if spread <= 1e-12 * size:
        return False
    sum_scale = FULL_SCALE / spread
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        weight = np.int64(weights[row] * scale)
        centred = np.int64((sums[row] - mean * weights[row]) * sum_scale)
        work.starts[i], work.packed[i] = rows[i] * BLOCK, (centred << 32) + weight
        if i < SMALL_NODE:
            work.sums[i], work.weights[i] = centred, weight
    return True


@inner_kernel
def grow(
    codes: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    routed: np.ndarray,
    predictions: np.ndarray,
    shape: TreeLimits,
    work: Workspace,
) -> None:
    """Fit `rows`, whose weighted targets are `sums`, and add to the predictions of `routed` rows.

    `codes` is flat. Both lists of rows get reordered. No tree is stored, and a branch that no
    routed row reaches is not grown.
    """
    pending, waiting = work.pending, 1
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, len(rows), 0
    pending[0, 3], pending[0, 4] = len(routed), 0
    while waiting:
        waiting -= 1
        start, end, routed_start, routed_end, depth = pending[waiting]
        while routed_start < routed_end:
            node, total_sum, total_weight = rows[start:end], 0.0, 0.0
            for row in node:
                total_sum += sums[np.uint64(row)]
                total_weight += weights[np.uint64(row)]
            offset, threshold = 0, -1
            scale, count = FULL_SCALE / total_weight, end - start
            if (
                total_weight > shape.largest_unsplit
                and total_weight >= 2 * shape.least_leaf
                and _describe(node, sums, weights, total_sum / total_weight, scale, work)
            ):
                total = np.float32(FULL_SCALE)
                # The slack and the floor absorb the rounding of the weights.
                least = np.float32(max(0.999 * shape.least_leaf * scale, count + 1e-5 * total))
                offset = work.ancestors[depth] = best_column(
                    codes, count, depth, least, shape, work
                )
                column = Block(codes, work.starts[:count], offset, offset, 1)
                threshold, _ = best_threshold(
                    column, work.packed, total, np.float32(0), least, work.histogram, work.occupied
                )
            reaching = routed[routed_start:routed_end]
            if threshold < 0:
                for row in reaching:
                    predictions[row] += total_sum / total_weight
                break
            middle = start + _partition(codes, offset, threshold, node, work.starts)
            routed_middle = routed_start + _partition(
                codes, offset, threshold, reaching, work.starts
            )
            depth += 1
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = (
                middle,
                end,
                routed_middle,
            )
            pending[waiting, 3], pending[waiting, 4] = routed_end, depth
            waiting, end, routed_end = waiting + 1, middle, routed_middle
