"""The best split of one node: the gains of many columns at once, and one column's threshold.

The criterion is CART's, the fall in the weighted sum of squared errors. Let the node's rows have
weights wᵢ with total T, and targets yᵢ with weighted mean ȳ. A split whose left side has

    W = Σ wᵢ    and    S = Σ wᵢ (yᵢ − ȳ)

lowers the sum of squares by S²/W + S²/(T − W). That is T times

    gain = S² / (W · (T − W)),

which is what the search maximises. For a binary target, Gini impurity picks the same split.

A row's two terms, its "sum" and its "weight", are rounded to integers and packed into one int64,
as sum · 2³² + weight. One addition then accumulates both S and W. All weights in this file are on
that integer scale.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import simd
from dmlsweep.learners.trees.binning import BLOCK_WIDTH, LEVELS

# The weights, and the absolute values of the sums, are each scaled to this total, to fit 32 bits.
FULL_SCALE = 2.0**30
# A leaf needs only this share of the minimum weight, so that rounding refuses none at the limit.
LEAF_WEIGHT_SLACK = 0.999
# A side needs this share of its node's weight, as float32 cannot tell much less from an empty one.
MIN_SIDE_SHARE = 1e-5
# Up to this many rows, trying every row's code as the threshold is faster than a histogram.
SMALL_NODE = 16

# In a larger node, columns are compared on this many bins, each of eight consecutive codes.
_BINS = 32
# The histogram is a flattened (8 groups, 32 bins, 8 columns), so a group's bin is one cache line.
_GROUP_WIDTH = 8
# A code without its lowest three bits is 8 × its bin, which is where the bin starts in its group.
_BIN_MASK = np.uint64(LEVELS - _GROUP_WIDTH)
HISTOGRAM_SIZE = BLOCK_WIDTH * _BINS
# The number of 64-bit words in a set with one bit for each code.
OCCUPIED_WORDS = LEVELS // 64


class NodeColumns(NamedTuple):
    """Up to 64 adjacent columns at a node's rows.

    The code of the node's i-th row in the j-th column is `codes[offset + row_starts[i] + j]`.
    """

    codes: np.ndarray
    row_starts: np.ndarray
    offset: int
    # The offset of what will be read next, which is fetched from memory in the meantime.
    prefetch_offset: int
    width: int


@inner_kernel
def unpack(packed: int) -> tuple[float, float]:
    """Return the sum and the weight that a packed integer holds."""
    return float(packed >> 32), float(packed & 0xFFFFFFFF)


@inner_kernel
def max_gain(best, side_sum, side_weight, total_weight, min_product):  # type: ignore[no-untyped-def]
    """Return the larger of `best` and a split's gain, in each of 16 lanes.

    A split counts only if both sides weigh at least some m. That is so exactly when W · (T − W) is
    at least `min_product`, which is m · (T − m).
    """
    product = side_weight * (total_weight - side_weight)
    gain = simd.if_at_most(min_product, product, side_sum * side_sum / product, best)
    return simd.maximum(gain, best)


@inner_kernel
def _add_to_group(
    codes: np.ndarray,
    row_start: np.uint64,
    group: int,
    width: int,
    packed_row: int,
    histogram: np.ndarray,
) -> None:
    """Add one row to its bin in each of the first `width` columns of a group."""
    first_code = row_start + np.uint64(group * _GROUP_WIDTH)
    group_start = np.uint64(group * LEVELS)
    for column in range(width):
        code = np.uint64(codes[first_code + np.uint64(column)])
        histogram[group_start + np.uint64(column) + (code & _BIN_MASK)] += packed_row


@inner_kernel
def fill_histogram(columns: NodeColumns, packed: np.ndarray, histogram: np.ndarray) -> None:
    """Add each row's packed sum and weight to its bin in each of the columns."""
    codes, row_starts, offset, prefetch_offset, width = columns
    # The width is rounded up to half a group, as loops of a fixed length are unrolled.
    groups, remainder = divmod(width + _GROUP_WIDTH // 2 - 1, _GROUP_WIDTH)
    for i in range(len(row_starts)):
        simd.prefetch(codes, prefetch_offset + row_starts[i])
        row_start = np.uint64(offset + row_starts[i])
        packed_row = packed[i]
        for group in range(groups):
            _add_to_group(codes, row_start, group, _GROUP_WIDTH, packed_row, histogram)
        if remainder >= _GROUP_WIDTH // 2:
            _add_to_group(codes, row_start, groups, _GROUP_WIDTH // 2, packed_row, histogram)


@inner_kernel
def gains_from_histogram(
    histogram: np.ndarray,
    width: int,
    total_weight: np.float32,
    mean: np.float32,
    min_weight: np.float32,
    gains: np.ndarray,
) -> None:
    """Write each column's best gain over its bins into `gains` (64,), and clear the histogram.

    `mean` is the node's sum divided by its weight, which is 0 if the sums are already centred.
    """
    zero = simd.splat(np.float32(0))
    means = simd.splat(mean)
    totals = simd.splat(total_weight)
    min_product = simd.splat(min_weight * (total_weight - min_weight))
    # One vector holds the same bin of two groups.
    for column in range(0, width, simd.WIDTH):
        left_weight = zero
        left_sum = zero
        best = zero
        for index in range(column * _BINS, column * _BINS + LEVELS, _GROUP_WIDTH):
            bin_weight, bin_sum = simd.unpack_and_clear(histogram, index, index + LEVELS)
            left_weight = left_weight + bin_weight
            left_sum = left_sum + bin_sum
            best = max_gain(best, left_sum - means * left_weight, left_weight, totals, min_product)
        simd.store(gains, column, best)


@inner_kernel
def gains_in_small_node(
    columns: NodeColumns,
    sums: np.ndarray,
    weights: np.ndarray,
    total_weight: np.float32,
    min_weight: np.float32,
    scratch: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Write each column's best gain into `gains` (64,), trying each row's code as the threshold.

    `sums`, which are centred, and `weights` have one entry for each of the node's rows.
    """
    codes, row_starts, offset, prefetch_offset, width = columns
    row_count = len(row_starts)
    for row_start in row_starts:
        simd.prefetch(codes, prefetch_offset + row_start)
    zero = simd.splat(np.float32(0))
    totals = simd.splat(total_weight)
    min_product = simd.splat(min_weight * (total_weight - min_weight))
    for column in range(0, width, simd.WIDTH):
        for i in range(row_count):
            row_codes = simd.load_bytes(codes, offset + row_starts[i] + column)
            simd.store(scratch, i * simd.WIDTH, row_codes)
        best = zero
        # Two thresholds share each pass over the rows.
        for i in range(0, row_count, 2):
            threshold_1 = simd.load(scratch, i * simd.WIDTH)
            threshold_2 = simd.load(scratch, min(i + 1, row_count - 1) * simd.WIDTH)
            sum_1 = zero
            sum_2 = zero
            weight_1 = zero
            weight_2 = zero
            for j in range(row_count):
                row_codes = simd.load(scratch, j * simd.WIDTH)
                row_sum = simd.splat(sums[j])
                row_weight = simd.splat(weights[j])
                sum_1 = sum_1 + simd.if_at_most(row_codes, threshold_1, row_sum, zero)
                weight_1 = weight_1 + simd.if_at_most(row_codes, threshold_1, row_weight, zero)
                sum_2 = sum_2 + simd.if_at_most(row_codes, threshold_2, row_sum, zero)
                weight_2 = weight_2 + simd.if_at_most(row_codes, threshold_2, row_weight, zero)
            best = max_gain(best, sum_1, weight_1, totals, min_product)
            best = max_gain(best, sum_2, weight_2, totals, min_product)
        simd.store(gains, column, best)


@inner_kernel
def gain_upper_bound(
    sums: np.ndarray, weights: np.ndarray, row_count: int, total_weight: np.float32
) -> float:
    """Return the best gain from splitting a small node on its target, which no column can beat."""
    best = np.float32(0)
    for i in range(row_count):
        left_sum = np.float32(0)
        left_weight = np.float32(0)
        for j in range(row_count):
            # 1 if yⱼ < yᵢ and else 0, without a division or a branch.
            is_left = np.float32(sums[j] * weights[i] < sums[i] * weights[j])
            left_sum = left_sum + is_left * sums[j]
            left_weight = left_weight + is_left * weights[j]
        # The floor keeps an empty side from dividing by zero.
        product = max(left_weight * (total_weight - left_weight), total_weight)
        best = max(best, left_sum * left_sum / product)
    return float(best)


@inner_kernel
def best_threshold(
    column: NodeColumns,
    packed: np.ndarray,
    total_weight: np.float32,
    mean: np.float32,
    min_weight: np.float32,
    histogram: np.ndarray,
    occupied: np.ndarray,
) -> tuple[int, int]:
    """Find one column's best split over all 256 codes.

    Return the highest code that goes left, or −1 if no split is allowed, and the left side's packed
    total. The threshold lies midway between two codes that occur in the node. `mean` is as in
    `gains_from_histogram`. `histogram` and the bit set `occupied` must be zero, and are left so.
    """
    for i in range(len(column.row_starts)):
        row_code = np.uint64(column.codes[np.uint64(column.offset + column.row_starts[i])])
        histogram[row_code] += packed[i]
        occupied[row_code >> np.uint64(6)] |= np.uint64(1) << (row_code & np.uint64(63))

    packed_left = 0
    previous_code = 0
    best_rank = -1
    best_packed_left = 0
    twice_threshold = -1
    # Visit the codes that occur, in rising order, and try the split just below each.
    for word in range(OCCUPIED_WORDS):
        bits = occupied[word]
        occupied[word] = 0
        while bits:
            code = 64 * word + np.int64(trailing_zeros(bits))  # type: ignore[call-arg]
            # This clears the lowest bit that is set.
            bits &= bits - np.uint64(1)
            left_sum, left_weight = unpack(packed_left)
            left_sum -= mean * left_weight
            gain = np.float64(left_sum * left_sum / (left_weight * (total_weight - left_weight)))
            is_allowed = (min_weight <= left_weight) & (left_weight <= total_weight - min_weight)
            # Floats that are not negative keep their order when their bits are read as integers.
            rank = simd.select(is_allowed, gain.view(np.int64), -1)
            is_better = rank > best_rank
            twice_threshold = simd.select(is_better, previous_code + code - 1, twice_threshold)
            best_packed_left = simd.select(is_better, packed_left, best_packed_left)
            best_rank = simd.select(is_better, rank, best_rank)
            packed_left += histogram[np.uint64(code)]
            histogram[np.uint64(code)] = 0
            previous_code = code
    return twice_threshold // 2, best_packed_left
