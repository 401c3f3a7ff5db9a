"""The limits on a forest's tree, and the memory that growing one needs."""

from typing import NamedTuple

import numpy as np

from dmlsweep.learners.trees import lanes
from dmlsweep.learners.trees.binning import BLOCK, LEVELS, aligned_zeros
from dmlsweep.learners.trees.shortlist import Shortlist, empty_shortlist
from dmlsweep.learners.trees.split_search import HISTOGRAM_SIZE, SMALL_NODE

# From this many columns on, a node draws whole blocks, or else bundles of adjacent columns: single
# ones would each take a trip to memory.
_MANY_COLUMNS, _BUNDLE = 512, 8
# From each of these numbers of drawn columns on, a shortlist of this length is searched.
_SHORTLIST_LENGTHS = ((1000, 32), (96, 16), (0, 0))


class TreeLimits(NamedTuple):
    columns: int
    columns_per_split: int
    # A node of this weight or less is not split, and no split leaves less than `least_leaf`.
    largest_unsplit: float
    least_leaf: float


class Workspace(NamedTuple):
    random_state: np.ndarray
    # How many adjacent columns are drawn together, and where each such unit starts in the codes.
    # The offsets are shuffled as nodes draw from them.
    unit: int
    offsets: np.ndarray
    # The nodes that wait to be split, and the column at each depth above the present one.
    pending: np.ndarray
    ancestors: np.ndarray
    # The present node's rows, as the split search reads them.
    starts: np.ndarray
    packed: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    # Scattered columns are copied side by side into the tile.
    listed: np.ndarray
    tile: np.ndarray
    tile_starts: np.ndarray
    shortlist: Shortlist
    histogram: np.ndarray
    occupied: np.ndarray
    scratch: np.ndarray
    gains: np.ndarray


def workspace(codes: np.ndarray, shape: TreeLimits, seed: int) -> Workspace:
    rows, drawn = codes.shape[1], shape.columns_per_split
    wide = shape.columns >= _MANY_COLUMNS
    by_block = (wide and drawn >= BLOCK) or drawn == shape.columns
    unit = BLOCK if by_block else _BUNDLE if wide and drawn >= 2 * _BUNDLE else 1
    shortlisted = wide * next(length for fewest, length in _SHORTLIST_LENGTHS if drawn >= fewest)
    # The shortlist gets as many places again for the columns that a node's ancestors split on.
    most_drawn = min(BLOCK, drawn + unit - 1)
    listed = 2 * shortlisted if by_block else -(-most_drawn // lanes.WIDTH) * lanes.WIDTH
    columns = np.arange(0, shape.columns, unit)
    return Workspace(
        random_state=np.array([seed], np.uint64),
        unit=unit,
        offsets=columns // BLOCK * rows * BLOCK + columns % BLOCK,
        pending=np.empty((rows + 2, 5), np.int64),
        ancestors=np.empty(rows, np.int64),
        starts=np.empty(rows, np.int64),
        packed=np.empty(rows, np.int64),
        sums=np.empty(SMALL_NODE, np.float32),
        weights=np.empty(SMALL_NODE, np.float32),
        listed=np.zeros(listed, np.int64),
        tile=aligned_zeros(rows * listed, np.uint8),
        tile_starts=np.arange(rows * bool(listed)) * listed,
        shortlist=empty_shortlist(rows * bool(shortlisted), shortlisted),
        histogram=aligned_zeros(HISTOGRAM_SIZE, np.int64),
        occupied=np.zeros(LEVELS // 64, np.uint64),
        scratch=aligned_zeros(SMALL_NODE * lanes.WIDTH, np.float32),
        gains=aligned_zeros(BLOCK, np.float32),
    )
