"""Exact least squares, for a few columns."""

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.learners.task import Batch, Prediction


def ols(batch: Batch) -> list[Prediction]:
    found = []
    for task in batch.tasks:
        if batch.controls.p + 1 >= len(task.train):
            raise InfeasibleError(
                f"least squares cannot fit {batch.controls.p} columns to {len(task.train)} rows"
            )
        known, target = batch.controls.take(task.train).astype(float), task.target[task.train]
        centre = known.mean(axis=1, keepdims=True)
        slopes = np.linalg.lstsq((known - centre).T, target - target.mean(), rcond=1e-6)[0]
        found.append(Prediction(target.mean() + slopes @ (batch.controls.take(task.test) - centre)))
    return found
