"""Grow one regression tree and add its predictions. Forests and boosting are both made of this."""

from typing import NamedTuple

import numpy as np

from dmlsweep.learners import lanes
from dmlsweep.learners.binning import BLOCK, LEVELS, aligned_zeros
from dmlsweep.learners.compiled import inner_kernel
from dmlsweep.learners.split_search import (
    HISTOGRAM_SIZE,
    SMALL_NODE,
    Block,
    best_threshold,
    gains_by_comparison,
    gains_by_histogram,
)

# From this many columns on, and a block's worth per split, a node draws whole blocks.
_FEWEST_COLUMNS_FOR_BLOCKS = 512
# A node's weights and its absolute sums are each scaled to about this total, to fit 32 bits.
_FULL_SCALE = 2.0**30


class Shape(NamedTuple):
    columns: int
    columns_per_split: int
    depth: int
    # A node of this weight or less is not split, and no split leaves less than `least_leaf`.
    largest_unsplit: float
    least_leaf: float
    # A leaf predicts rate · sum / (weight + ridge).
    rate: float = 1.0
    ridge: float = 0.0


class Workspace(NamedTuple):
    random_state: np.ndarray
    # Where each column, or each block, starts in the codes. Shuffled as nodes draw from it.
    offsets: np.ndarray
    pending: np.ndarray
    starts: np.ndarray
    packed: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    tile: np.ndarray
    tile_starts: np.ndarray
    histogram: np.ndarray
    occupied: np.ndarray
    scratch: np.ndarray
    gains: np.ndarray


def workspace(codes: np.ndarray, shape: Shape, seed: int) -> Workspace:
    rows, drawn = codes.shape[1], shape.columns_per_split
    by_block = drawn == shape.columns or (
        shape.columns >= _FEWEST_COLUMNS_FOR_BLOCKS and drawn >= BLOCK
    )
    columns = np.arange(0, shape.columns, BLOCK if by_block else 1)
    return Workspace(
        random_state=np.array([seed], np.uint64),
        offsets=columns // BLOCK * rows * BLOCK + columns % BLOCK,
        pending=np.empty((rows + 2, 5), np.int64),
        starts=np.empty(rows, np.int64),
        packed=np.empty(rows, np.int64),
        sums=np.empty(SMALL_NODE, np.float32),
        weights=np.empty(SMALL_NODE, np.float32),
        tile=np.zeros(0 if by_block else rows * BLOCK, np.uint8),
        tile_starts=np.arange(rows) * BLOCK,
        histogram=aligned_zeros(HISTOGRAM_SIZE, np.int64),
        occupied=np.zeros(LEVELS // 64, np.uint64),
        scratch=aligned_zeros(SMALL_NODE * lanes.WIDTH, np.float32),
        gains=aligned_zeros(BLOCK, np.float32),
    )


@inner_kernel
def draw_below(state: np.ndarray, bound: int) -> np.int64:
    """A uniform whole number from the SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@inner_kernel
def _draw_offset(offsets: np.ndarray, position: int, state: np.ndarray) -> int:
    other = position + draw_below(state, len(offsets) - position)
    offsets[position], offsets[other] = offsets[other], offsets[position]
    return offsets[position]


@inner_kernel
def _gather(codes: np.ndarray, offset: int, count: int, lane: int, work: Workspace) -> None:
    """Copy a column's codes to the tile, stretched if they span few of the histogram's bins."""
    low, high = LEVELS, 0
    for i in range(count):
        code = codes[np.uint64(offset + work.starts[i])]
        work.tile[np.uint64(i * BLOCK + lane)] = code
        low, high = min(low, code), max(high, code)
    if count > SMALL_NODE and 0 < high - low < LEVELS // 4:
        stretch = (LEVELS - 1) // (high - low)
        for i in range(count):
            work.tile[i * BLOCK + lane] = (work.tile[i * BLOCK + lane] - low) * stretch


@inner_kernel
def _best_column(
    codes: np.ndarray,
    count: int,
    total: np.float32,
    least: np.float32,
    shape: Shape,
    work: Workspace,
) -> int:
    """Draw the node's columns, 64 at a time, and return the offset of the best."""
    by_block = len(work.tile) == 0
    best_gain, best_offset = np.float32(-1), 0
    position, wanted, gains = 0, shape.columns_per_split, work.gains
    ahead = 0
    if by_block:
        # The last block counts as full, so that every column has the same chance.
        wanted = round(wanted * len(work.offsets) * BLOCK / shape.columns)
        ahead = _draw_offset(work.offsets, 0, work.random_state)
    while wanted:
        offset = ahead
        if by_block:
            width = min(BLOCK, shape.columns - offset // len(work.starts))
            source, starts = codes, work.starts
            if wanted > BLOCK:
                ahead = _draw_offset(work.offsets, position + 1, work.random_state)
        else:
            width = min(BLOCK, wanted)
            source, starts = work.tile, work.tile_starts
            for lane in range(width):
                column = _draw_offset(work.offsets, position + lane, work.random_state)
                _gather(codes, column, count, lane, work)
        block = Block(source, starts[:count], offset, ahead, width)
        if count <= SMALL_NODE:
            gains_by_comparison(block, work.sums, work.weights, total, least, work.scratch, gains)
        else:
            gains_by_histogram(block, work.packed, total, least, work.histogram, gains)
        used, top = min(BLOCK, wanted), np.float32(0)
        for lane in range(width):
            top = max(top, gains[lane])
        if top > best_gain:
            # A random first lane shares out ties, and the places in a partly used block.
            cycle = BLOCK if by_block and used < BLOCK else width
            lane = draw_below(work.random_state, cycle)
            for _ in range(min(used, cycle)):
                if lane < width and gains[lane] > best_gain:
                    best_gain = gains[lane]
                    best_offset = offset + lane if by_block else work.offsets[position + lane]
                lane = lane + 1 if lane + 1 < cycle else 0
        position, wanted = position + (1 if by_block else width), wanted - used
    return best_offset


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
    sum_scale = _FULL_SCALE / spread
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
    shape: Shape,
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
            scale, count = _FULL_SCALE / total_weight, end - start
            if (
                depth < shape.depth
                and total_weight > shape.largest_unsplit
                and total_weight >= 2 * shape.least_leaf
                and _describe(node, sums, weights, total_sum / total_weight, scale, work)
            ):
                total = np.float32(_FULL_SCALE)
                # The slack and the floor absorb the rounding of the weights.
                least = np.float32(max(0.999 * shape.least_leaf * scale, count + 1e-5 * total))
                offset = _best_column(codes, count, total, least, shape, work)
                column = Block(codes, work.starts[:count], offset, offset, 1)
                threshold = best_threshold(
                    column, work.packed, total, least, work.histogram, work.occupied
                )
            reaching = routed[routed_start:routed_end]
            if threshold < 0:
                for row in reaching:
                    predictions[row] += shape.rate * total_sum / (total_weight + shape.ridge)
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
