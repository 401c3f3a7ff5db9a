"""One shallow tree on all columns of a block, for boosting.

Every node searches the same columns, so the larger child's histogram is its parent's less the
smaller one's. Nodes are numbered from 1, with the children of k at 2k and 2k + 1.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees.binning import BLOCK, LEVELS, aligned_zeros
from dmlsweep.learners.trees.split_search import (
    FULL_SCALE,
    HISTOGRAM_SIZE,
    Block,
    best_threshold,
    fill_histogram,
    take_gains,
    unpacked,
)

# Rows are fetched from memory this far before they are counted.
_ROWS_AHEAD = 32


class ShallowTree(NamedTuple):
    # The codes twice, flat: a pass over one column would otherwise read all of them from memory.
    by_row: np.ndarray
    stride: int
    by_column: np.ndarray
    width: int
    depth: int
    # By node: where its column starts, and more. One that is not split sends its rows to the left.
    columns: np.ndarray
    thresholds: np.ndarray
    totals: np.ndarray
    ranges: np.ndarray
    histograms: np.ndarray
    # The rows, in the order of the nodes, and room to partition them.
    rows: np.ndarray
    packed: np.ndarray
    spare: np.ndarray
    histogram: np.ndarray
    occupied: np.ndarray
    gains: np.ndarray


def empty_tree(codes: np.ndarray, rows: int, width: int, depth: int) -> ShallowTree:
    """To be fitted to the first `rows` of the codes."""
    (block,), leaves = codes, 2**depth
    # The histogram is filled eight columns at a time.
    stride = -(-width // 8) * 8
    return ShallowTree(
        block[:, :stride].ravel(),
        stride,
        block[:, :width].T.ravel(),
        width,
        depth,
        columns=np.zeros(leaves, np.uint64),
        thresholds=np.zeros(leaves, np.uint8),
        totals=np.zeros(2 * leaves, np.int64),
        ranges=np.zeros((leaves, 2), np.int64),
        histograms=aligned_zeros(leaves * HISTOGRAM_SIZE, np.int64).reshape(leaves, -1),
        rows=np.empty(rows, np.uint32),
        packed=np.empty(rows, np.int64),
        spare=np.empty((2, rows), np.int64),
        histogram=aligned_zeros(HISTOGRAM_SIZE, np.int64),
        occupied=np.zeros(LEVELS // 64, np.uint64),
        gains=aligned_zeros(BLOCK, np.float32),
    )


@inner_kernel
def _partition(tree: ShallowTree, node: int) -> int:
    """Move the node's rows that go left to its front, in order, and return where they end."""
    rows, packed, spare = tree.rows, tree.packed, tree.spare
    column, threshold = tree.columns[node], tree.thresholds[node]
    left, right = np.uint64(tree.ranges[node, 0]), np.uint64(0)
    for i in range(left, np.uint64(tree.ranges[node, 1])):
        row, value = rows[i], packed[i]
        goes_left = np.uint64(tree.by_column[column + np.uint64(row)] <= threshold)
        rows[left] = spare[0, right] = row
        packed[left] = spare[1, right] = value
        left, right = left + goes_left, right + np.uint64(1) - goes_left
    for i in range(right):
        rows[left + np.uint64(i)], packed[left + np.uint64(i)] = spare[0, i], spare[1, i]
    return np.int64(left)  # type: ignore[return-value]


@inner_kernel
def _count(tree: ShallowTree, node: int, size: int) -> None:
    start, end = tree.ranges[node]
    histogram, rows, starts = tree.histograms[node], tree.rows[start:end], tree.spare[0]
    for slot in range(size):
        histogram[slot] = 0
    for i in range(len(rows)):
        starts[i] = rows[i] * tree.stride
    block = Block(tree.by_row, starts[: len(rows)], 0, _ROWS_AHEAD * tree.stride, tree.width)
    fill_histogram(block, tree.packed[start:end], histogram)


@inner_kernel
def _split(tree: ShallowTree, node: int, least_leaf: float, size: int) -> int:
    """Choose the node's column and threshold, and return its left child's total."""
    tree.thresholds[node] = LEVELS - 1
    total_sum, total_weight = unpacked(tree.totals[node])
    # The slack and the floor absorb the rounding of the weights.
    least = np.float32(max(0.999 * least_leaf, 1 + 1e-5 * total_weight))
    if total_weight < 2 * least:
        return tree.totals[node]
    total, mean = np.float32(total_weight), np.float32(total_sum / total_weight)
    for slot in range(size):
        tree.histogram[slot] = tree.histograms[node, slot]
    take_gains(tree.histogram, tree.width, total, mean, least, tree.gains)
    best = 0
    for lane in range(tree.width):
        best = lane if tree.gains[lane] > tree.gains[best] else best
    start, end = tree.ranges[node]
    column = best * (len(tree.by_row) // tree.stride)
    block = Block(tree.by_column, tree.rows[start:end], column, column, 1)
    packed = tree.packed[start:end]
    threshold, left = best_threshold(
        block, packed, total, mean, least, tree.histogram, tree.occupied
    )
    if threshold < 0:
        return tree.totals[node]
    tree.columns[node], tree.thresholds[node] = column, threshold
    return left


@inner_kernel
def fit_tree(
    sums: np.ndarray,
    weights: np.ndarray,
    least_leaf: float,
    ridge: float,
    tree: ShallowTree,
    values: np.ndarray,
) -> None:
    """Fill in the leaves' `values`, each its sum / (weight + ridge)."""
    spread, total_weight, total = 1e-30, 0.0, 0
    for row in range(len(sums)):
        spread, total_weight = spread + abs(sums[row]), total_weight + weights[row]
    per_sum, per_weight = FULL_SCALE / spread, FULL_SCALE / total_weight
    for row in range(len(sums)):
        value = (int(sums[row] * per_sum) << 32) + int(weights[row] * per_weight + 0.5)
        tree.rows[row], tree.packed[row], total = row, value, total + value
    tree.totals[1], tree.ranges[1, 0], tree.ranges[1, 1] = total, 0, len(sums)
    # The part of a histogram that the columns use, which are scanned sixteen at a time.
    size, leaves = -(-tree.width // 16) * 16 * HISTOGRAM_SIZE // BLOCK, len(values)
    _count(tree, 1, size)
    for node in range(1, leaves):
        left, right = 2 * node, 2 * node + 1
        tree.totals[left] = _split(tree, node, least_leaf * per_weight, size)
        tree.totals[right] = tree.totals[node] - tree.totals[left]
        if left < leaves:
            (start, end), middle = tree.ranges[node], _partition(tree, node)
            tree.ranges[left, 0], tree.ranges[left, 1] = start, middle
            tree.ranges[right, 0], tree.ranges[right, 1] = middle, end
            smaller = left if middle - start < end - middle else right
            _count(tree, smaller, size)
            parent, known = tree.histograms[node], tree.histograms[smaller]
            larger = tree.histograms[left + right - smaller]
            for slot in range(size):
                larger[slot] = parent[slot] - known[slot]
    for leaf in range(leaves):
        leaf_sum, leaf_weight = unpacked(tree.totals[leaves + leaf])
        values[leaf] = leaf_sum / per_sum / max(leaf_weight / per_weight + ridge, 1e-30)


@inner_kernel
def add_predictions(tree: ShallowTree, values: np.ndarray, rate: float, margin: np.ndarray) -> None:
    codes, columns, thresholds = tree.by_column, tree.columns, tree.thresholds
    for row in range(len(margin)):
        node = np.uint64(1)
        for _ in range(tree.depth):
            node += node + np.uint64(codes[columns[node] + np.uint64(row)] > thresholds[node])
        margin[row] += rate * values[node - np.uint64(len(values))]
