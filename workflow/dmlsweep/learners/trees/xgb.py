"""Gradient boosting by the xgboost library (Chen and Guestrin, 2016).

The published settings are those of Alanazi's (2022) super learner: a fixed number of rounds on all
columns. The tuned ones use screened columns, and stop early.
"""

import numpy as np
import xgboost as xgb

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.leaf_size import min_leaf_hessian

# This is also the most that early stopping may choose.
_PUBLISHED_ROUNDS = 1000
# Early stopping ends after this many rounds without a new best validation loss.
_PATIENCE_ROUNDS = 15
# Bins for each column. The time of a round on all columns grows with their number.
_PUBLISHED_BINS = 32
# The few screened columns can afford more.
_TUNED_BINS = 64


def _parameters(task: Task, bins: int, min_child_weight: float) -> dict[str, object]:
    return {
        "objective": "binary:logistic" if task.binary else "reg:squarederror",
        "max_depth": 4,
        "eta": 0.1,
        "min_child_weight": min_child_weight,
        "max_bin": bins,
        # The tasks already run in parallel.
        "nthread": 1,
    }


def _row_weights(task: Task, rows: np.ndarray) -> np.ndarray | None:
    return None if task.weights is None else task.effective_counts(rows)


def _fit_published(batch: Batch, task: Task) -> Prediction:
    train = xgb.QuantileDMatrix(
        batch.controls.take(task.train).T,
        task.target[task.train],
        weight=_row_weights(task, task.train),
        max_bin=_PUBLISHED_BINS,
        nthread=1,
    )
    parameters = _parameters(task, _PUBLISHED_BINS, min_child_weight=10)
    model = xgb.train(parameters, train, _PUBLISHED_ROUNDS)
    return Prediction(model.inplace_predict(batch.controls.take(task.test).T).astype(float))


def _matrix(batch: Batch, task: Task, rows: np.ndarray, columns: np.ndarray) -> xgb.DMatrix:
    x = batch.controls.take(rows, columns).T
    return xgb.DMatrix(x, task.target[rows], weight=_row_weights(task, rows), nthread=1)


def _best_rounds(
    batch: Batch, task: Task, columns: np.ndarray, parameters: dict[str, object]
) -> int:
    """Return the number of rounds with the least squared error on the first inner split."""
    rows, validation = task.splits[0]
    fit_matrix = _matrix(batch, task, rows, columns)
    validation_matrix = _matrix(batch, task, validation, columns)
    model = xgb.Booster(parameters, [fit_matrix, validation_matrix])
    losses = []
    for index in range(_PUBLISHED_ROUNDS):
        model.update(fit_matrix, index)
        errors = model.predict(validation_matrix) - task.target[validation]
        losses.append(task.total_loss(np.square(errors), validation))
        if index - np.argmin(losses) >= _PATIENCE_ROUNDS:
            break
    return int(np.argmin(losses)) + 1


def _fit_tuned(batch: Batch, task: Task, screened: list[np.ndarray]) -> Prediction:
    """`screened` holds the columns for each inner split, and last those for all training rows."""
    parameters = _parameters(task, _TUNED_BINS, min_leaf_hessian(task))
    rounds = _best_rounds(batch, task, screened[0], parameters)
    model = xgb.train(parameters, _matrix(batch, task, task.train, screened[-1]), rounds)
    test = batch.controls.take(task.test, screened[-1]).T
    return Prediction(model.inplace_predict(test).astype(float))


def xgboost(batch: Batch) -> list[Prediction]:
    if batch.uses_published_settings:
        return parallel_map(lambda task: _fit_published(batch, task), batch.tasks)
    screened = tree_columns(batch)
    return parallel_map(lambda task: _fit_tuned(batch, task, screened[task]), batch.tasks)
