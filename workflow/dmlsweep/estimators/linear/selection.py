"""Estimators that choose controls with the lasso, after Belloni, Chernozhukov and Hansen (2011).

Only double selection is valid in general. The others omit controls that predict D strongly and Y
weakly, or the reverse, and are here because Raina (2024) compares them.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import unit_columns
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.linear.coefficients import checked_residual
from dmlsweep.estimators.linear.ols import regress
from dmlsweep.estimators.options import PenaltyOptions
from dmlsweep.inference.draft import Draft
from dmlsweep.learners.controls import column_blocks
from dmlsweep.learners.linear.rigorous import LassoSelection, RigorousLasso


def lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> list[Draft]:
    """The lasso's own, unpenalised coefficient of D. It has no SE, so it takes post-lasso's."""
    controls = _ControlLasso(data, rng, options)
    support, coefficients = controls.fit(data.y, unpenalised=data.d)
    (refit,) = _refit(data, options, outcome=controls.column_numbers[support])
    y, d = controls.fixed_effects.residual(np.array([data.y, data.d]))
    adjusted = y - coefficients[support] @ controls.selector.columns[support]
    return [replace(refit, estimate=float(d @ adjusted / (d @ d)))]


def post_lasso(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> list[Draft]:
    """Least squares with the controls that a lasso of Y on D and X selects."""
    selected = _ControlLasso(data, rng, options).select(data.y, unpenalised=data.d)
    return _refit(data, options, outcome=selected)


def indirect_post_lasso(
    data: Data, rng: np.random.Generator, options: PenaltyOptions
) -> list[Draft]:
    """Least squares of Y on D's residual from the controls that a lasso of D selects."""
    controls = _ControlLasso(data, rng, options)
    selected = controls.select(data.d)
    span = controls.fixed_effects.extended(data.x[:, selected])
    v = span.unscaled(checked_residual(data.d, span))
    (draft,) = regress(replace(data, d=v), data.x[:, :0], options)
    return [replace(draft, selected={"treatment": _names(data, selected)})]


def double_selection(data: Data, rng: np.random.Generator, options: PenaltyOptions) -> list[Draft]:
    """Least squares with every control that a lasso of Y or a lasso of D selects."""
    controls = _ControlLasso(data, rng, options)
    for_outcome = controls.select(data.y)
    treatments = contrasts.treatments(data)
    if data.groups is not None:
        treatments = np.vstack([treatments, contrasts.interacted_with_groups(treatments, data)])
    for_treatment = np.unique(np.concatenate([controls.select(each) for each in treatments]))
    return _refit(data, options, outcome=for_outcome, treatment=for_treatment)


class _ControlLasso:
    """Lassos on the controls, under the data's weights, with fixed effects partialled out."""

    def __init__(self, data: Data, rng: np.random.Generator, options: PenaltyOptions) -> None:
        span = Span.of_fixed_effects(data).extended(contrasts.group_dummies(data))
        # (p, n) in single precision, filled a block at a time to spare a copy of x in double.
        columns = np.empty((data.p, data.n), np.float32)
        numbers: list[int] = []
        for block in column_blocks(data.p, data.n):
            unit, varying = unit_columns(data.x[:, block])
            if span.rank > 1 or span.weights is not None:
                unit = span.residual(unit.T).T
                lengths = np.linalg.norm(unit, axis=0)
                kept = lengths > COLLINEAR
                unit, varying = unit[:, kept] / lengths[kept], varying[kept]
            destination = columns[len(numbers) : len(numbers) + len(varying)]
            np.multiply(unit.T, np.sqrt(data.n), out=destination, casting="same_kind")
            numbers += (block.start + varying).tolist()
        root_weights = None if span.weights is None else span.root_weights
        self.fixed_effects = span
        self.selector = RigorousLasso(columns[: len(numbers)], dict(options), rng, root_weights)
        # The column of x behind each of the selector's.
        self.column_numbers = np.array(numbers, dtype=int)

    def fit(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> LassoSelection:
        if unpenalised is not None:
            unpenalised = checked_residual(unpenalised, self.fixed_effects)
        return self.selector.select(self.fixed_effects.residual(target), unpenalised)

    def select(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> np.ndarray:
        """The numbers of the columns of x with a coefficient other than zero."""
        return self.column_numbers[self.fit(target, unpenalised).support]


def _refit(data: Data, options: PenaltyOptions, **selections: np.ndarray) -> list[Draft]:
    """Least squares on the union of the selections, which are keyed by nuisance."""
    union = np.unique(np.concatenate(list(selections.values())))
    names = {nuisance: _names(data, numbers) for nuisance, numbers in selections.items()}
    return [replace(each, selected=names) for each in regress(data, data.x[:, union], options)]


def _names(data: Data, numbers: np.ndarray) -> tuple[str, ...]:
    return tuple(map(data.control_name, numbers))
