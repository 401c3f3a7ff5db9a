"""Y = θD + g(X) + U, from the out-of-fold residuals of Y, of D and of any instruments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFit
from dmlsweep.estimators.linear.final_stage import (
    FinalStage,
    keys,
    reproduced,
    with_negative_weights,
)
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.sensitivity import robustness_value
from dmlsweep.inference.variance import Effect
from dmlsweep.learners.target import Target

# A learner that leaves less than this share of a column's SD has reproduced it.
_NOTHING_LEFT = 1e-3
# The most by which a prediction is stretched to undo its shrinking within units.
_LARGEST_SLOPE = 2.0

Lines = dict[str, np.ndarray]


def lines_by_role(data: Data) -> Lines:
    """All that the controls are taken out of, one column to a line."""
    lines = {"outcome": data.y[None], "treatment": contrasts.treatments(data)}
    return lines if data.instruments is None else lines | {"instrument": data.instruments.T}


def nuisances_for(
    lines: Lines, data: Data, view: LearnerControls, options: CrossFitOptions
) -> dict[Any, Nuisance]:
    """Keyed by role and line. Absorbed effects are taken out before the learners see a column."""
    nuisances = {}
    for role, block in lines.items():
        controls = view.for_outcome if role == "outcome" else view.for_treatment
        if data.absorb is not None:
            block = view.fixed.unscaled(view.fixed.residual(block))
        library = options.libraries[role != "outcome"]
        for index, line in enumerate(block):
            nuisances[role, index] = Nuisance(role, Target.standardised(line), controls, library)
    return nuisances


def diagnostics(data: Data, span: Span, residuals: Lines, effect: Effect) -> Effect:
    """The effect with the very residuals that it came from, and what they say."""
    lines, whole = lines_by_role(data), Span.constant(data.n, data.sample_weight)
    place = contrasts.arm_names(data).index(effect.key.arm)
    own = {"outcome": 0, "treatment": place}
    u, v = residuals["outcome"][0], residuals["treatment"][place]
    plain = data.arms is None and data.instruments is None and effect.key.group is None
    return effect.detailed(
        residuals={role: span.unscaled(residuals[role][k])[None] for role, k in own.items()},
        r_squared={
            role: float(1 - _length(residuals[role][k]) / _length(whole.residual(lines[role][k])))
            for role, k in own.items()
        },
        robustness_value=robustness_value(effect.estimate, u, v) if plain else None,
    )


def _length(line: np.ndarray) -> float:
    return line @ line


class PartiallyLinearModel:
    def __init__(self, data: Data, view: LearnerControls, options: CrossFitOptions) -> None:
        self.data, self.fixed, self.options = data, view.fixed, options
        self.lines = lines_by_role(data)
        if data.absorb is not None and data.groups is not None:
            # Groups share the absorbed effects, so a group's part of a residual is not the
            # residual of its part.
            d = self.lines["treatment"]
            self.lines["treatment"] = np.vstack([d, contrasts.by_group(d, data)])
        self.nuisances = nuisances_for(self.lines, data, view, options)

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        residuals = {}
        for role, block in self.lines.items():
            predictions = np.array([fits[role, k].predictions for k in range(len(block))])
            rest = residuals[role] = self._residuals(block, predictions)
            if role != "outcome" and any(rest.std(axis=1) <= _NOTHING_LEFT * block.std(axis=1)):
                raise reproduced(role)
        jackknife = self.options.variance == "jackknife"
        regression = FinalStage(
            self.data.clusters,
            self.fixed,
            jackknife,
            folds.labels if self.options.pooling == "average" else None,
            folds.cluster_weights(None if jackknife else self.data.clusters),
        )
        effects = [
            e for score in self.options.score for e in self._solve(regression, residuals, score)
        ]
        return [diagnostics(self.data, self.fixed, residuals, effect) for effect in effects]

    def _residuals(self, lines: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        if self.fixed.rank == 1:
            return (lines - predictions) * self.fixed.root
        lines, predictions = self.fixed.residual(lines), self.fixed.residual(predictions)
        if self.data.absorb is not None:
            # A curve fitted to deviations from units' means comes out too flat.
            lengths = np.square(predictions).sum(axis=1)
            slopes = (lines * predictions).sum(axis=1) / np.where(lengths > 0, lengths, 1)
            predictions *= slopes.clip(0, _LARGEST_SLOPE)[:, None]
        return lines - predictions

    def _solve(self, regression: FinalStage, residuals: Lines, score: str) -> list[Effect]:
        data, effects = self.data, []
        (u,), arms = residuals["outcome"], len(contrasts.arm_names(data))
        for grouped in (False, True)[: 1 + (data.groups is not None)]:
            v, z = residuals["treatment"][:arms], residuals.get("instrument")
            if grouped:
                own = residuals["treatment"][arms:]
                v = own if len(own) else contrasts.by_group(v, data)
                z = z if z is None else contrasts.by_group(z, data)
            names = keys(data, score, grouped)
            if z is not None:
                effects += regression.instrumented(names, u, v, z)
            elif score == "instrumented":
                d = data.d if self.fixed.rank == 1 else self.fixed.residual(data.d)
                effects += regression.effects(names, u, d[None], v)
            else:
                effects += with_negative_weights(data, regression.effects(names, u, v))
        if self.fixed.rank > 1 and not regression.jackknife and data.clusters is None:
            # The sandwich does not know of the degrees of freedom that fixed effects use.
            inflation = np.sqrt(data.n / (data.n - self.fixed.rank))
            effects = [effect.scaled_error(inflation) for effect in effects]
        if self.options.variance == "published":
            return [_as_published(effects[0], regression, u, v[0])]
        return effects


def _as_published(effect: Effect, regression: FinalStage, u: np.ndarray, v: np.ndarray) -> Effect:
    """Equations 47 and 48 of Alanazi (2022), in which u stands where the residual belongs."""
    blocks = np.zeros(len(u), int) if regression.blocks is None else regression.blocks
    weights = 1.0 if regression.fold_weights is None else regression.fold_weights
    count, instrument = blocks.max() + 1, v * weights
    influence = instrument * u / np.bincount(blocks, instrument * v)[blocks]
    influence *= np.sqrt(np.bincount(blocks)[blocks] / len(u) / count / weights)
    by_fold = count * np.bincount(blocks, effect.linear_weights * u)
    return replace(
        effect, influence=influence, left_out=None, further_variance=by_fold.var() / len(u)
    )
