"""The settings of a forest's tree, and the memory that growing one needs.

The kernels that grow a tree allocate nothing, so all their arrays are made here, once for each
forest. A column is identified by its offset: the index of its first row in the flattened codes.
Its code for row i is then `codes[offset + 64 * i]`.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from dmlsweep.learners.trees import simd
from dmlsweep.learners.trees.binning import BLOCK_WIDTH
from dmlsweep.learners.trees.shortlist import Shortlist, empty_shortlist
from dmlsweep.learners.trees.split_search import HISTOGRAM_SIZE, OCCUPIED_WORDS, SMALL_NODE

# From this many columns on, a node draws adjacent columns together, as single ones would each take
# a trip to memory. `Controls` has shuffled the columns, so adjacent ones are unrelated.
_WIDE_TABLE = 512
# The number of adjacent columns in a bundle, for a node that draws less than a whole block.
_BUNDLE_WIDTH = 8


class TreeSettings(NamedTuple):
    columns: int
    columns_per_split: int
    # A node of this weight or less is not split.
    max_unsplit_weight: float
    min_leaf_weight: float


class Workspace(NamedTuple):
    """In the shapes, n is the number of rows in the codes, training and predicted ones together."""

    # (1,): the state of the random number generator.
    random_state: np.ndarray
    # Columns are drawn in units of this many adjacent ones: 1, a bundle or a block.
    unit_width: int
    # (units,): the offset of each unit's first column. The draws shuffle this array in place.
    unit_offsets: np.ndarray

    # (n + 2, 5): the nodes that wait to be split. See `grow_and_predict`.
    stack: np.ndarray
    # (n,): at each depth above the current node, the offset of the column that was split.
    ancestor_offsets: np.ndarray

    # (n,): 64 × the number of each of the current node's rows.
    row_starts: np.ndarray
    # (n,): those rows' centred sums and weights, packed as `split_search` describes.
    packed: np.ndarray
    # (SMALL_NODE,): the same two numbers as floats, for a small node.
    small_sums: np.ndarray
    small_weights: np.ndarray

    # (tile width,): the offsets of scattered columns that are to be searched together.
    tile_offsets: np.ndarray
    # (n × tile width,): those columns' codes at the node's rows, copied side by side.
    tile: np.ndarray
    # (n,): where each row starts in the tile.
    tile_row_starts: np.ndarray
    # This has length 0 if no shortlist is used.
    shortlist: Shortlist

    # The split search's working memory, and the gain that it finds for each of 64 columns.
    histogram: np.ndarray
    occupied: np.ndarray
    scratch: np.ndarray
    gains: np.ndarray


def _unit_width(settings: TreeSettings) -> int:
    if settings.columns_per_split == settings.columns:
        return BLOCK_WIDTH
    if settings.columns < _WIDE_TABLE:
        return 1
    if settings.columns_per_split >= BLOCK_WIDTH:
        return BLOCK_WIDTH
    if settings.columns_per_split >= 2 * _BUNDLE_WIDTH:
        return _BUNDLE_WIDTH
    return 1


def _shortlist_length(settings: TreeSettings) -> int:
    """Return how many of the drawn columns get a full search, or 0 if all of them do."""
    if settings.columns < _WIDE_TABLE or settings.columns_per_split < 96:
        return 0
    if settings.columns_per_split < 1000:
        return 16
    return 32


def _tile_width(settings: TreeSettings) -> int:
    unit_width = _unit_width(settings)
    if unit_width == BLOCK_WIDTH:
        # Blocks are searched where they lie, so only a shortlist is copied. It gets as much room
        # again for the columns that the node's ancestors split on.
        return 2 * _shortlist_length(settings)
    # A draw may be rounded up to whole units, and the search reads whole vectors.
    max_drawn = min(BLOCK_WIDTH, settings.columns_per_split + unit_width - 1)
    return ceil(max_drawn / simd.WIDTH) * simd.WIDTH


def allocate_workspace(codes: np.ndarray, settings: TreeSettings, seed: int) -> Workspace:
    n = codes.shape[1]
    unit_width = _unit_width(settings)
    tile_width = _tile_width(settings)
    block, column_in_block = np.divmod(np.arange(0, settings.columns, unit_width), BLOCK_WIDTH)
    return Workspace(
        random_state=np.array([seed], np.uint64),
        unit_width=unit_width,
        unit_offsets=block * n * BLOCK_WIDTH + column_in_block,
        stack=np.empty((n + 2, 5), np.int64),
        ancestor_offsets=np.empty(n, np.int64),
        row_starts=np.empty(n, np.int64),
        packed=np.empty(n, np.int64),
        small_sums=np.empty(SMALL_NODE, np.float32),
        small_weights=np.empty(SMALL_NODE, np.float32),
        tile_offsets=np.zeros(tile_width, np.int64),
        tile=simd.aligned_zeros(n * tile_width, np.uint8),
        tile_row_starts=np.arange(n) * tile_width,
        shortlist=empty_shortlist(n, _shortlist_length(settings)),
        histogram=simd.aligned_zeros(HISTOGRAM_SIZE, np.int64),
        occupied=np.zeros(OCCUPIED_WORDS, np.uint64),
        scratch=simd.aligned_zeros(SMALL_NODE * simd.WIDTH, np.float32),
        gains=simd.aligned_zeros(BLOCK_WIDTH, np.float32),
    )
