"""The best split of one node: first its column, from many at once, then that column's threshold.

A node's rows have weights, and weighted targets centred on the node's mean. A split that leaves
weight W and sum S on one side, of a total weight T, gains in proportion to S² / (W·(T − W)).
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import lanes
from dmlsweep.learners.trees.binning import BLOCK, LEVELS

# A node's weights and its absolute sums are each scaled to about this total, to fit 32 bits.
FULL_SCALE = 2.0**30
# Columns are compared on 32 bins of eight codes each, or code by code in nodes this small.
SMALL_NODE = 16
_BINS = 32
# Eight columns share each bin's cache line, so that masking a code gives the bin's offset.
_GROUP = 8
_BIN_MASK = np.uint64(LEVELS - _GROUP)
HISTOGRAM_SIZE = BLOCK * _BINS


class Block(NamedTuple):
    """Adjacent columns of a node: row i's are `codes[offset + starts[i]:][:width]`."""

    codes: np.ndarray
    starts: np.ndarray
    offset: int
    # The offset of the next block, which is fetched from memory while this one is searched.
    ahead: int
    width: int


@inner_kernel
def better(best, side_sum, side_weight, total, least_product):  # type: ignore[no-untyped-def]
    product = side_weight * (total - side_weight)
    gain = lanes.if_at_most(least_product, product, side_sum * side_sum / product, best)
    return lanes.higher(gain, best)


@inner_kernel
def _count(
    codes: np.ndarray, row: np.uint64, group: int, columns: int, value: int, histogram: np.ndarray
) -> None:
    source, target = row + np.uint64(group * _GROUP), np.uint64(group * LEVELS)
    for lane in range(columns):
        code = np.uint64(codes[source + np.uint64(lane)])
        histogram[target + np.uint64(lane) + (code & _BIN_MASK)] += value


@inner_kernel
def unpacked(value: int) -> tuple[float, float]:
    """The sum and the weight that one number holds, so that one addition serves both."""
    return float(value >> 32), float(value & 0xFFFFFFFF)


@inner_kernel
def fill_histogram(block: Block, packed: np.ndarray, histogram: np.ndarray) -> None:
    codes, starts, offset, ahead, width = block
    # A last group of up to four columns is filled only that far.
    groups, rest = divmod(width + _GROUP // 2 - 1, _GROUP)
    for i in range(len(starts)):
        lanes.prefetch(codes, ahead + starts[i])
        row, value = np.uint64(offset + starts[i]), packed[i]
        for group in range(groups):
            _count(codes, row, group, _GROUP, value, histogram)
        if rest >= _GROUP // 2:
            _count(codes, row, groups, _GROUP // 2, value, histogram)


@inner_kernel
def take_gains(
    histogram: np.ndarray,
    width: int,
    total: np.float32,
    mean: np.float32,
    least: np.float32,
    gains: np.ndarray,
) -> None:
    """Each column's best gain, for targets whose `mean` is yet to be taken out. This clears it."""
    zero, means = lanes.splat(np.float32(0)), lanes.splat(mean)
    totals, least_product = lanes.splat(total), lanes.splat(least * (total - least))
    for column in range(0, width, lanes.WIDTH):
        side_weight = side_sum = best = zero
        for slot in range(column * _BINS, column * _BINS + LEVELS, _GROUP):
            weight, added = lanes.take_halves(histogram, slot, slot + LEVELS)
            side_weight, side_sum = side_weight + weight, side_sum + added
            best = better(best, side_sum - means * side_weight, side_weight, totals, least_product)
        lanes.store(gains, column, best)


@inner_kernel
def gains_by_comparison(
    block: Block,
    sums: np.ndarray,
    weights: np.ndarray,
    total: np.float32,
    least: np.float32,
    scratch: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Each column's best gain in a small node, trying each row's own code as the threshold."""
    codes, starts, offset, ahead, width = block
    count = len(starts)
    for start in starts:
        lanes.prefetch(codes, ahead + start)
    zero = lanes.splat(np.float32(0))
    totals, least_product = lanes.splat(total), lanes.splat(least * (total - least))
    for column in range(0, width, lanes.WIDTH):
        for i in range(count):
            values = lanes.load_bytes(codes, offset + starts[i] + column)
            lanes.store(scratch, i * lanes.WIDTH, values)
        best = zero
        for i in range(0, count, 2):
            first = lanes.load(scratch, i * lanes.WIDTH)
            second = lanes.load(scratch, min(i + 1, count - 1) * lanes.WIDTH)
            sum_1 = weight_1 = sum_2 = weight_2 = zero
            for j in range(count):
                value = lanes.load(scratch, j * lanes.WIDTH)
                added, weight = lanes.splat(sums[j]), lanes.splat(weights[j])
                sum_1 = sum_1 + lanes.if_at_most(value, first, added, zero)
                weight_1 = weight_1 + lanes.if_at_most(value, first, weight, zero)
                sum_2 = sum_2 + lanes.if_at_most(value, second, added, zero)
                weight_2 = weight_2 + lanes.if_at_most(value, second, weight, zero)
            best = better(best, sum_1, weight_1, totals, least_product)
            best = better(best, sum_2, weight_2, totals, least_product)
        lanes.store(gains, column, best)


@inner_kernel
def highest_gain(sums: np.ndarray, weights: np.ndarray, count: int, total: np.float32) -> float:
    """What a column would gain that put a small node's rows in the order of their targets."""
    best = np.float32(0)
    for i in range(count):
        side_sum = side_weight = np.float32(0)
        for j in range(count):
            below = np.float32(sums[j] * weights[i] < sums[i] * weights[j])
            side_sum, side_weight = side_sum + below * sums[j], side_weight + below * weights[j]
        best = max(best, side_sum * side_sum / max(side_weight * (total - side_weight), total))
    return float(best)


@inner_kernel
def best_threshold(
    block: Block,
    packed: np.ndarray,
    total: np.float32,
    mean: np.float32,
    least: np.float32,
    histogram: np.ndarray,
    occupied: np.ndarray,
) -> tuple[int, int]:
    """One column's best split: the highest code that goes left, or −1, and that side's total."""
    for i in range(len(block.starts)):
        code = np.uint64(block.codes[np.uint64(block.offset + block.starts[i])])
        histogram[code] += packed[i]
        occupied[code >> np.uint64(6)] |= np.uint64(1) << (code & np.uint64(63))
    side, left, previous, around, best = 0, 0, 0, -1, -1
    for word in range(LEVELS // 64):
        bits, occupied[word] = occupied[word], 0
        while bits:
            level = 64 * word + np.int64(trailing_zeros(bits))  # type: ignore[call-arg]
            bits &= bits - np.uint64(1)
            side_sum, side_weight = unpacked(side)
            side_sum -= mean * side_weight
            # The bits of a gain, which is never negative, are in the order of the gains.
            gain = np.float64(side_sum * side_sum / (side_weight * (total - side_weight)))
            is_allowed = (least <= side_weight) & (side_weight <= total - least)
            rank = lanes.either(is_allowed, gain.view(np.int64), -1)
            around = lanes.either(rank > best, previous + level - 1, around)
            left = lanes.either(rank > best, side, left)
            best = lanes.either(rank > best, rank, best)
            side += histogram[np.uint64(level)]
            previous, histogram[np.uint64(level)] = level, 0
    return around // 2, left
