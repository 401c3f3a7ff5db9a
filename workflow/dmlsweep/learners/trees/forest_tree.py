"""Grow one tree of a forest by recursive partitioning, and predict with it at the same time.

The rows to be predicted, called query rows, go down the tree as it grows. So no tree is stored, and
a branch that no query row reaches is never grown. A node becomes a leaf if it is too small, if its
targets are all the same, or if its drawn columns allow no split.
"""

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees.binning import BLOCK_WIDTH
from dmlsweep.learners.trees.column_search import best_column
from dmlsweep.learners.trees.split_search import (
    FULL_SCALE,
    LEAF_WEIGHT_SLACK,
    MIN_SIDE_SHARE,
    SMALL_NODE,
    NodeColumns,
    best_threshold,
)
from dmlsweep.learners.trees.workspace import TreeSettings, Workspace

# Targets whose deviations from their mean are below this share of their size differ by rounding.
_ROUNDING = 1e-12


@inner_kernel
def _partition(
    codes: np.ndarray, offset: int, threshold: int, rows: np.ndarray, spare: np.ndarray
) -> np.int64:
    """Move the rows whose code is at most `threshold` to the front, in order, and count them."""
    left = np.uint64(0)
    right = np.uint64(0)
    for row in rows:
        goes_left = np.uint64(codes[np.uint64(offset + row * BLOCK_WIDTH)] <= threshold)
        # Writing to both sides and advancing only one avoids a branch that cannot be predicted.
        rows[left] = row
        spare[right] = row
        left = left + goes_left
        right = right + np.uint64(1) - goes_left
    for i in range(right):
        rows[left + np.uint64(i)] = spare[i]
    return np.int64(left)


@inner_kernel
def _pack_node(
    rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    mean: float,
    weight_scale: float,
    work: Workspace,
) -> bool:
    """Write each row's wᵢ(yᵢ − ȳ) and wᵢ into the workspace, as integers for the split search.

    Return False, and write nothing, if the node's targets are all the same.
    """
    absolute_deviation = 0.0
    magnitude = 0.0
    for row in rows:
        absolute_deviation += abs(sums[np.uint64(row)] - mean * weights[np.uint64(row)])
        magnitude += abs(sums[np.uint64(row)])
    if absolute_deviation <= _ROUNDING * magnitude:
        return False
    sum_scale = FULL_SCALE / absolute_deviation
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        weight = np.int64(weights[row] * weight_scale)
        centred = np.int64((sums[row] - mean * weights[row]) * sum_scale)
        work.row_starts[i] = rows[i] * BLOCK_WIDTH
        work.packed[i] = (centred << 32) + weight
        if i < SMALL_NODE:
            work.small_sums[i] = centred
            work.small_weights[i] = weight
    return True


@inner_kernel
def _best_split(
    codes: np.ndarray,
    row_count: int,
    depth: int,
    weight_scale: float,
    settings: TreeSettings,
    work: Workspace,
) -> tuple[int, int]:
    """Return the packed node's best column, as an offset, and its threshold, or −1 for no split."""
    total_weight = np.float32(FULL_SCALE)
    # Each row's weight was rounded down, so an empty side can seem to weigh up to `row_count`.
    min_weight = np.float32(
        max(
            LEAF_WEIGHT_SLACK * settings.min_leaf_weight * weight_scale,
            row_count + MIN_SIDE_SHARE * FULL_SCALE,
        )
    )
    offset = best_column(codes, row_count, depth, min_weight, settings, work)
    column = NodeColumns(codes, work.row_starts[:row_count], offset, offset, 1)
    threshold, _ = best_threshold(
        column, work.packed, total_weight, np.float32(0), min_weight, work.histogram, work.occupied
    )
    return offset, threshold


@inner_kernel
def _push(
    stack: np.ndarray, top: int, start: int, end: int, query_start: int, query_end: int, depth: int
) -> None:
    stack[top, 0] = start
    stack[top, 1] = end
    stack[top, 2] = query_start
    stack[top, 3] = query_end
    stack[top, 4] = depth


@inner_kernel
def grow_and_predict(
    codes: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    query_rows: np.ndarray,
    predictions: np.ndarray,
    settings: TreeSettings,
    work: Workspace,
) -> None:
    """Grow a tree on `rows`, and add its leaves' means to `predictions` at the `query_rows`.

    `codes` are flattened. `sums` holds wᵢyᵢ and `weights` holds wᵢ; like `predictions`, they are
    indexed by row number. Both lists of rows are reordered in place, so that a node is a range of
    each: `rows[start:end]` and `query_rows[query_start:query_end]`.
    """
    _push(work.stack, 0, 0, len(rows), 0, len(query_rows), 0)
    waiting = 1
    while waiting > 0:
        waiting -= 1
        start, end, query_start, query_end, depth = work.stack[waiting]
        # Follow the left children down to a leaf, and leave the right ones on the stack.
        while query_start < query_end:
            node_rows = rows[start:end]
            node_sum = 0.0
            node_weight = 0.0
            for row in node_rows:
                node_sum += sums[np.uint64(row)]
                node_weight += weights[np.uint64(row)]
            mean = node_sum / node_weight
            weight_scale = FULL_SCALE / node_weight

            offset = 0
            threshold = -1
            if (
                node_weight > settings.max_unsplit_weight
                and node_weight >= 2 * settings.min_leaf_weight
                and _pack_node(node_rows, sums, weights, mean, weight_scale, work)
            ):
                offset, threshold = _best_split(
                    codes, end - start, depth, weight_scale, settings, work
                )
            node_queries = query_rows[query_start:query_end]
            if threshold < 0:
                for row in node_queries:
                    predictions[row] += mean
                break

            # The search is over, so its array of row starts is free to be overwritten.
            spare = work.row_starts
            middle = start + _partition(codes, offset, threshold, node_rows, spare)
            query_middle = query_start + _partition(codes, offset, threshold, node_queries, spare)
            work.ancestor_offsets[depth] = offset
            depth += 1
            _push(work.stack, waiting, middle, end, query_middle, query_end, depth)
            waiting += 1
            end = middle
            query_end = query_middle
