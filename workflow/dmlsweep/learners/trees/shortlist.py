"""From hundreds of drawn columns, find the few that are worth a full split search.

Each column gets an approximate gain: the criterion of `split_search.py` at only six thresholds,
with each row's sum rounded to one byte and its weight taken as 1. Vector instructions compute that
several times faster than a histogram fills, and the best split seldom lies far from all six.

The shortlist has 16 or 32 slots. Column j of each block competes for slot j modulo that number, so
no sorting is needed.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import simd
from dmlsweep.learners.trees.binning import BLOCK_WIDTH
from dmlsweep.learners.trees.split_search import FULL_SCALE, NodeColumns, max_gain

# Codes, about evenly spaced in the log odds of their quantiles, as the best splits of noise are.
_THRESHOLDS = np.array([15, 47, 99, 155, 207, 239])
_THRESHOLD_COUNT = len(_THRESHOLDS)
_HAS_AVX512 = "+avx512bw" in cpu_target.target_context.codegen().magic_tuple()[2]
# As many one-byte codes as fill a vector register. No result depends on this number.
_COLUMNS_AT_ONCE = BLOCK_WIDTH if _HAS_AVX512 else 32
# One tally for each threshold and each of those columns.
_TALLY_COUNT = _THRESHOLD_COUNT * _COLUMNS_AT_ONCE
# The largest signed byte. Rows are tallied in runs, each so short that no tally can overflow.
_BYTE_MAX = 127
# Adding this to a signed byte gives an unsigned one, in the same order.
_BYTE_BIAS = 128
# The mean absolute value of the rounded sums. More would be more precise, but need more runs.
_MEAN_ROUNDED_SIZE = 2.0
# A small node's absolute rounded sums add up to this instead. Half of it is positive and half
# negative, so the node still fits in one run.
_MIN_ROUNDED_TOTAL = 1.6 * _BYTE_MAX


class Shortlist(NamedTuple):
    # (thresholds × columns at once,): each threshold as a signed byte, repeated for each column.
    thresholds: np.ndarray
    # (rows,): each of the node's rows' wᵢ(yᵢ − ȳ), scaled and rounded to a signed byte.
    rounded_sums: np.ndarray
    # (rows + 1,): where each run of rows ends.
    run_ends: np.ndarray
    # A flattened (2, thresholds, columns at once): one run's sums, then counts, above a threshold.
    tallies: np.ndarray
    # The same over all runs so far, for each part of a block.
    totals: np.ndarray
    # (slots,): the approximate gain of each slot's best column, the number of its block, and where
    # its vector of 16 columns starts in that block. All are floats, to be updated as vectors.
    gains: np.ndarray
    blocks: np.ndarray
    vector_starts: np.ndarray


def empty_shortlist(rows: int, length: int) -> Shortlist:
    """`length` is the number of slots: 16, 32 or 64, or 0 for a shortlist that is never used."""
    return Shortlist(
        thresholds=np.repeat(_THRESHOLDS - _BYTE_BIAS, _COLUMNS_AT_ONCE).astype(np.int8),
        rounded_sums=np.empty(rows, np.int8),
        run_ends=np.empty(rows + 1, np.int64),
        tallies=simd.aligned_zeros(2 * _TALLY_COUNT, np.uint8),
        totals=simd.aligned_zeros(2 * _THRESHOLD_COUNT * BLOCK_WIDTH, np.float32),
        gains=np.zeros(length, np.float32),
        blocks=np.zeros(length, np.float32),
        vector_starts=np.zeros(length, np.float32),
    )


@simd.operation(types.void)
def _tally_run(
    builder: Any,
    codes: Any,
    offset: Any,
    prefetch_offset: Any,
    row_starts: Any,
    rounded_sums: Any,
    start: Any,
    end: Any,
    thresholds: Any,
    tallies: Any,
) -> None:
    """Emit the LLVM code that tallies the node's rows from `start` to `end`.

    For each threshold t and column j, over the rows whose code in column j is above t:

        tallies[0, t, j] = 128 + the total of their rounded sums
        tallies[1, t, j] = their number

    The loop over the rows is part of the operation, so that the tallies stay in registers.
    """
    byte = ir.IntType(8)
    int32 = ir.IntType(32)
    vector = ir.VectorType(byte, _COLUMNS_AT_ONCE)

    def pointer(data: Any, index: Any) -> Any:
        return simd.vector_pointer(builder, data, index, byte, _COLUMNS_AT_ONCE)

    indices = [start.type(k * _COLUMNS_AT_ONCE) for k in range(2 * _THRESHOLD_COUNT)]
    limits = [builder.load(pointer(thresholds, i), align=1) for i in indices[:_THRESHOLD_COUNT]]
    top_bit = vector([-_BYTE_BIAS] * _COLUMNS_AT_ONCE)
    sums = [cgutils.alloca_once_value(builder, top_bit) for _ in limits]
    counts = [cgutils.alloca_once_value(builder, vector(None)) for _ in limits]
    with cgutils.for_range(builder, end, start=start) as loop:
        row_start = builder.load(builder.gep(row_starts, [loop.index]))
        simd.emit_prefetch(builder, codes, builder.add(prefetch_offset, row_start))
        row_codes = builder.load(pointer(codes, builder.add(offset, row_start)), align=1)
        # Flipping the top bit subtracts 128: processors compare signed bytes in one instruction.
        row_codes = builder.xor(row_codes, top_bit)
        # The row's rounded sum, repeated for each column.
        row_sum = builder.load(builder.gep(rounded_sums, [loop.index]))
        row_sum = builder.insert_element(vector(None), row_sum, int32(0))
        all_first = ir.VectorType(int32, _COLUMNS_AT_ONCE)(None)
        row_sum = builder.shuffle_vector(row_sum, row_sum, all_first)
        for limit, total, count in zip(limits, sums, counts, strict=True):
            # This is −1, with all bits set, where the code is above the threshold, and else 0.
            above = builder.sext(builder.icmp_signed(">", row_codes, limit), vector)
            builder.store(builder.add(builder.load(total), builder.and_(above, row_sum)), total)
            builder.store(builder.sub(builder.load(count), above), count)
    for index, tally in zip(indices, sums + counts, strict=True):
        builder.store(builder.load(tally), pointer(tallies, index), align=1)


@inner_kernel
def start_shortlist(shortlist: Shortlist, packed: np.ndarray) -> None:
    """Empty the slots, round a node's centred sums to bytes, and cut its rows into runs."""
    for slot in range(len(shortlist.gains)):
        shortlist.gains[slot] = 0

    largest = 1
    for packed_row in packed:
        largest = max(largest, abs(packed_row >> 32))
    rounded_total = max(_MEAN_ROUNDED_SIZE * len(packed), _MIN_ROUNDED_TOTAL)
    scale = min(rounded_total / FULL_SCALE, (_BYTE_MAX - 2) / largest)

    exact_so_far = 0
    rounded_so_far = 0
    run = 0
    run_start = 0
    # The run's positive and negative sums, which bound the tally of any subset of its rows.
    positive = 0
    negative = 0
    for i in range(len(packed)):
        # Rounding the running total keeps many small sums from all becoming zero.
        exact_so_far += packed[i] >> 32
        rounded = int(np.floor(exact_so_far * scale + 0.5)) - rounded_so_far
        shortlist.rounded_sums[i] = rounded
        rounded_so_far += rounded
        positive += max(rounded, 0)
        negative -= min(rounded, 0)
        if max(positive, negative) > _BYTE_MAX or i - run_start > 2 * _BYTE_MAX:
            shortlist.run_ends[run] = i
            run += 1
            run_start = i
            positive = max(rounded, 0)
            negative = -min(rounded, 0)
    shortlist.run_ends[run] = len(packed)


@inner_kernel
def _store_if_better(array, slot, gain, gain_to_beat, value):  # type: ignore[no-untyped-def]
    """Write `value` to those of the 16 slots from `slot` on where `gain` is the larger."""
    simd.store(array, slot, simd.if_at_most(gain, gain_to_beat, simd.load(array, slot), value))


@inner_kernel
def score_block(shortlist: Shortlist, columns: NodeColumns, block: int) -> None:
    """Compute a block's approximate gains. A column that beats the one in its slot replaces it."""
    codes, row_starts, offset, prefetch_offset, _ = columns
    thresholds, rounded_sums, run_ends, tallies, totals, gains, blocks, vector_starts = shortlist
    zero = simd.splat(np.float32(0))
    one = simd.splat(np.float32(1))
    bias = simd.splat(np.float32(_BYTE_BIAS))
    row_count = simd.splat(np.float32(len(row_starts)))
    start = np.int64(0)
    run = 0
    while start < len(row_starts):
        end = run_ends[run]
        for part in range(0, BLOCK_WIDTH, _COLUMNS_AT_ONCE):
            _tally_run(
                codes,
                offset + part,
                prefetch_offset,
                row_starts,
                rounded_sums,
                start,
                end,
                thresholds,
                tallies,
            )
            for column in range(0, _COLUMNS_AT_ONCE, simd.WIDTH):
                # This stays zero until the last run, when the totals are complete.
                gain = zero
                for tally in range(column, _TALLY_COUNT, _COLUMNS_AT_ONCE):
                    right_sum = simd.load_bytes(tallies, tally) - bias
                    right_count = simd.load_bytes(tallies, _TALLY_COUNT + tally)
                    index = 2 * _THRESHOLD_COUNT * part + tally
                    if run > 0:
                        right_sum = right_sum + simd.load(totals, index)
                        right_count = right_count + simd.load(totals, _TALLY_COUNT + index)
                    if end < len(row_starts):
                        simd.store(totals, index, right_sum)
                        simd.store(totals, _TALLY_COUNT + index, right_count)
                    else:
                        gain = max_gain(gain, right_sum, right_count, row_count, one)
                vector_start = part + column
                # The number of slots is a power of two, so this is the remainder.
                slot = vector_start & (len(gains) - 1)
                to_beat = simd.load(gains, slot)
                _store_if_better(gains, slot, gain, to_beat, gain)
                _store_if_better(blocks, slot, gain, to_beat, simd.splat(np.float32(block)))
                _store_if_better(
                    vector_starts, slot, gain, to_beat, simd.splat(np.float32(vector_start))
                )
        start = end
        run += 1
