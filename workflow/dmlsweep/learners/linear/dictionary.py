"""The lasso on a dictionary of terms: screened controls, smooth functions of them, and products.

    fit(x) = α + Σⱼ βⱼxⱼ + Σⱼ Σ_h γⱼₕ h(xⱼ) + Σⱼ Σₖ δⱼₖ xⱼxₖ,

where h runs over the functions in `basis.py`. The loss, the penalty and its cross-validation are
those of `lasso.py`. All such terms would be too many, so a first lasso on the controls alone
decides which are offered. Each path has a dictionary of its own, chosen on its own rows, so that no
validation row helps to choose the terms from which it is predicted.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.basis import (
    best_pairs,
    clip_to_training_range,
    has_many_values,
    nonlinear_terms,
)
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.linear.lasso import (
    PENALTY_FRACTIONS,
    CrossValidatedLasso,
    cross_validate,
    cross_validated_fits,
)
from dmlsweep.learners.linear.lasso_path import PENALISED, RELAXED, LassoPath
from dmlsweep.learners.screening import marginal_signals, strongest
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import weighted

# This many of the best controls enter linearly, as does all of the first lasso's support.
_SCREENED_COLUMNS = 100
# This many of the best that have more than two values also get the smooth functions.
_NONLINEAR_COLUMNS = 12
# This many products of two screened controls enter: those most correlated with the residual.
_PRODUCTS = 48
# A term that is not linear pays this much more penalty, as few of the many are ever needed.
_NONLINEAR_PENALTY = 1.15


class _FirstLasso(NamedTuple):
    """One path on the controls alone, at the step that is best for its relaxed fit."""

    path: LassoPath
    step: int
    # (len(path.rows),): of the relaxed fit.
    residual: np.ndarray


def dictionary_lasso(batch: Batch) -> list[Prediction]:
    return [by_variant[PENALISED] for by_variant in _shared_predictions(batch)]


def relaxed_dictionary_lasso(batch: Batch) -> list[Prediction]:
    return [by_variant[RELAXED] for by_variant in _shared_predictions(batch)]


def _shared_predictions(batch: Batch) -> list[tuple[Prediction, Prediction]]:
    return batch.shared("dictionary", lambda: _predict_both_variants(batch))


def _predict_both_variants(batch: Batch) -> list[tuple[Prediction, Prediction]]:
    """For each task, the predictions of the penalised and of the relaxed fit."""
    first_lassos: list[_FirstLasso] = []
    # For each task, the indices in `first_lassos` of its inner paths and then of its final path.
    indices: dict[Task, range] = {}
    for fit in cross_validated_fits(batch, relax=True):
        indices[fit.task] = range(len(first_lassos), len(first_lassos) + len(fit.paths))
        for path in fit.paths:
            step = min(fit.best_step[RELAXED], path.steps_done - 1)
            residual = path.target - path.predict(path.rows, RELAXED, step)
            first_lassos.append(_FirstLasso(path, step, residual))
    # One pass over the controls screens them against every residual.
    residual_signals = marginal_signals(
        batch.controls,
        [first.path.rows for first in first_lassos],
        [first.residual for first in first_lassos],
        [first.path.weights for first in first_lassos],
    )

    def predict(task: Task) -> tuple[Prediction, Prediction]:
        *inner, final = (
            _dictionary_path(task, first_lassos[index], residual_signals[index])
            for index in indices[task]
        )
        fit = CrossValidatedLasso(task, inner, final)
        cross_validate([fit])
        return fit.prediction(PENALISED), fit.prediction(RELAXED)

    return parallel_map(predict, batch.tasks)


def _dictionary_path(task: Task, first: _FirstLasso, residual_signal: np.ndarray) -> LassoPath:
    """An unsolved path on the rows of `first`, with the dictionary that `first` suggests.

    A control's importance is its `residual_signal` (p,), a squared correlation with what the first
    lasso missed, plus its squared standardised coefficient in that lasso.
    """
    path = first.path
    importance = residual_signal.copy()
    slopes = path.coefficients[RELAXED, first.step, 1:]
    importance[path.working] += np.square(slopes) / (path.target_variance or 1)
    screened = strongest(importance, _SCREENED_COLUMNS)
    linear = np.r_[screened, np.setdiff1d(path.support(first.step), screened)]

    # The terms are built for all n rows, but every choice reads only the path's rows.
    columns = path.controls.take(np.arange(path.controls.n), linear, path.scaling)
    training = columns[: len(screened), path.rows]
    clipped = clip_to_training_range(columns[: len(screened)], training)
    smooth_terms = nonlinear_terms(
        clipped[np.flatnonzero(has_many_values(training))[:_NONLINEAR_COLUMNS]]
    )
    left, right = best_pairs(training, weighted(first.residual, path.weights)[None], _PRODUCTS)
    dictionary = Controls(np.vstack([columns, smooth_terms, clipped[left] * clipped[right]]))

    (scaling,) = dictionary.scalings([path.rows], task.weights)
    # Shrinking a column by a factor raises its penalty by that factor.
    scaling.inverse_sd[len(linear) :] /= _NONLINEAR_PENALTY
    return LassoPath(
        dictionary,
        scaling,
        path.rows,
        task,
        PENALTY_FRACTIONS,
        relax=True,
        every_step=path.every_step,
    )
