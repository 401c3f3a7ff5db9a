"""The partially linear model Y = θD + g(X) + U, as in Robinson (1988).

With the out-of-fold residuals u = Y − Ê[Y|X] and v = D − Ê[D|X], the two scores give

    partialling-out: θ̂ = Σvu / Σv²,    instrumented: θ̂ = Σvu / ΣvD.

With instruments Z, their residuals Z − Ê[Z|X] instrument v.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits
from dmlsweep.estimators.linear.coefficients import (
    coefficient_keys,
    from_residuals,
    no_residual_error,
)
from dmlsweep.estimators.linear.final_stage import FinalStage
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.sensitivity import robustness_value
from dmlsweep.learners.target import Target

# A residual with less than this share of its column's SD means that it was predicted exactly.
_NO_RESIDUAL = 1e-3
# The most by which a prediction is stretched to undo its shrinkage within units.
_LARGEST_SLOPE = 2.0

# (k, n) columns for the "outcome", the "treatment" and any "instrument".
ColumnsByRole = dict[str, np.ndarray]


class PartiallyLinearModel:
    def __init__(self, data: Data, controls: LearnerControls, options: CrossFitOptions) -> None:
        self.data = data
        self.options = options
        self.fixed_effects = controls.fixed_effects
        self.columns = columns_by_role(data)
        if data.absorb is not None and data.groups is not None:
            # Groups share the absorbed effects, so a group's part of the residual of D is not the
            # residual of its part of D, which must be predicted too.
            d = self.columns["treatment"]
            self.columns["treatment"] = np.vstack([d, contrasts.interacted_with_groups(d, data)])
        self.nuisances = nuisances_for(self.columns, data, controls, options)

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        data, options = self.data, self.options
        residuals = {}
        for role, columns in self.columns.items():
            predictions = np.array([fits[role, k].predictions for k in range(len(columns))])
            residuals[role] = self._residuals(columns, predictions)
            vanishes = residuals[role].std(axis=1) <= _NO_RESIDUAL * columns.std(axis=1)
            if role != "outcome" and vanishes.any():
                raise no_residual_error(role)

        jackknife = options.variance == "jackknife"
        stage = FinalStage(
            data.clustering,
            self.fixed_effects,
            jackknife,
            folds.labels if options.pooling == "average" else None,
            np.ones(data.n) if jackknife else folds.cluster_weights(data.clustering),
        )
        effects = []
        for score in options.score:
            effects += self._solve(stage, residuals, score)
        return [with_diagnostics(each, data, self.fixed_effects, residuals) for each in effects]

    def _residuals(self, columns: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """(k, n) scaled residuals from the predictions and from any fixed effects."""
        if self.fixed_effects.rank == 1:
            return (columns - predictions) * self.fixed_effects.root_weights
        columns = self.fixed_effects.residual(columns)
        predictions = self.fixed_effects.residual(predictions)
        if self.data.absorb is not None:
            # A curve fitted to deviations from units' means comes out too flat, so it is rescaled.
            squares = np.square(predictions).sum(axis=1)
            slopes = (columns * predictions).sum(axis=1) / np.where(squares > 0, squares, 1)
            predictions *= slopes.clip(0, _LARGEST_SLOPE)[:, None]
        return columns - predictions

    def _solve(self, stage: FinalStage, residuals: ColumnsByRole, score: str) -> list[Effect]:
        data, rank = self.data, self.fixed_effects.rank
        (u,) = residuals["outcome"]
        v, v_by_group = np.split(residuals["treatment"], [len(contrasts.arm_names(data))])
        z = residuals.get("instrument")
        keys = coefficient_keys(data, score, by_group=False)
        if score == "instrumented":
            d = data.d if rank == 1 else self.fixed_effects.residual(data.d)
            effects = stage.effects(keys, u, d[None], instruments=v)
        else:
            effects = from_residuals(data, stage, keys, u, v, z)

        if data.groups is not None:
            if not len(v_by_group):
                v_by_group = contrasts.interacted_with_groups(v, data)
            z_by_group = None if z is None else contrasts.interacted_with_groups(z, data)
            keys = coefficient_keys(data, score, by_group=True)
            effects += from_residuals(data, stage, keys, u, v_by_group, z_by_group)

        if rank > 1 and not stage.jackknife and data.clusters is None:
            # The sandwich does not know of the degrees of freedom that fixed effects use.
            inflation = np.sqrt(data.n / (data.n - rank))
            effects = [effect.with_se_times(inflation) for effect in effects]
        if self.options.variance == "published":
            return [_with_published_variance(effects[0], stage, u, v[0])]
        return effects


def columns_by_role(data: Data) -> ColumnsByRole:
    """All the columns that the controls are partialled out of."""
    columns = {"outcome": data.y[None], "treatment": contrasts.treatments(data)}
    if data.instruments is not None:
        columns["instrument"] = data.instruments.T
    return columns


def nuisances_for(
    by_role: ColumnsByRole, data: Data, controls: LearnerControls, options: CrossFitOptions
) -> dict[Any, Nuisance]:
    """Keyed by (role, index). Absorbed effects are removed before the learners see a column."""
    nuisances = {}
    for role, columns in by_role.items():
        if data.absorb is not None:
            columns = controls.fixed_effects.unscaled(controls.fixed_effects.residual(columns))
        for index, column in enumerate(columns):
            nuisances[role, index] = Nuisance(
                role, Target.standardised(column), controls.for_role(role), options.library(role)
            )
    return nuisances


def with_diagnostics(effect: Effect, data: Data, span: Span, residuals: ColumnsByRole) -> Effect:
    """Add the residuals that the effect came from, their R², and its robustness value."""
    columns, constant = columns_by_role(data), Span.constant(data.n, data.sample_weight)
    arm = contrasts.arm_names(data).index(effect.key.arm)
    unscaled, r_squared = {}, {}
    for role, index in (("outcome", 0), ("treatment", arm)):
        residual, centred = residuals[role][index], constant.residual(columns[role][index])
        unscaled[role] = span.unscaled(residual)[None]
        r_squared[role] = float(1 - (residual @ residual) / (centred @ centred))
    effect = effect.with_details(residuals=unscaled, r_squared=r_squared)
    if data.arms is None and data.instruments is None and effect.key.group is None:
        u, v = residuals["outcome"][0], residuals["treatment"][0]
        effect = effect.with_details(robustness_value=robustness_value(effect.estimate, u, v))
    return effect


def _with_published_variance(
    effect: Effect, stage: FinalStage, u: np.ndarray, v: np.ndarray
) -> Effect:
    """Equations 47 and 48 of Alanazi (2022), in which u stands where u − θ̂v belongs.

    Each fold k has σ̂ₖ² = mean(v²u²) / mean(v²)², and SE² = mean(σ̂ₖ² + (θ̂ₖ − θ̂)²) / n.
    """
    n = len(u)
    folds = np.zeros(n, int) if stage.folds is None else stage.folds
    weights = 1.0 if stage.fold_weights is None else stage.fold_weights
    count, weighted_v = folds.max() + 1, v * weights
    influence = weighted_v * u / np.bincount(folds, weighted_v * v)[folds]
    influence *= np.sqrt(np.bincount(folds)[folds] / n / count / weights)
    fold_estimates = count * np.bincount(folds, effect.linear_weights * u)
    between = fold_estimates.var() / n
    return replace(effect, influence=influence, jackknife_influence=None, extra_variance=between)
