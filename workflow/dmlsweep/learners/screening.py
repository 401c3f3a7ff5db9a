"""Rank the columns by their marginal signal, on training rows alone."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.learners.compiled import kernel
from dmlsweep.learners.controls import Controls, chunks
from dmlsweep.learners.task import Batch, Task
from dmlsweep.learners.weights import Weights, mean, variance, weighted

# Most columns act linearly if at all, so curvature and spread need stronger evidence.
_CURVATURE_WEIGHT = 0.7
_SPREAD_WEIGHT = 0.6
# Squares are capped at three SDs, lest one outlying row decide.
_LARGEST_SQUARE = 9
# Each is half an SD wide.
_BINS = 10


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
        squares = np.minimum(np.square(controls.columns[part]), _LARGEST_SQUARE)
        scatter = np.einsum("ji,ji->j", squares, squares) / controls.n - squares.mean(axis=1) ** 2
        linear[:, part] = np.square(level @ controls.columns[part].T)
        curved[:, part] = np.square(level_and_spread @ squares.T) / np.maximum(scatter, 0.05)
    curvature, spread = np.split(curved, 2)
    return np.maximum(linear, np.maximum(_CURVATURE_WEIGHT * curvature, _SPREAD_WEIGHT * spread))


@kernel
def shape_signals(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each column, the share of a centred target's variance that ten bins of it explain.

    Less what chance would. This sees waves and bands that no correlation does.
    """
    shares, total = np.empty(len(columns)), np.square(target).sum()
    for j in range(len(columns)):
        sums, counts = np.zeros(_BINS), np.zeros(_BINS)
        for i in range(len(target)):
            place = min(max(int(2 * columns[j, i] + _BINS / 2), 0), _BINS - 1)
            sums[place] += target[i]
            counts[place] += 1
        chance = (np.count_nonzero(counts) - 1) / len(target)
        shares[j] = (sums * sums / np.maximum(counts, 1)).sum() / total - chance
    return shares


def strongest(signal: np.ndarray, count: int) -> np.ndarray:
    """The columns with the largest signals, best first."""
    top = (
        np.argpartition(signal, -count)[-count:] if count < len(signal) else np.arange(len(signal))
    )
    return top[np.argsort(-signal[top], kind="stable")]


def screen(batch: Batch) -> dict[Task, np.ndarray]:
    """For each task, the signals on each inner split's fitting rows, then on all training rows."""

    def compute() -> dict[Task, np.ndarray]:
        pairs = [(t, rows) for t in batch.tasks for rows in (*(s.fit for s in t.splits), t.train)]
        targets, weights = [t.target[r] for t, r in pairs], [t.weights_on(r) for t, r in pairs]
        found = signals(batch.controls, [rows for _, rows in pairs], targets, weights)
        ends = np.cumsum([len(task.splits) + 1 for task in batch.tasks])
        return dict(zip(batch.tasks, np.split(found, ends[:-1]), strict=True))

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
