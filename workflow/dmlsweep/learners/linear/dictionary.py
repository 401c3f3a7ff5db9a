"""A lasso on screened controls, smooth functions of them and their products."""

import numpy as np

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.basis import best_pairs, bounded, curves, many_valued
from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.linear.lasso import FRACTIONS, Tuning, tune, tuned_paths
from dmlsweep.learners.linear.lasso_path import Path
from dmlsweep.learners.linear.path_steps import PENALISED, RELAXED
from dmlsweep.learners.screening import signals, strongest
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import weighted

_LINEAR_COLUMNS = 100
_CURVED_COLUMNS = 12
_PRODUCTS = 48
# A term that is not linear pays this much more penalty, as few of the many are ever needed.
_NONLINEAR_PENALTY = 1.15


def _dictionary(
    task: Task, linear: Path, step: int, residual: np.ndarray, signal: np.ndarray
) -> tuple[Controls, Scaling]:
    """Terms chosen on the rows of a linear path, from its columns and from its residual."""
    controls, rows, priority = linear.controls, linear.rows, signal.copy()
    priority[linear.working] += np.square(linear.coefficients[RELAXED, step, 1:]) / (
        linear.variance or 1
    )
    support = linear.working[linear.coefficients[PENALISED, step, 1:] != 0]
    ranked = strongest(priority, _LINEAR_COLUMNS)
    chosen = np.r_[ranked, np.setdiff1d(support, ranked)]
    columns = controls.take(np.arange(controls.n), chosen, linear.scaling)

    known = columns[: len(ranked), rows]
    factors = bounded(columns[: len(ranked)], known)
    curved = factors[np.flatnonzero(many_valued(known))[:_CURVED_COLUMNS]]
    first, second = best_pairs(known, weighted(residual, task.weights_on(rows))[None], _PRODUCTS)
    terms = Controls(np.vstack([columns, curves(curved), factors[first] * factors[second]]))
    (scaling,) = terms.scalings([rows], task.weights)
    scaling.inverse_sd[len(chosen) :] /= _NONLINEAR_PENALTY
    return terms, scaling


def _predictions(batch: Batch) -> list[tuple[Prediction, Prediction]]:
    linear = tuned_paths(batch, relax=True)
    starts = [
        (t, path, min(t.best[RELAXED], path.steps_done - 1)) for t in linear for path in t.paths
    ]
    residuals = [p.target - p.predict(p.rows, RELAXED, step) for _, p, step in starts]
    weights = [own.task.weights_on(path.rows) for own, path, _ in starts]
    found = signals(batch.controls, [path.rows for _, path, _ in starts], residuals, weights)

    def path(task: Task, index: int) -> Path:
        _, start, step = starts[index]
        terms, scaling = _dictionary(task, start, step, residuals[index], found[index])
        return Path(
            terms, scaling, start.rows, task, FRACTIONS, relax=True, every_step=start.every_step
        )

    def fit(own: Tuning) -> tuple[Prediction, Prediction]:
        paths = [path(own.task, index) for index, start in enumerate(starts) if start[0] is own]
        tuning = Tuning(own.task, paths[:-1], paths[-1])
        tune([tuning])
        return tuning.prediction(PENALISED), tuning.prediction(RELAXED)

    return parallel_map(fit, linear)


def dictionary_lasso(batch: Batch) -> list[Prediction]:
    return [both[PENALISED] for both in batch.shared("dictionary", lambda: _predictions(batch))]


def relaxed_dictionary_lasso(batch: Batch) -> list[Prediction]:
    return [both[RELAXED] for both in batch.shared("dictionary", lambda: _predictions(batch))]
