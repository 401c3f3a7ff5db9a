"""Boosting by the xgboost library: as published, or on screened columns and stopped early."""

import numpy as np
import xgboost as xgb

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.boosting import least_leaf

_PUBLISHED_ROUNDS = 1000
_PATIENCE = 15


def _parameters(task: Task) -> dict[str, object]:
    return {
        "objective": "binary:logistic" if task.binary else "reg:squarederror",
        "max_depth": 4,
        "eta": 0.1,
        "min_child_weight": 10,
        "max_bin": 32,
        "nthread": 1,
    }


def _counts(task: Task, rows: np.ndarray) -> np.ndarray | None:
    return None if task.weights is None else task.counts(rows)


def _published(batch: Batch, task: Task) -> Prediction:
    x, y = batch.controls.take(task.train).T, task.target[task.train]
    matrix = xgb.QuantileDMatrix(x, y, weight=_counts(task, task.train), max_bin=32, nthread=1)
    model = xgb.train(_parameters(task), matrix, _PUBLISHED_ROUNDS)
    return Prediction(model.inplace_predict(batch.controls.take(task.test).T).astype(float))


def _tuned(batch: Batch, task: Task, screened: list[np.ndarray]) -> Prediction:
    """The first inner split finds the number of rounds for a fit on all training rows."""

    def matrix(rows: np.ndarray, chosen: np.ndarray) -> xgb.DMatrix:
        x = batch.controls.take(rows, chosen).T
        return xgb.DMatrix(x, task.target[rows], weight=_counts(task, rows), nthread=1)

    parameters = _parameters(task) | {"max_bin": 64, "min_child_weight": least_leaf(task)}
    rows, validation = task.splits[0]
    fit, held = matrix(rows, screened[0]), matrix(validation, screened[0])
    trial, losses = xgb.Booster(parameters, [fit, held]), []
    for round_ in range(_PUBLISHED_ROUNDS):
        trial.update(fit, round_)
        losses.append(
            task.total(np.square(trial.predict(held) - task.target[validation]), validation)
        )
        if round_ - np.argmin(losses) >= _PATIENCE:
            break
    model = xgb.train(parameters, matrix(task.train, screened[-1]), int(np.argmin(losses)) + 1)
    test = batch.controls.take(task.test, screened[-1]).T
    return Prediction(model.inplace_predict(test).astype(float))


def xgboost(batch: Batch) -> list[Prediction]:
    if batch.published:
        return parallel_map(lambda task: _published(batch, task), batch.tasks)
    screened = tree_columns(batch)
    return parallel_map(lambda task: _tuned(batch, task, screened[task]), batch.tasks)
