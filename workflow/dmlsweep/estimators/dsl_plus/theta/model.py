"""The partially linear model of dsl-plus: least squares on found terms and learners' fits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import NuisanceFit
from dmlsweep.estimators.dml.plr import diagnostics, lines_by_role, nuisances_for
from dmlsweep.estimators.dsl_plus.theta.choice import chosen, with_doubt
from dmlsweep.estimators.dsl_plus.theta.equations import beside
from dmlsweep.estimators.dsl_plus.theta.search import find
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.variance import Effect, covariance
from dmlsweep.learners.stacking import non_negative_slopes

# The jackknife's excess that is kept, since the interval is normal and the columns were a choice.
_CAUTION = 1.1


class SearchedModel:
    def __init__(self, data: Data, view: LearnerControls, options: CrossFitOptions) -> None:
        self.data, self.options, self.lines = data, options, lines_by_role(data)
        found = self.found = find(data, view.for_outcome, view)
        first = chosen(data, found.base, [found.of_the_outcome, found.of_either])
        # Its lines take far less memory than its span.
        self.first = first.lines
        # Without θ·D in it, the outcome is less noisy, and no result depends on the size of θ.
        slopes = np.array([e.estimate for e in first.effects if e.key.group is None])
        rest = data.y - slopes @ self.lines["treatment"]
        self.nuisances = nuisances_for(self.lines | {"outcome": rest[None]}, data, view, options)

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        data, found = self.data, self.found
        stacks = self._stacks(fits)
        assigned = "treatment" if data.instruments is None else "instrument"
        needed = [line for (role, _), line in stacks.items() if role != assigned]
        additions = [[found.of_the_outcome, *needed], [found.of_either, *stacks.values()]]
        span, _, effects, noise, rejected = chosen(data, found.base, map(np.vstack, additions))
        if data.instruments is None:
            effects = [self._tightened(effect, noise) for effect in effects]
            rejected = rejected and [self._tightened(effect, noise) for effect in rejected]
        if rejected is not None:
            pairs, has_shapes = zip(effects, rejected, strict=True), len(found.of_the_outcome) > 0
            effects = [with_doubt(*pair, data, has_shapes) for pair in pairs]
        residuals = {role: span.residual(block) for role, block in self.lines.items()}
        return [
            diagnostics(data, span, residuals, replace(e, key=e.key._replace(score=score)))
            for score in self.options.score
            for e in effects
        ]

    def _stacks(self, fits: Mapping[Any, NuisanceFit]) -> dict[Any, np.ndarray]:
        """The learners' best combination for what the terms leave.

        Beside terms that were fitted on all rows, a negative slope would let an out-of-fold
        prediction reveal the row's own noise.
        """
        span, stacks = beside(self.found.base, self.first), {}
        for key, nuisance in self.nuisances.items():
            predictions = fits[key].by_learner
            rest = span.residual(np.vstack([nuisance.target.values, predictions]))
            stacks[key] = (non_negative_slopes(rest[1:], rest[0]) @ predictions).astype(np.float32)
        return stacks

    def _tightened(self, effect: Effect, noise: float) -> Effect:
        """Less the jackknife's own bias, which is large when columns are nearly as many as rows.

        With a share h of the rows' freedom spent on columns, and errors of one size, it overstates
        the variance by h / (1 − h) of the truth. Terms that were searched for keep their part of
        that excess, as an allowance for the search.
        """
        found, variance = self.found, covariance([effect], self.data.clusters).item()
        share = found.unselected / (self.data.n - found.base.rank + found.unselected)
        excess = share / (1 - share) * noise * (effect.linear_weights @ effect.linear_weights)
        factor = max(1 - excess / variance, 1 - share) if variance else 1
        return effect.scaled_error(np.sqrt(min(_CAUTION * factor, 1)))
