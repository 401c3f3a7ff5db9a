"""The super learner: a weighted mean of several learners' predictions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from dmlsweep.core.parallel import one_library_thread
from dmlsweep.errors import InputError
from dmlsweep.learners import registry
from dmlsweep.learners.faults import machine_fault
from dmlsweep.learners.task import Batch, Prediction, Task

_NOT_THE_DATA = (InputError, ImportError, NumbaError)


class Candidates(NamedTuple):
    """The predictions of each learner that ran, by its place in the library, then by task."""

    predictions: dict[int, list[Prediction]]
    failures: list[str]


def _with_inner(learner: Any, batch: Batch) -> list[Prediction]:
    """Run a learner, refitting it on each inner split if it gave no inner predictions itself."""
    run = registry.load(learner)
    with one_library_thread():
        found = run(batch)
        if all(
            p.inner is not None or not t.wants_inner
            for t, p in zip(batch.tasks, found, strict=True)
        ):
            return found
        refits = iter(
            run(replace(batch, tasks=[inner for t in batch.tasks for inner in t.refits()]))
        )
    return [
        Prediction(
            prediction.test, task.in_training_order([next(refits).test for _ in task.splits])
        )
        for task, prediction in zip(batch.tasks, found, strict=True)
    ]


def _bounded(task: Task, prediction: Prediction) -> Prediction:
    """One outlying control would otherwise give its row a residual that outweighs all others."""
    known = task.target[task.train]
    low, high = known.min() - np.ptp(known) / 4, known.max() + np.ptp(known) / 4
    test, inner = prediction
    return Prediction(test.clip(low, high), None if inner is None else inner.clip(low, high))


def run_library(batch: Batch) -> Candidates:
    """A learner that fails on these data is left out and recorded, unless it was the last one.

    A fault of the machine or of the installation is raised, lest it change the stack's numbers.
    """
    candidates = Candidates({}, [])
    for place, name in enumerate(registry.names(batch.library)):
        try:
            found = _with_inner(batch.library[place], batch)
            if not all(part is None or np.isfinite(part).all() for both in found for part in both):
                raise ArithmeticError("some predictions are not finite")
            if registry.is_bounded(batch.library[place]):
                found = list(map(_bounded, batch.tasks, found))
            candidates.predictions[place] = found
        except Exception as error:
            if (fault := machine_fault(error)) is not None and fault is not error:
                raise fault from error
            last_chance = place == len(batch.library) - 1 and not candidates.predictions
            if last_chance or fault is error or isinstance(error, _NOT_THE_DATA):
                raise
            candidates.failures.append(f"{name}: {type(error).__name__}: {error}")
    return candidates


def non_negative_slopes(predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls

    return nnls(predictions.T, target, maxiter=1000)[0]


def stacking_weights(predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Non-negative least squares on one learner to a line, with weights that sum to one.

    The sum is part of the problem: rescaling free weights would turn a trace of weight for a
    noisy learner into all of it. Fitting the errors to 0 and one more row of ones to 1 gives
    exactly the constrained solution, up to a factor.
    """
    if len(predictions) == 1:
        return np.ones(1)
    errors = predictions - target
    errors = errors / (np.linalg.norm(errors, axis=1).max() or 1)
    anchored = np.column_stack([errors, np.ones(len(errors))])
    weights = non_negative_slopes(anchored, np.r_[np.zeros(len(target)), 1])
    return weights / weights.sum()
