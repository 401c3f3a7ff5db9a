"""Marginal screening: rank the columns by how much each, on its own, says about a target.

This is sure independence screening (Fan and Lv, 2008), extended to effects that are not linear.
With x a standardised column, y the target and ȳ its mean, the column's signal is

    max( corr(y, x)²,  0.7 · corr(y, x²)²,  0.6 · corr(|y − ȳ|, x²)² ).

The second term finds curvature. The third finds a column that changes the target's spread, as do
the factors of an interaction without main effects.

Trees and nearest neighbours are fitted to the strongest columns only. Their screening reads the
target at the rows that they are fitted to, never at the rows that they predict.
"""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.standardise import standardised
from dmlsweep.learners.controls import Controls, column_blocks
from dmlsweep.learners.task import Batch, Task
from dmlsweep.learners.weights import Weights, weighted

# Most columns act linearly if at all, so curvature and spread need stronger evidence.
_CURVATURE_WEIGHT = 0.7
_SPREAD_WEIGHT = 0.6
# x² is capped at three SDs, so that one outlying row cannot decide a correlation.
_MAX_SQUARE = np.float32(9)
# A floor for the variance of x², which is zero for a dummy with as many ones as zeros.
_MIN_SQUARE_VARIANCE = 0.05

# `binned_signals` cuts a column into this many bins, each half an SD wide but for the outer two.
_BINS = 10
# Each bin has this many tallies, which rows use in turn, so that no addition waits for the last.
_TALLIES_PER_BIN = 8
# A target's absolute values are scaled to this total, so that any sum of them fits 32 bits.
_FULL_SCALE = 2.0**30


def marginal_signals(
    controls: Controls,
    row_sets: Sequence[np.ndarray],
    targets: Sequence[np.ndarray],
    weights: Sequence[Weights] | None = None,
) -> np.ndarray:
    """Return the signal of every column within each set of rows, as (sets, p).

    Each set has its own target and weights, with one value for each of its rows. The columns keep
    the centre and scale that they have over all rows, so one pass over them serves every set.
    """
    if weights is None:
        weights = [None] * len(targets)
    standard_targets = []
    absolute_deviations = []
    for target, set_weights in zip(targets, weights, strict=True):
        standard = standardised(target, set_weights)
        standard_targets.append(weighted(standard, set_weights))
        absolute = standardised(np.abs(standard), set_weights)
        absolute_deviations.append(weighted(absolute, set_weights))
    # (2 × sets, n), such that a product with a column is a covariance within one set.
    both = controls.averaging_matrix([*row_sets, *row_sets], standard_targets + absolute_deviations)
    targets_only = both[: len(row_sets)]

    linear = np.empty((len(row_sets), controls.p), np.float32)
    quadratic = np.empty((2 * len(row_sets), controls.p), np.float32)
    for part in column_blocks(controls.p, controls.n):
        columns = controls.columns[part]
        squares = _capped_squares(columns)
        variance = np.einsum("ji,ji->j", squares, squares) / controls.n - squares.mean(axis=1) ** 2
        variance = np.maximum(variance, _MIN_SQUARE_VARIANCE)
        linear[:, part] = np.square(targets_only @ columns.T)
        quadratic[:, part] = np.square(both @ squares.T) / variance
    curvature, spread = np.split(quadratic, 2)
    return np.maximum(linear, np.maximum(_CURVATURE_WEIGHT * curvature, _SPREAD_WEIGHT * spread))


@kernel
def _capped_squares(columns: np.ndarray) -> np.ndarray:
    squares = np.empty(columns.shape, np.float32)
    for j in range(len(columns)):
        for i in range(columns.shape[1]):
            square = columns[j, i] * columns[j, i]
            squares[j, i] = square if square < _MAX_SQUARE else _MAX_SQUARE
    return squares


def binned_signals(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the share of each target's variance that each column's bins explain, as (k, p).

    `columns` (p, n) are standardised, and `targets` (k, n) are centred. The share is the
    correlation ratio η² of a one-way analysis of variance, minus about what noise would give:

        Σ_b n_b ȳ_b² / Σ yᵢ² − (B − 1) / n,

    over the B bins that hold any rows, each with n_b rows and a mean of ȳ_b. It finds waves and
    bands, which no correlation with x or x² does.
    """
    # A row is packed into one integer, as target · 2³² + 1, so one addition both sums and counts.
    scales = _FULL_SCALE / np.abs(targets).sum(axis=1, keepdims=True)
    packed = (np.rint(targets * scales).astype(np.int64) << 32) + 1
    totals = _totals_by_bin(columns, np.ascontiguousarray(packed))
    sums = (totals >> 32) / scales[:, :, None]
    counts = totals & 0xFFFFFFFF
    between_bins = (sums * sums / np.maximum(counts, 1)).sum(axis=2)
    expected_of_noise = (np.count_nonzero(counts, axis=2) - 1) / targets.shape[1]
    return between_bins / np.square(targets).sum(axis=1, keepdims=True) - expected_of_noise


@kernel
def _totals_by_bin(columns: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Add up the `packed` targets (k, n) within the bins of `columns` (p, n), as (k, p, bins)."""
    n = columns.shape[1]
    totals = np.zeros((len(packed), len(columns), _BINS), np.int64)
    tally_of_row = np.empty(n, np.uint8)
    tallies = np.empty(_TALLIES_PER_BIN * _BINS, np.int64)
    for j in range(len(columns)):
        for i in range(n):
            unclipped = np.int32(np.float32(2) * columns[j, i] + np.float32(_BINS / 2))
            row_bin = min(max(unclipped, np.int32(0)), np.int32(_BINS - 1))
            tally_of_row[i] = _TALLIES_PER_BIN * row_bin + i % _TALLIES_PER_BIN
        for k, target in enumerate(packed):
            tallies[:] = 0
            for i in range(n):
                tallies[tally_of_row[i]] += target[i]
            for tally in range(len(tallies)):
                totals[k, j, tally // _TALLIES_PER_BIN] += tallies[tally]
    return totals


def strongest(signal: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest signals, the largest first."""
    if count < len(signal):
        top = np.argpartition(signal, -count)[-count:]
    else:
        top = np.arange(len(signal))
    return top[np.argsort(-signal[top], kind="stable")]


def task_signals(batch: Batch) -> dict[Task, np.ndarray]:
    """Return each task's signals, as (inner splits + 1, p). The batch's learners share them.

    They are computed on each inner split's fitting rows, and last on all training rows.
    """
    return batch.shared("signals", lambda: _compute_task_signals(batch))


def _compute_task_signals(batch: Batch) -> dict[Task, np.ndarray]:
    row_sets: list[np.ndarray] = []
    targets = []
    weights = []
    index_of_set: dict[tuple[int, int, bytes], int] = {}
    indices_of_task: dict[Task, list[int]] = {task: [] for task in batch.tasks}
    for task, indices in indices_of_task.items():
        for rows in [*(split.fit for split in task.splits), task.train]:
            # Where the inner folds are the other outer folds, two tasks fit on the same rows.
            key = (id(task.target), id(task.weights), rows.tobytes())
            if key not in index_of_set:
                index_of_set[key] = len(row_sets)
                row_sets.append(rows)
                targets.append(task.target[rows])
                weights.append(task.weights_on(rows))
            indices.append(index_of_set[key])
    all_signals = marginal_signals(batch.controls, row_sets, targets, weights)
    return {task: all_signals[indices] for task, indices in indices_of_task.items()}


def tree_columns(batch: Batch) -> dict[Task, list[np.ndarray]]:
    """Return the columns for tuned trees: for each task, a list in the order of `task_signals`."""
    # With more rows, trees can tell more columns apart. The boosting kernel takes at most 64.
    fewest_rows = min(len(task.train) for task in batch.tasks)
    count = 32 if fewest_rows < 2000 else 64
    columns = {}
    for task in batch.tasks:
        if batch.controls.p <= count:
            columns[task] = [np.arange(batch.controls.p)] * (len(task.splits) + 1)
        else:
            columns[task] = [strongest(signal, count) for signal in task_signals(batch)[task]]
    return columns
