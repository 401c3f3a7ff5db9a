"""The super learner: a weighted mean of several learners' predictions.

With out-of-fold predictions f₁, …, f_k of a target y, the weights w solve

    minimise ‖y − Σⱼ wⱼfⱼ‖²  subject to  wⱼ ≥ 0 and Σⱼ wⱼ = 1

(van der Laan, Polley and Hubbard, 2007). `run_library` makes the predictions, and
`stacking_weights` solves for w.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from dmlsweep.core.parallel import one_library_thread
from dmlsweep.errors import InputError
from dmlsweep.learners import registry
from dmlsweep.learners.faults import machine_fault
from dmlsweep.learners.task import Batch, Prediction, Task

# The user's request or the installation is at fault, so leaving the learner out would hide it.
_FATAL_ERRORS = (InputError, ImportError, NumbaError)
# A prediction may lie outside the range of the training rows' targets by this share of that range.
_EXTRAPOLATION = 0.25


class LibraryPredictions(NamedTuple):
    """What a library of learners gave on one batch."""

    # For each learner that ran, by its index in the library: a prediction for each task.
    predictions: dict[int, list[Prediction]]
    # For each learner that failed: its name and its error.
    failures: list[str]


def run_library(batch: Batch) -> LibraryPredictions:
    """Run every learner. One that fails on these data is recorded and left out, unless all fail.

    A fault of the machine or of the installation is raised, lest it change the stack's numbers.
    """
    candidates = LibraryPredictions({}, [])
    for index, name in enumerate(registry.names(batch.library)):
        try:
            candidates.predictions[index] = _run_learner(batch.library[index], batch)
        except Exception as error:
            fault = machine_fault(error)
            if fault is error:
                raise
            if fault is not None:
                raise fault from error
            all_failed = index == len(batch.library) - 1 and not candidates.predictions
            if all_failed or isinstance(error, _FATAL_ERRORS):
                raise
            candidates.failures.append(f"{name}: {type(error).__name__}: {error}")
    return candidates


def _run_learner(learner: Any, batch: Batch) -> list[Prediction]:
    predictions = _with_inner_predictions(learner, batch)
    for test, inner in predictions:
        if not np.isfinite(test).all() or (inner is not None and not np.isfinite(inner).all()):
            raise ArithmeticError("some predictions are not finite")
    if registry.is_bounded(learner):
        return list(map(_clipped, batch.tasks, predictions))
    return predictions


def _with_inner_predictions(learner: Any, batch: Batch) -> list[Prediction]:
    """Run a learner, and refit it on each inner split if it gave no inner predictions itself."""
    predict = registry.load(learner)
    with one_library_thread():
        predictions = predict(batch)
        pairs = list(zip(batch.tasks, predictions, strict=True))
        if not any(task.wants_inner and prediction.inner is None for task, prediction in pairs):
            return predictions
        inner_tasks = []
        for task in batch.tasks:
            inner_tasks += task.inner_tasks()
        refits = iter(predict(replace(batch, tasks=inner_tasks)))
    completed = []
    for task, prediction in pairs:
        by_split = [next(refits).test for _ in task.splits]
        completed.append(Prediction(prediction.test, task.in_training_order(by_split)))
    return completed


def _clipped(task: Task, prediction: Prediction) -> Prediction:
    """Limit extrapolation, by which one outlying control could give its row a huge residual."""
    train_target = task.target[task.train]
    allowance = _EXTRAPOLATION * np.ptp(train_target)
    low = train_target.min() - allowance
    high = train_target.max() + allowance
    test, inner = prediction
    return Prediction(test.clip(low, high), None if inner is None else inner.clip(low, high))


def non_negative_slopes(predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(k,): non-negative least squares of `target` (n,) on `predictions` (k, n); no constant."""
    # scipy.optimize is slow to import, and a fit with one learner never needs it.
    from scipy.optimize import nnls

    return nnls(predictions.T, target, maxiter=1000)[0]


def stacking_weights(predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(k,): non-negative least squares on `predictions` (k, n), with weights that sum to one.

    The sum is part of the problem: rescaling free weights would turn a trace of weight for a
    noisy learner into all of it. Fitting the errors to 0 and one more row of ones to 1 gives
    exactly the constrained solution, up to a factor. With errors eⱼ = fⱼ − y, that fit minimises
    ‖Σ wⱼeⱼ‖² + (Σ wⱼ − 1)², and for any given sum only the first term decides the proportions.
    """
    if len(predictions) == 1:
        return np.ones(1)
    errors = predictions - target
    errors = errors / (np.linalg.norm(errors, axis=1).max() or 1)
    augmented = np.column_stack([errors, np.ones(len(errors))])
    weights = non_negative_slopes(augmented, np.r_[np.zeros(len(target)), 1])
    return weights / weights.sum()
