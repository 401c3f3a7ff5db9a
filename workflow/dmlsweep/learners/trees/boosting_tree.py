"""One tree of a boosted model: of a fixed depth, on at most 64 columns.

The tree is fitted to the rows' negative gradients g and Hessians h. With G and H their totals over
a node, and L and R its children, a split maximises

    G_L² / H_L + G_R² / H_R − G² / H.

That is the criterion of `split_search.py`, for targets g / h with weights h. A leaf's value is
G / (H + λ). Unlike in xgboost, the ridge penalty λ plays no part in choosing the splits.

Every node searches the same columns, so only the smaller child's histogram is filled. The larger
child's is its parent's minus the smaller one's. Nodes are numbered from 1, with the children of k
at 2k and 2k + 1. A node that is not split sends all its rows to the left.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import simd
from dmlsweep.learners.trees.binning import BLOCK_WIDTH, LEVELS
from dmlsweep.learners.trees.split_search import (
    FULL_SCALE,
    HISTOGRAM_SIZE,
    LEAF_WEIGHT_SLACK,
    MIN_SIDE_SHARE,
    OCCUPIED_WORDS,
    NodeColumns,
    best_threshold,
    fill_histogram,
    gains_from_histogram,
    unpack,
)

# Codes are fetched from memory this many rows before they are added to a histogram.
_PREFETCH_ROWS = 32
# This keeps a divisor from being zero.
_TINY = 1e-30


class BoostingTree(NamedTuple):
    """A tree with its working memory, which each round of boosting overwrites.

    In the shapes, n is the number of training rows, and m counts the predicted rows too.
    """

    # The codes are held twice: a flattened (m, stride) for the histograms, and a flattened
    # (width, m) for passes over one column, which would otherwise read all of them from memory.
    codes_by_row: np.ndarray
    stride: int
    codes_by_column: np.ndarray
    # The number of columns.
    width: int
    depth: int

    # (leaves,), by inner node: where its column starts in `codes_by_column`, and the highest code
    # that goes left.
    column_offsets: np.ndarray
    thresholds: np.ndarray
    # (2 × leaves,), by node: G and H, packed as `split_search` describes.
    totals: np.ndarray
    # (leaves, 2), by inner node: its start and end in `rows`.
    ranges: np.ndarray
    # (leaves, HISTOGRAM_SIZE), by inner node.
    node_histograms: np.ndarray

    # (n,): the training rows, ordered so that each node is a range, and their packed g and h.
    rows: np.ndarray
    packed: np.ndarray
    # (2, n): room to partition those two.
    spare: np.ndarray
    # The split search's working memory, and the gain that it finds for each column.
    histogram: np.ndarray
    occupied: np.ndarray
    gains: np.ndarray


def empty_tree(codes: np.ndarray, n: int, width: int, depth: int) -> BoostingTree:
    """Allocate a tree for the first n rows and `width` columns of `codes`, which are (1, m, 64)."""
    (block,) = codes
    leaves = 2**depth
    # The histogram is filled eight columns at a time.
    stride = ceil(width / 8) * 8
    return BoostingTree(
        codes_by_row=block[:, :stride].ravel(),
        stride=stride,
        codes_by_column=block[:, :width].T.ravel(),
        width=width,
        depth=depth,
        column_offsets=np.zeros(leaves, np.uint64),
        thresholds=np.zeros(leaves, np.uint8),
        totals=np.zeros(2 * leaves, np.int64),
        ranges=np.zeros((leaves, 2), np.int64),
        node_histograms=simd.aligned_zeros(leaves * HISTOGRAM_SIZE, np.int64).reshape(leaves, -1),
        rows=np.empty(n, np.uint32),
        packed=np.empty(n, np.int64),
        spare=np.empty((2, n), np.int64),
        histogram=simd.aligned_zeros(HISTOGRAM_SIZE, np.int64),
        occupied=np.zeros(OCCUPIED_WORDS, np.uint64),
        gains=simd.aligned_zeros(BLOCK_WIDTH, np.float32),
    )


@inner_kernel
def _partition(tree: BoostingTree, node: int) -> int:
    """Move the node's rows that go left to its front, in order, and return where they end."""
    rows = tree.rows
    packed = tree.packed
    spare = tree.spare
    offset = tree.column_offsets[node]
    threshold = tree.thresholds[node]
    left = np.uint64(tree.ranges[node, 0])
    right = np.uint64(0)
    for i in range(left, np.uint64(tree.ranges[node, 1])):
        row = rows[i]
        packed_row = packed[i]
        goes_left = np.uint64(tree.codes_by_column[offset + np.uint64(row)] <= threshold)
        # Writing to both sides and advancing only one avoids a branch that cannot be predicted.
        rows[left] = row
        spare[0, right] = row
        packed[left] = packed_row
        spare[1, right] = packed_row
        left = left + goes_left
        right = right + np.uint64(1) - goes_left
    for i in range(right):
        rows[left + np.uint64(i)] = spare[0, i]
        packed[left + np.uint64(i)] = spare[1, i]
    return np.int64(left)  # type: ignore[return-value]


@inner_kernel
def _fill_node_histogram(tree: BoostingTree, node: int, histogram_size: int) -> None:
    start, end = tree.ranges[node]
    histogram = tree.node_histograms[node]
    for index in range(histogram_size):
        histogram[index] = 0
    rows = tree.rows[start:end]
    row_starts = tree.spare[0][: len(rows)]
    for i in range(len(rows)):
        row_starts[i] = rows[i] * tree.stride
    prefetch_offset = _PREFETCH_ROWS * tree.stride
    columns = NodeColumns(tree.codes_by_row, row_starts, 0, prefetch_offset, tree.width)
    fill_histogram(columns, tree.packed[start:end], histogram)


@inner_kernel
def _choose_split(
    tree: BoostingTree, node: int, min_leaf_weight: float, histogram_size: int
) -> int:
    """Set the node's column and threshold, and return its left child's packed total."""
    # Unless a split is found, every code goes left.
    tree.thresholds[node] = LEVELS - 1
    node_sum, node_weight = unpack(tree.totals[node])
    min_weight = np.float32(
        max(LEAF_WEIGHT_SLACK * min_leaf_weight, 1 + MIN_SIDE_SHARE * node_weight)
    )
    if node_weight < 2 * min_weight:
        return tree.totals[node]
    total_weight = np.float32(node_weight)
    mean = np.float32(node_sum / node_weight)

    # The search clears the histogram that it reads, and the children still need the node's.
    for index in range(histogram_size):
        tree.histogram[index] = tree.node_histograms[node, index]
    gains_from_histogram(tree.histogram, tree.width, total_weight, mean, min_weight, tree.gains)
    best = 0
    for candidate in range(tree.width):
        if tree.gains[candidate] > tree.gains[best]:
            best = candidate

    start, end = tree.ranges[node]
    all_rows = len(tree.codes_by_row) // tree.stride
    offset = best * all_rows
    column = NodeColumns(tree.codes_by_column, tree.rows[start:end], offset, offset, 1)
    packed = tree.packed[start:end]
    threshold, packed_left = best_threshold(
        column, packed, total_weight, mean, min_weight, tree.histogram, tree.occupied
    )
    if threshold < 0:
        return tree.totals[node]
    tree.column_offsets[node] = offset
    tree.thresholds[node] = threshold
    return packed_left


@inner_kernel
def _prepare_children(tree: BoostingTree, node: int, histogram_size: int) -> None:
    """Give both children of a node their rows and their histograms."""
    left = 2 * node
    right = 2 * node + 1
    start, end = tree.ranges[node]
    middle = _partition(tree, node)
    tree.ranges[left, 0] = start
    tree.ranges[left, 1] = middle
    tree.ranges[right, 0] = middle
    tree.ranges[right, 1] = end
    if middle - start < end - middle:
        smaller = left
        larger = right
    else:
        smaller = right
        larger = left
    _fill_node_histogram(tree, smaller, histogram_size)
    parent_histogram = tree.node_histograms[node]
    smaller_histogram = tree.node_histograms[smaller]
    larger_histogram = tree.node_histograms[larger]
    for index in range(histogram_size):
        larger_histogram[index] = parent_histogram[index] - smaller_histogram[index]


@inner_kernel
def fit_tree(
    gradients: np.ndarray,
    hessians: np.ndarray,
    min_leaf_hessian: float,
    ridge: float,
    tree: BoostingTree,
    leaf_values: np.ndarray,
) -> None:
    """Fit `tree` to g and h, both (n,), and write G / (H + λ) into `leaf_values` (leaves,)."""
    n = len(gradients)
    absolute_gradient = _TINY
    total_hessian = 0.0
    for row in range(n):
        absolute_gradient += abs(gradients[row])
        total_hessian += hessians[row]
    sum_scale = FULL_SCALE / absolute_gradient
    weight_scale = FULL_SCALE / total_hessian
    packed_total = 0
    for row in range(n):
        row_sum = int(gradients[row] * sum_scale)
        row_weight = int(hessians[row] * weight_scale + 0.5)
        packed_row = (row_sum << 32) + row_weight
        tree.rows[row] = row
        tree.packed[row] = packed_row
        packed_total += packed_row

    # Only the part of a histogram that the columns use is touched, in whole vectors of columns.
    vectors = (tree.width + simd.WIDTH - 1) // simd.WIDTH
    histogram_size = vectors * simd.WIDTH * HISTOGRAM_SIZE // BLOCK_WIDTH
    tree.totals[1] = packed_total
    tree.ranges[1, 0] = 0
    tree.ranges[1, 1] = n
    _fill_node_histogram(tree, 1, histogram_size)
    leaves = len(leaf_values)
    for node in range(1, leaves):
        left = 2 * node
        right = 2 * node + 1
        packed_left = _choose_split(tree, node, min_leaf_hessian * weight_scale, histogram_size)
        tree.totals[left] = packed_left
        tree.totals[right] = tree.totals[node] - packed_left
        # A leaf needs only its totals.
        if left < leaves:
            _prepare_children(tree, node, histogram_size)

    for leaf in range(leaves):
        leaf_sum, leaf_weight = unpack(tree.totals[leaves + leaf])
        leaf_values[leaf] = leaf_sum / sum_scale / max(leaf_weight / weight_scale + ridge, _TINY)


@inner_kernel
def add_predictions(
    tree: BoostingTree, leaf_values: np.ndarray, learning_rate: float, scores: np.ndarray
) -> None:
    """Add the learning rate times each row's leaf value to `scores` (m,)."""
    codes = tree.codes_by_column
    offsets = tree.column_offsets
    thresholds = tree.thresholds
    for row in range(len(scores)):
        node = np.uint64(1)
        for _ in range(tree.depth):
            goes_right = np.uint64(codes[offsets[node] + np.uint64(row)] > thresholds[node])
            node = np.uint64(2) * node + goes_right
        scores[row] += learning_rate * leaf_values[node - np.uint64(len(leaf_values))]
