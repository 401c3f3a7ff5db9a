"""From hundreds of drawn columns, the few that are worth a full split search.

Each column is tried at six thresholds, on targets rounded to a byte, which vector instructions do
several times faster than a histogram fills. The best split seldom lies far from all six.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from dmlsweep.core.kernels import inner_kernel
from dmlsweep.learners.trees import lanes
from dmlsweep.learners.trees.binning import BLOCK, aligned_zeros
from dmlsweep.learners.trees.split_search import Block, better

# Codes, about evenly spaced in the log odds of their quantiles, as the best splits of noise are.
_THRESHOLDS = np.array([15, 47, 99, 155, 207, 239])
_TRIED = len(_THRESHOLDS)
# As many columns as fill a vector register. The tallies are the same for any number.
_AT_ONCE = BLOCK if "+avx512bw" in cpu_target.target_context.codegen().magic_tuple()[2] else 32
_TALLIES = _TRIED * _AT_ONCE
# A run of rows is short enough that no sum of its rounded targets leaves a byte's range.
_BYTE = 127
# Rounded targets have about this mean size, or more if the node still fits in one run.
_MEAN_AMOUNT = 2.0


class Shortlist(NamedTuple):
    thresholds: np.ndarray
    # The node's rounded targets, and where each run of rows ends.
    amounts: np.ndarray
    run_ends: np.ndarray
    # One run's sums and counts above each threshold, and those of all runs so far.
    tallies: np.ndarray
    totals: np.ndarray
    # Column c competes for place c modulo their number: its score, block and place in the block.
    scores: np.ndarray
    blocks: np.ndarray
    places: np.ndarray


def empty_shortlist(rows: int, length: int) -> Shortlist:
    """`length` is 0, or 16, 32 or 64."""
    return Shortlist(
        np.repeat(_THRESHOLDS - 128, _AT_ONCE).astype(np.int8),
        np.empty(rows, np.int8),
        np.empty(rows + 1, np.int64),
        aligned_zeros(2 * _TALLIES, np.uint8),
        aligned_zeros(2 * _TALLIES * BLOCK // _AT_ONCE, np.float32),
        *np.zeros((3, length), np.float32),
    )


@lanes.operation(types.void)
def _tally(builder: Any, *arguments: Any) -> None:
    """Over the rows from `first` to `last`: 128 plus the sum, and the count, above each threshold.

    The loop is part of the operation, so that its totals stay in registers.
    """
    codes, offset, ahead, starts, amounts, first, last, thresholds, tallies = arguments
    byte, index = ir.IntType(8), ir.IntType(32)
    vector = ir.VectorType(byte, _AT_ONCE)

    def at(data: Any, place: Any) -> Any:
        return lanes.vector_at(builder, data, place, byte, _AT_ONCE)

    places = [first.type(k * _AT_ONCE) for k in range(2 * _TRIED)]
    limits = [builder.load(at(thresholds, place), align=1) for place in places[:_TRIED]]
    top_bit = vector([-128] * _AT_ONCE)
    sums = [cgutils.alloca_once_value(builder, top_bit) for _ in limits]
    counts = [cgutils.alloca_once_value(builder, vector(None)) for _ in limits]
    with cgutils.for_range(builder, last, start=first) as loop:
        start = builder.load(builder.gep(starts, [loop.index]))
        lanes.emit_prefetch(builder, codes, builder.add(ahead, start))
        # Processors compare signed bytes in one instruction.
        values = builder.xor(builder.load(at(codes, builder.add(offset, start)), align=1), top_bit)
        amount = builder.load(builder.gep(amounts, [loop.index]))
        amount = builder.insert_element(vector(None), amount, index(0))
        amount = builder.shuffle_vector(amount, amount, ir.VectorType(index, _AT_ONCE)(None))
        for limit, total, count in zip(limits, sums, counts, strict=True):
            above = builder.sext(builder.icmp_signed(">", values, limit), vector)
            builder.store(builder.add(builder.load(total), builder.and_(above, amount)), total)
            builder.store(builder.sub(builder.load(count), above), count)
    for place, total in zip(places, sums + counts, strict=True):
        builder.store(builder.load(total), at(tallies, place), align=1)


@inner_kernel
def begin(shortlist: Shortlist, packed: np.ndarray, spread: float) -> None:
    """Round a node's centred targets, whose sizes add up to `spread`, and cut them into runs."""
    largest = 1
    for value in packed:
        largest = max(largest, abs(value >> 32))
    wanted = max(_MEAN_AMOUNT * len(packed), 1.6 * _BYTE)
    scale = min(wanted / spread, (_BYTE - 2) / largest)
    runs = start = above = below = exact = rounded = 0
    for i in range(len(packed)):
        # Rounding the running total keeps many small targets from all becoming zero.
        exact += packed[i] >> 32
        amount = int(np.floor(exact * scale + 0.5)) - rounded
        shortlist.amounts[i], rounded = amount, rounded + amount
        above, below = above + max(amount, 0), below - min(amount, 0)
        if max(above, below) > _BYTE or i - start > 2 * _BYTE:
            shortlist.run_ends[runs], runs, start = i, runs + 1, i
            above, below = max(amount, 0), -min(amount, 0)
    shortlist.run_ends[runs] = len(packed)
    for place in range(len(shortlist.scores)):
        shortlist.scores[place] = 0


@inner_kernel
def consider(shortlist: Shortlist, block: Block, number: int) -> None:
    """Let the columns of a block, which will be known by its `number`, compete for the places."""
    codes, starts, offset, ahead, _ = block
    thresholds, amounts, run_ends, tallies, totals, scores, blocks, places = shortlist
    zero, origin = lanes.splat(np.float32(0)), lanes.splat(np.float32(128))
    rows, one = lanes.splat(np.float32(len(starts))), lanes.splat(np.float32(1))
    first, run = np.int64(0), 0
    while first < len(starts):
        last = run_ends[run]
        for part in range(0, BLOCK, _AT_ONCE):
            _tally(codes, offset + part, ahead, starts, amounts, first, last, thresholds, tallies)
            for column in range(0, _AT_ONCE, lanes.WIDTH):
                best = zero
                for tally in range(column, _TALLIES, _AT_ONCE):
                    side_sum = lanes.load_bytes(tallies, tally) - origin
                    side_rows = lanes.load_bytes(tallies, _TALLIES + tally)
                    kept = 2 * _TRIED * part + tally
                    if run:
                        side_sum = side_sum + lanes.load(totals, kept)
                        side_rows = side_rows + lanes.load(totals, _TALLIES + kept)
                    if last < len(starts):
                        lanes.store(totals, kept, side_sum)
                        lanes.store(totals, _TALLIES + kept, side_rows)
                    else:
                        best = better(best, side_sum, side_rows, rows, one)
                place = (part + column) & (len(scores) - 1)
                held = lanes.load(scores, place)
                _keep_if_better(scores, place, best, held, best)
                _keep_if_better(blocks, place, best, held, lanes.splat(np.float32(number)))
                _keep_if_better(places, place, best, held, lanes.splat(np.float32(part + column)))
        first, run = last, run + 1


@inner_kernel
def _keep_if_better(values, place, score, held, value):  # type: ignore[no-untyped-def]
    lanes.store(values, place, lanes.if_at_most(score, held, lanes.load(values, place), value))
