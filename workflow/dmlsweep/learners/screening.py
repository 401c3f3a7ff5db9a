"""Rank the columns by their marginal signal, on training rows alone."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.learners.controls import Controls, chunks
from dmlsweep.learners.task import Batch, Task
from dmlsweep.learners.weights import Weights, mean, variance, weighted

# Most columns act linearly if at all, so curvature and spread need stronger evidence.
_CURVATURE_WEIGHT = 0.7
_SPREAD_WEIGHT = 0.6
# Squares are capped at three SDs, lest one outlying row decide.
_LARGEST_SQUARE = np.float32(9)
# Each is half an SD wide.
_BINS, _TALLIES = 10, 8
_FULL_SCALE = 2.0**30


def _standardised(values: np.ndarray, weights: Weights) -> np.ndarray:
    return (values - mean(values, weights)) / (np.sqrt(variance(values, weights)) or 1)


def signals(
    controls: Controls,
    row_sets: Sequence[np.ndarray],
    targets: Sequence[np.ndarray],
    weights: Sequence[Weights] | None = None,
) -> np.ndarray:
    """A squared correlation for each set of rows and each column.

    It is the best of three: the target with x, with x², and the target's absolute deviation with
    x². The last sees the columns of an interaction that has no main effects. `targets` and
    `weights` go with the rows.
    """
    levels, deviations = [], []
    for target, own in zip(targets, weights or [None] * len(targets), strict=True):
        centred = _standardised(target, own)
        levels.append(weighted(centred, own))
        deviations.append(weighted(_standardised(np.abs(centred), own), own))
    level_and_spread = controls.spread([*row_sets, *row_sets], levels + deviations)
    level = level_and_spread[: len(row_sets)]
    linear = np.empty((len(row_sets), controls.p), np.float32)
    curved = np.empty((2 * len(row_sets), controls.p), np.float32)
    for part in chunks(controls.p, controls.n):
        squares = _capped_squares(controls.columns[part])
        scatter = np.einsum("ji,ji->j", squares, squares) / controls.n - squares.mean(axis=1) ** 2
        linear[:, part] = np.square(level @ controls.columns[part].T)
        curved[:, part] = np.square(level_and_spread @ squares.T) / np.maximum(scatter, 0.05)
    curvature, spread = np.split(curved, 2)
    return np.maximum(linear, np.maximum(_CURVATURE_WEIGHT * curvature, _SPREAD_WEIGHT * spread))


@kernel
def _capped_squares(columns: np.ndarray) -> np.ndarray:
    squares = np.empty(columns.shape, np.float32)
    for j in range(len(columns)):
        for i in range(columns.shape[1]):
            square = columns[j, i] * columns[j, i]
            squares[j, i] = square if square < _LARGEST_SQUARE else _LARGEST_SQUARE
    return squares


def shape_signals(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each centred target and each column, the share of the variance that ten bins explain.

    Less what chance would. This sees waves and bands that no correlation does.
    """
    # Whole numbers let one addition serve a bin's sum and its count.
    scales = _FULL_SCALE / np.abs(targets).sum(axis=1, keepdims=True)
    packed = (np.rint(targets * scales).astype(np.int64) << 32) + 1
    totals = _binned(columns, np.ascontiguousarray(packed))
    sums, counts = (totals >> 32) / scales[:, :, None], totals & 0xFFFFFFFF
    explained = (sums * sums / np.maximum(counts, 1)).sum(axis=2)
    chance = (np.count_nonzero(counts, axis=2) - 1) / targets.shape[1]
    return explained / np.square(targets).sum(axis=1, keepdims=True) - chance


@kernel
def _binned(columns: np.ndarray, packed: np.ndarray) -> np.ndarray:
    n = columns.shape[1]
    totals = np.zeros((len(packed), len(columns), _BINS), np.int64)
    # Neighbouring rows have separate tallies, so that none waits for the last.
    slots, tallies = np.empty(n, np.uint8), np.empty(_TALLIES * _BINS, np.int64)
    for j in range(len(columns)):
        for i in range(n):
            place = np.int32(np.float32(2) * columns[j, i] + np.float32(_BINS / 2))
            slots[i] = _TALLIES * min(max(place, np.int32(0)), np.int32(_BINS - 1)) + i % _TALLIES
        for k, values in enumerate(packed):
            tallies[:] = 0
            for i in range(n):
                tallies[slots[i]] += values[i]
            for slot in range(len(tallies)):
                totals[k, j, slot // _TALLIES] += tallies[slot]
    return totals


def strongest(signal: np.ndarray, count: int) -> np.ndarray:
    """The columns with the largest signals, best first."""
    top = (
        np.argpartition(signal, -count)[-count:] if count < len(signal) else np.arange(len(signal))
    )
    return top[np.argsort(-signal[top], kind="stable")]


def screen(batch: Batch) -> dict[Task, np.ndarray]:
    """For each task, the signals on each inner split's fitting rows, then on all training rows."""

    def compute() -> dict[Task, np.ndarray]:
        def key(task: Task, rows: np.ndarray) -> tuple[int, int, bytes]:
            return id(task.target), id(task.weights), rows.tobytes()

        sets = {t: [*(split.fit for split in t.splits), t.train] for t in batch.tasks}
        # Where the inner folds are the other outer folds, two tasks have the same fitting rows.
        distinct = {key(t, rows): (t, rows) for t in sets for rows in sets[t]}
        pairs = distinct.values()
        targets, weights = [t.target[r] for t, r in pairs], [t.weights_on(r) for t, r in pairs]
        lines = signals(batch.controls, [rows for _, rows in pairs], targets, weights)
        found = dict(zip(distinct, lines, strict=True))
        return {t: np.array([found[key(t, rows)] for rows in sets[t]]) for t in sets}

    return batch.shared("signals", compute)


def screened_columns(batch: Batch, count: int) -> dict[Task, list[np.ndarray]]:
    """The `count` strongest columns, in the order of `screen`; all of them if there are no more."""
    if batch.controls.p <= count:
        return {t: [np.arange(batch.controls.p)] * (len(t.splits) + 1) for t in batch.tasks}
    return {t: [strongest(line, count) for line in lines] for t, lines in screen(batch).items()}


def tree_columns(batch: Batch) -> dict[Task, list[np.ndarray]]:
    """The columns for tuned trees: more rows can tell more of them apart."""
    rows = min(len(task.train) for task in batch.tasks)
    return screened_columns(batch, 32 if rows < 2000 else 64)
