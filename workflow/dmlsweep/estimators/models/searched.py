"""The partially linear model of dsl-plus: least squares on found terms and learners' fits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.folds import Folds
from dmlsweep.estimators.models.partially_linear import diagnostics, lines_by_role, nuisances_for
from dmlsweep.estimators.nuisance import NuisanceFit
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.estimators.regression import theta_effects, treatment_residual
from dmlsweep.estimators.search.terms import confounding_terms
from dmlsweep.estimators.views import View
from dmlsweep.inference.variance import Effect
from dmlsweep.learners.stacking import non_negative_slopes


class Searched:
    def __init__(self, data: Data, view: View, options: CrossFitOptions) -> None:
        self.data, self.options, self.lines = data, options, lines_by_role(data)
        first, *others = (
            confounding_terms(replace(data, d=line, arms=None), view.for_outcome, view)
            for role in list(self.lines)[1:]
            for line in self.lines[role]
        )
        for other in others:
            first = first.extended(other.unscaled(other.basis.T).T)
        self.terms, targets = first, dict(self.lines)
        if not is_two_valued(data.y):
            # Without θ·D in it, the outcome is less noisy, and no result depends on the size of θ.
            v = treatment_residual(self.lines["treatment"], self.terms)
            slopes = np.linalg.lstsq(v.T, self.terms.residual(data.y))[0]
            targets["outcome"] = (data.y - slopes @ self.lines["treatment"])[None]
        self.nuisances = nuisances_for(targets, data, view, options)

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        data = self.data
        stacks = [
            self._stack(each.target.values, fits[key]) for key, each in self.nuisances.items()
        ]
        span = self.terms.extended(np.transpose(stacks))
        residuals = {role: span.residual(block) for role, block in self.lines.items()}
        if data.groups is not None:
            # A group's own effect gives it its own multiple of what predicts the treatment.
            roles = [role for role in self.lines if role != "outcome"]
            fitted = np.vstack([self.lines[r] - span.unscaled(residuals[r]) for r in roles])
            span = span.extended(contrasts.by_group(fitted, data).T)
        return [
            diagnostics(data, span, residuals, effect)
            for score in self.options.score
            for effect in theta_effects(data, span, score)
        ]

    def _stack(self, target: np.ndarray, fit: NuisanceFit) -> np.ndarray:
        """The learners' best combination for what the terms leave.

        Beside terms that were fitted on all rows, a negative slope would let an out-of-fold
        prediction reveal the row's own noise.
        """
        rest = self.terms.residual(fit.by_learner)
        return non_negative_slopes(rest, self.terms.residual(target)) @ fit.by_learner
