"""Draw a node's columns, and find the one with the best split."""

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import lanes
from dmlsweep.learners.trees.binning import BLOCK, LEVELS
from dmlsweep.learners.trees.shortlist import begin, consider
from dmlsweep.learners.trees.split_search import (
    FULL_SCALE,
    SMALL_NODE,
    Block,
    fill_histogram,
    gains_by_comparison,
    highest_gain,
    take_gains,
)
from dmlsweep.learners.trees.workspace import TreeLimits, Workspace

# Among so few rows, one of the first blocks drawn nearly always has a split that none can beat.
_TINY_NODE = 8
_GATHERED_AT_ONCE = 4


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
def _list_shortlist(codes: np.ndarray, count: int, depth: int, drawn: int, work: Workspace) -> int:
    """Draw so many blocks, list their best columns, and count those."""
    offsets, best, state = work.offsets, work.shortlist, work.random_state
    for position in range(drawn):
        _draw_offset(offsets, position, state)
    begin(best, work.packed[:count], FULL_SCALE)
    for position in range(drawn):
        ahead = offsets[min(position + 1, drawn - 1)]
        block = Block(codes, work.starts[:count], offsets[position], ahead, BLOCK)
        consider(best, block, position)
    listed = 0
    for place in range(len(best.scores)):
        if best.scores[place] > 0:
            lane = int(best.places[place]) + place % lanes.WIDTH
            work.listed[listed], listed = offsets[int(best.blocks[place])] + lane, listed + 1
    # A column that has been split on may lie wholly between two of the shortlist's thresholds.
    for ancestor in work.ancestors[:depth]:
        is_wanted = False
        for offset in offsets[:drawn]:
            is_wanted |= offset == ancestor - ancestor % BLOCK
        for column in work.listed[:listed]:
            is_wanted &= column != ancestor
        if is_wanted and listed < len(work.listed):
            work.listed[listed], listed = ancestor, listed + 1
    return listed


@inner_kernel
def _gather(codes: np.ndarray, count: int, width: int, work: Workspace) -> None:
    """Copy the listed columns to the tile, stretched if they span few of the histogram's bins."""
    tile, listed, stride = work.tile, work.listed, len(work.listed)
    for i in range(count):
        start = work.starts[i]
        for first in range(0, width, _GATHERED_AT_ONCE):
            for lane in range(_GATHERED_AT_ONCE):
                code = codes[np.uint64(listed[np.uint64(first + lane)] + start)]
                tile[np.uint64(i * stride + first + lane)] = code
    for first in range(0, width if count > SMALL_NODE else 0, lanes.WIDTH):
        low = high = lanes.load_bytes(tile, first)
        for i in range(count):
            values = lanes.load_bytes(tile, i * stride + first)
            low, high = lanes.lower(low, values), lanes.higher(high, values)
        lanes.store(work.scratch, 0, low)
        lanes.store(work.scratch, lanes.WIDTH, high - low)
        for lane in range(min(lanes.WIDTH, width - first)):
            lowest, span = int(work.scratch[lane]), int(work.scratch[lanes.WIDTH + lane])
            if 0 < span < LEVELS // 4:
                stretch = (LEVELS - 1) // span
                for i in range(count):
                    slot = np.uint64(i * stride + first + lane)
                    tile[slot] = (tile[slot] - lowest) * stretch


@inner_kernel
def best_column(
    codes: np.ndarray, count: int, depth: int, least: np.float32, shape: TreeLimits, work: Workspace
) -> int:
    """Search the node's columns, 64 at a time, and return the offset of the best."""
    total, gains, state = np.float32(FULL_SCALE), work.gains, work.random_state
    best_gain, best_offset, enough = np.float32(-1), 0, np.inf
    position = ahead = 0
    # The last unit counts as full, so that every column has the same chance.
    wanted = round(shape.columns_per_split * len(work.offsets) * work.unit / shape.columns)
    shortlisted = len(work.shortlist.scores) > 0 and count > _TINY_NODE
    by_block = work.unit == BLOCK and not shortlisted
    if shortlisted or 1 < work.unit < BLOCK:
        # Whole units only, in the right number on average.
        wanted = (wanted + draw_below(state, work.unit)) // work.unit * work.unit
    if shortlisted:
        wanted = _list_shortlist(codes, count, depth, wanted // BLOCK, work)
        best_offset = work.offsets[0]
    elif by_block:
        ahead = _draw_offset(work.offsets, 0, state)
        if len(work.shortlist.scores):
            enough = 0.9999 * highest_gain(work.sums, work.weights, count, total)
    while wanted and best_gain < enough:
        offset = ahead
        if by_block:
            width = min(BLOCK, shape.columns - offset // len(work.starts))
            source, starts = codes, work.starts
            if wanted > BLOCK:
                ahead = _draw_offset(work.offsets, position + 1, state)
        else:
            width = min(BLOCK, wanted)
            source, starts = work.tile, work.tile_starts
            for first in range(0, 0 if shortlisted else width, work.unit):
                column, position = _draw_offset(work.offsets, position, state), position + 1
                for lane in range(work.unit):
                    work.listed[first + lane] = column + lane
            _gather(codes, count, width, work)
        block = Block(source, starts[:count], offset, ahead, width)
        if count <= SMALL_NODE:
            gains_by_comparison(block, work.sums, work.weights, total, least, work.scratch, gains)
        else:
            fill_histogram(block, work.packed, work.histogram)
            take_gains(work.histogram, width, total, np.float32(0), least, gains)
        used, top = min(BLOCK, wanted), np.float32(0)
        for lane in range(width):
            top = max(top, gains[lane])
        if top > best_gain:
            # A random first lane shares out ties, and the places in a partly used block.
            cycle = BLOCK if by_block and used < BLOCK else width
            lane = draw_below(state, cycle)
            for _ in range(min(used, cycle)):
                if lane < width and gains[lane] > best_gain:
                    best_gain = gains[lane]
                    best_offset = offset + lane if by_block else work.listed[lane]
                lane = lane + 1 if lane + 1 < cycle else 0
        position, wanted = position + by_block, wanted - used
    return best_offset
