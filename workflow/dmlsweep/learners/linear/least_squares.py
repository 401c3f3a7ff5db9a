"""Exact least squares, for a few columns: minimise Σᵢ wᵢ(yᵢ − α − xᵢ'β)², for sample weights w."""

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.learners.task import Batch, Prediction
from dmlsweep.learners.weights import mean, square_roots, weighted

# A singular value below this share of the largest counts as zero. The columns were rounded to
# single precision, so an exact collinearity leaves about 1e-7.
_RANK_TOLERANCE = 1e-6


def least_squares_slopes(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(k,): the slopes of `target` (n,) on `columns` (k, n), with no constant.

    If the columns are collinear, this is the solution of least norm.
    """
    return np.linalg.lstsq(columns.T.astype(float, copy=False), target, rcond=_RANK_TOLERANCE)[0]


def ols(batch: Batch) -> list[Prediction]:
    """Regress on all controls and a constant. A binary target gets a linear probability model."""
    controls = batch.controls
    predictions = []
    for task in batch.tasks:
        if controls.p + 1 >= len(task.train):
            raise InfeasibleError(
                f"least squares cannot fit {controls.p} columns to {len(task.train)} rows"
            )
        columns = controls.take(task.train).astype(float)
        target = task.target[task.train]
        weights = task.weights_on(task.train)
        column_means = weighted(columns, weights).mean(axis=1, keepdims=True)
        target_mean = mean(target, weights)
        root_weights = square_roots(weights)
        slopes = least_squares_slopes(
            weighted(columns - column_means, root_weights),
            weighted(target - target_mean, root_weights),
        )
        fitted = target_mean + slopes @ (controls.take(task.test) - column_means)
        predictions.append(Prediction(fitted))
    return predictions
