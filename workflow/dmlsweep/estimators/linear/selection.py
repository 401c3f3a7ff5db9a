"""Estimators that choose controls with the lasso, after Belloni, Chernozhukov and Hansen (2011)."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import unit_columns
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.linear.final_stage import treatment_residual
from dmlsweep.estimators.linear.ols import regress
from dmlsweep.estimators.options import PenaltyOptions
from dmlsweep.learners.controls import chunks
from dmlsweep.learners.linear.rigorous import LassoSelection, Selector


class _Lasso:
    """Selects among the controls, under the data's weights and beyond its absorbed effects."""

    def __init__(self, data: Data, rng: np.random.Generator, options: PenaltyOptions) -> None:
        self.span = span = Span.of(data).extended(contrasts.group_dummies(data))
        plain = span.rank == 1 and span.weights is None
        columns = np.empty((data.p, data.n), np.float32)
        numbers: list[int] = []
        for part in chunks(data.p, data.n):
            block, varying = unit_columns(data.x[:, part])
            if not plain:
                block = span.residual(block.T).T
                lengths = np.linalg.norm(block, axis=0)
                kept = lengths > COLLINEAR
                block, varying = block[:, kept] / lengths[kept], varying[kept]
            lines = columns[len(numbers) : len(numbers) + len(varying)]
            np.multiply(block.T, np.sqrt(data.n), out=lines, casting="same_kind")
            numbers += (part.start + varying).tolist()
        root = None if span.weights is None else span.root
        self.selector = Selector(columns[: len(numbers)], dict(options), rng, root)
        # The column of X behind each of the selector's.
        self.numbers = np.array(numbers, dtype=int)

    def fit(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> LassoSelection:
        free = None if unpenalised is None else treatment_residual(unpenalised, self.span)
        return self.selector.select(self.span.residual(target), free)

    def chosen(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> np.ndarray:
        return self.numbers[self.fit(target, unpenalised).support]


def lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> list[Estimate]:
    """The lasso's own coefficient of D. It has no standard error, so it takes post-lasso's."""
    model = _Lasso(data, rng, options)
    support, coefficients = model.fit(data.y, unpenalised=data.d)
    (refit,) = _refit(data, options, outcome=model.numbers[support])
    y, d = model.span.residual(np.array([data.y, data.d]))
    adjusted = y - coefficients[support] @ model.selector.columns[support]
    return [replace(refit, estimate=float(d @ adjusted / (d @ d)))]


def post_lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> list[Estimate]:
    return _refit(data, options, outcome=_Lasso(data, rng, options).chosen(data.y, data.d))


def indirect_post_lasso(
    data: Data, rng: np.random.Generator, options: PenaltyOptions
) -> list[Estimate]:
    model = _Lasso(data, rng, options)
    chosen = model.chosen(data.d)
    v = model.span.unscaled(treatment_residual(data.d, model.span.extended(data.x[:, chosen])))
    (fit,) = regress(replace(data, d=v), data.x[:, :0], options)
    return [replace(fit, selected={"treatment": _names(data, chosen)})]


def double_selection(
    data: Data, rng: np.random.Generator, options: PenaltyOptions
) -> list[Estimate]:
    model, lines = _Lasso(data, rng, options), contrasts.treatments(data)
    outcome = model.chosen(data.y)
    if data.groups is not None:
        lines = np.vstack([lines, contrasts.by_group(lines, data)])
    treatment = np.unique(np.concatenate([model.chosen(line) for line in lines]))
    return _refit(data, options, outcome=outcome, treatment=treatment)


def _refit(data: Data, options: PenaltyOptions, **chosen: np.ndarray) -> list[Estimate]:
    """Least squares on the union of the selections, which are keyed by nuisance."""
    fits = regress(data, data.x[:, np.unique(np.concatenate(list(chosen.values())))], options)
    selected = {key: _names(data, numbers) for key, numbers in chosen.items()}
    return [replace(fit, selected=selected) for fit in fits]


def _names(data: Data, numbers: np.ndarray) -> tuple[str, ...]:
    return tuple(map(data.control_name, numbers))
