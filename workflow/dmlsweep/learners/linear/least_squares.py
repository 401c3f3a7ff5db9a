"""Exact least squares, for a few columns."""

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.learners.task import Batch, Prediction
from dmlsweep.learners.weights import mean, roots, weighted


def ols(batch: Batch) -> list[Prediction]:
    found = []
    for task in batch.tasks:
        if batch.controls.p + 1 >= len(task.train):
            raise InfeasibleError(
                f"least squares cannot fit {batch.controls.p} columns to {len(task.train)} rows"
            )
        known, target = batch.controls.take(task.train).astype(float), task.target[task.train]
        weights = task.weights_on(task.train)
        centre, level = weighted(known, weights).mean(axis=1, keepdims=True), mean(target, weights)
        known, target = (weighted(v, roots(weights)) for v in (known - centre, target - level))
        slopes = np.linalg.lstsq(known.T, target, rcond=1e-6)[0]
        found.append(Prediction(level + slopes @ (batch.controls.take(task.test) - centre)))
    return found
