"""Estimators that choose controls with the lasso, after Belloni, Chernozhukov and Hansen (2011)."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.estimators.ols import control_basis, regress, treatment_residual, unit_columns
from dmlsweep.estimators.options import PenaltyOptions
from dmlsweep.learners.controls import chunks
from dmlsweep.learners.rigorous import Selector


def lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> Estimate:
    """The lasso's own coefficient of D. It has no standard error, so it takes post-lasso's."""
    selector, numbers = _selector(data, rng, options)
    support, coefficients = selector.select(data.y, unpenalised=data.d)
    refit = _refit(data, outcome=numbers[support])
    adjusted = data.y - data.y.mean() - coefficients[support] @ selector.columns[support]
    d = data.d - data.d.mean()
    return replace(refit, estimate=float(d @ adjusted / (d @ d)))


def post_lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> Estimate:
    selector, numbers = _selector(data, rng, options)
    return _refit(data, outcome=numbers[selector.select(data.y, unpenalised=data.d).support])


def indirect_post_lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> Estimate:
    selector, numbers = _selector(data, rng, options)
    chosen = numbers[selector.select(data.d).support]
    v = treatment_residual(data, control_basis(data.x[:, chosen]))
    no_controls = data.x[:, :0]
    fit = regress(Data(data.y, v, no_controls, clusters=data.clusters), no_controls)
    return replace(fit, selected={"treatment": _names(data, chosen)})


def double_selection(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> Estimate:
    selector, numbers = _selector(data, rng, options)
    return _refit(
        data,
        outcome=numbers[selector.select(data.y).support],
        treatment=numbers[selector.select(data.d).support],
    )


def _selector(
    data: Data, rng: np.random.Generator, options: PenaltyOptions
) -> tuple[Selector, np.ndarray]:
    """A selector on the controls that vary, and their column numbers in X."""
    columns = np.empty((data.p, data.n), np.float32)
    numbers: list[int] = []
    for part in chunks(data.p, data.n):
        block, varying = unit_columns(data.x[:, part])
        lines = columns[len(numbers) : len(numbers) + len(varying)]
        np.multiply(block.T, np.sqrt(data.n), out=lines, casting="same_kind")
        numbers += (part.start + varying).tolist()
    return Selector(columns[: len(numbers)], dict(options), rng), np.array(numbers, dtype=int)


def _refit(data: Data, **chosen: np.ndarray) -> Estimate:
    """Least squares on the union of the selections, which are keyed by nuisance."""
    fit = regress(data, data.x[:, np.unique(np.concatenate(list(chosen.values())))])
    return replace(fit, selected={key: _names(data, numbers) for key, numbers in chosen.items()})


def _names(data: Data, numbers: np.ndarray) -> tuple[str, ...]:
    return tuple(map(data.control_name, numbers))
