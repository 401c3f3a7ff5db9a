"""Draw a forest node's candidate columns, and pick the one whose best split gains most.

Columns are drawn without replacement, each with the same probability. The split search reads up to
64 adjacent columns at a time, and the candidates reach it in one of three ways:

- Single columns, or bundles of adjacent ones, are copied side by side into a tile.
- Whole blocks are searched where they lie in the codes.
- Many blocks are narrowed down to a shortlist, which is copied into the tile.

`workspace.py` decides which, and defines a column's offset.
"""

import numpy as np

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import simd
from dmlsweep.learners.trees.binning import BLOCK_WIDTH, LEVELS
from dmlsweep.learners.trees.shortlist import score_block, start_shortlist
from dmlsweep.learners.trees.split_search import (
    FULL_SCALE,
    SMALL_NODE,
    NodeColumns,
    fill_histogram,
    gain_upper_bound,
    gains_from_histogram,
    gains_in_small_node,
)
from dmlsweep.learners.trees.splitmix import random_below
from dmlsweep.learners.trees.workspace import TreeSettings, Workspace

# A node of up to this many rows needs no shortlist: one of the first blocks drawn nearly always has
# a split that none can beat, and the search stops there.
_TINY_NODE = 8
# A gain of this share of its upper bound has reached it, up to rounding.
_NEAR_BOUND = 0.9999
# Columns are copied this many at a time, as a loop of a fixed length is unrolled.
_COPIED_AT_ONCE = 4


@inner_kernel
def _draw_unit(unit_offsets: np.ndarray, drawn: int, random_state: np.ndarray) -> int:
    """Draw one more unit after the first `drawn`, by a step of the Fisher–Yates shuffle."""
    other = drawn + random_below(random_state, len(unit_offsets) - drawn)
    unit_offsets[drawn], unit_offsets[other] = unit_offsets[other], unit_offsets[drawn]
    return unit_offsets[drawn]


@inner_kernel
def _draw_shortlist(
    codes: np.ndarray, row_count: int, depth: int, block_count: int, work: Workspace
) -> int:
    """Draw blocks, write their most promising columns to `work.tile_offsets`, and count those."""
    block_offsets = work.unit_offsets
    shortlist = work.shortlist
    for block in range(block_count):
        _draw_unit(block_offsets, block, work.random_state)
    start_shortlist(shortlist, work.packed[:row_count])
    for block in range(block_count):
        next_offset = block_offsets[min(block + 1, block_count - 1)]
        columns = NodeColumns(
            codes, work.row_starts[:row_count], block_offsets[block], next_offset, BLOCK_WIDTH
        )
        score_block(shortlist, columns, block)

    listed = 0
    for slot in range(len(shortlist.gains)):
        if shortlist.gains[slot] > 0:
            column = int(shortlist.vector_starts[slot]) + slot % simd.WIDTH
            work.tile_offsets[listed] = block_offsets[int(shortlist.blocks[slot])] + column
            listed += 1

    # A column that an ancestor split on has a narrow range here, which may lie wholly between two
    # of the shortlist's thresholds. So it is listed whenever its block was drawn.
    for ancestor in work.ancestor_offsets[:depth]:
        is_drawn = False
        for offset in block_offsets[:block_count]:
            is_drawn |= offset == ancestor - ancestor % BLOCK_WIDTH
        is_listed = False
        for offset in work.tile_offsets[:listed]:
            is_listed |= offset == ancestor
        if is_drawn and not is_listed and listed < len(work.tile_offsets):
            work.tile_offsets[listed] = ancestor
            listed += 1
    return listed


@inner_kernel
def _copy_to_tile(codes: np.ndarray, row_count: int, width: int, work: Workspace) -> None:
    """Copy the first `width` columns of `work.tile_offsets`, at the node's rows, into the tile."""
    tile = work.tile
    offsets = work.tile_offsets
    stride = len(offsets)
    for i in range(row_count):
        row_start = work.row_starts[i]
        for first in range(0, width, _COPIED_AT_ONCE):
            for j in range(_COPIED_AT_ONCE):
                code = codes[np.uint64(offsets[np.uint64(first + j)] + row_start)]
                tile[np.uint64(i * stride + first + j)] = code


@inner_kernel
def _stretch_narrow_columns(row_count: int, width: int, work: Workspace) -> None:
    """Rescale to the full range each column of the tile that spans under a quarter of the codes.

    Such a column would fall into too few of the histogram's bins to show its best split.
    """
    tile = work.tile
    stride = len(work.tile_offsets)
    for first in range(0, width, simd.WIDTH):
        low = simd.load_bytes(tile, first)
        high = low
        for i in range(row_count):
            row_codes = simd.load_bytes(tile, i * stride + first)
            low = simd.minimum(low, row_codes)
            high = simd.maximum(high, row_codes)
        simd.store(work.scratch, 0, low)
        simd.store(work.scratch, simd.WIDTH, high - low)
        for lane in range(min(simd.WIDTH, width - first)):
            lowest = int(work.scratch[lane])
            span = int(work.scratch[simd.WIDTH + lane])
            if 0 < span < LEVELS // 4:
                stretch = (LEVELS - 1) // span
                for i in range(row_count):
                    index = np.uint64(i * stride + first + lane)
                    tile[index] = (tile[index] - lowest) * stretch


@inner_kernel
def _fill_gains(columns: NodeColumns, min_weight: np.float32, work: Workspace) -> np.float32:
    """Write each column's best gain into `work.gains`, and return the largest."""
    total = np.float32(FULL_SCALE)
    gains = work.gains
    if len(columns.row_starts) <= SMALL_NODE:
        gains_in_small_node(
            columns, work.small_sums, work.small_weights, total, min_weight, work.scratch, gains
        )
    else:
        fill_histogram(columns, work.packed, work.histogram)
        gains_from_histogram(work.histogram, columns.width, total, np.float32(0), min_weight, gains)
    largest = np.float32(0)
    for column in range(columns.width):
        largest = max(largest, gains[column])
    return largest


@inner_kernel
def best_column(
    codes: np.ndarray,
    row_count: int,
    depth: int,
    min_weight: np.float32,
    settings: TreeSettings,
    work: Workspace,
) -> int:
    """Return the offset of the best drawn column, for the node that is packed in `work`."""
    random_state = work.random_state
    unit_width = work.unit_width
    has_shortlist = len(work.shortlist.gains) > 0
    use_shortlist = has_shortlist and row_count > _TINY_NODE
    in_place = unit_width == BLOCK_WIDTH and not use_shortlist

    # The number of columns still to be searched. The last unit's padding is drawn like any column,
    # so that every real one is drawn with the same probability.
    remaining = round(
        settings.columns_per_split * len(work.unit_offsets) * unit_width / settings.columns
    )
    if use_shortlist or 1 < unit_width < BLOCK_WIDTH:
        # Round at random to whole units, so that the number is right on average.
        remaining = (remaining + random_below(random_state, unit_width)) // unit_width * unit_width

    best_gain = np.float32(-1)
    best_offset = 0
    unbeatable_gain = np.inf
    units_drawn = 0
    # Each block is drawn one pass early, to be prefetched. The tile's offset is always 0.
    next_offset = 0
    if use_shortlist:
        remaining = _draw_shortlist(codes, row_count, depth, remaining // BLOCK_WIDTH, work)
        # The shortlist may be empty.
        best_offset = work.unit_offsets[0]
    elif in_place:
        next_offset = _draw_unit(work.unit_offsets, units_drawn, random_state)
        units_drawn += 1
        if has_shortlist:
            # The node is tiny, and many blocks are to be drawn.
            unbeatable_gain = _NEAR_BOUND * gain_upper_bound(
                work.small_sums, work.small_weights, row_count, np.float32(FULL_SCALE)
            )

    while remaining > 0 and best_gain < unbeatable_gain:
        offset = next_offset
        candidates = min(BLOCK_WIDTH, remaining)
        if in_place:
            first_column = offset // len(work.row_starts)
            width = min(BLOCK_WIDTH, settings.columns - first_column)
            source = codes
            row_starts = work.row_starts
            if remaining > BLOCK_WIDTH:
                next_offset = _draw_unit(work.unit_offsets, units_drawn, random_state)
                units_drawn += 1
        else:
            width = candidates
            source = work.tile
            row_starts = work.tile_row_starts
            if not use_shortlist:
                for first in range(0, width, unit_width):
                    unit_offset = _draw_unit(work.unit_offsets, units_drawn, random_state)
                    units_drawn += 1
                    for j in range(unit_width):
                        work.tile_offsets[first + j] = unit_offset + j
            _copy_to_tile(codes, row_count, width, work)
            if row_count > SMALL_NODE:
                _stretch_narrow_columns(row_count, width, work)

        columns = NodeColumns(source, row_starts[:row_count], offset, next_offset, width)
        if _fill_gains(columns, min_weight, work) > best_gain:
            # Go round the columns from a random start. That breaks ties at random, and decides
            # which columns are candidates if only a part of a block is needed.
            cycle = BLOCK_WIDTH if in_place and candidates < BLOCK_WIDTH else width
            column = random_below(random_state, cycle)
            for _ in range(min(candidates, cycle)):
                if column < width and work.gains[column] > best_gain:
                    best_gain = work.gains[column]
                    best_offset = offset + column if in_place else work.tile_offsets[column]
                column = column + 1 if column + 1 < cycle else 0
        remaining -= candidates
    return best_offset
