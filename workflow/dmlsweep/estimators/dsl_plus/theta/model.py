"""The partially linear model of dsl-plus: least squares on searched terms and learners' fits.

The search finds linear columns, which always stay, and further terms. Learners then predict each
column out of fold, and their predictions become regressors too. Three nested fits result: the
linear columns alone, with what the outcome needs, and with what predicts the treatment as well.
`choice` picks one, and widens its SE for the bias that a rejected one might have removed.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import NuisanceFits
from dmlsweep.estimators.dml.plr import columns_by_role, nuisances_for, with_diagnostics
from dmlsweep.estimators.dsl_plus.theta.choice import choose_fit, with_bias_allowance
from dmlsweep.estimators.dsl_plus.theta.equations import extend_span
from dmlsweep.estimators.dsl_plus.theta.search import find_confounders
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import covariance
from dmlsweep.learners.stacking import non_negative_slopes

# This factor of the jackknife's excess variance is kept, since the interval is normal and the
# columns were chosen from the data.
_CAUTION = 1.1


class SearchedModel:
    def __init__(self, data: Data, controls: LearnerControls, options: CrossFitOptions) -> None:
        self.data = data
        self.options = options
        self.columns = columns_by_role(data)
        self.confounders = terms = find_confounders(data, controls)
        preliminary = choose_fit(data, terms.base, [terms.of_the_outcome, terms.of_either])
        # Its terms take far less memory than its span.
        self.preliminary_terms = preliminary.terms
        # The learners predict Y − θ̂D, which is less noisy and does not depend on the size of θ.
        slopes = np.array([e.estimate for e in preliminary.effects if e.key.group is None])
        net_outcome = data.y - slopes @ self.columns["treatment"]
        targets = self.columns | {"outcome": net_outcome[None]}
        self.nuisances = nuisances_for(targets, data, controls, options)

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        data, terms = self.data, self.confounders
        predictions = self._stacked_predictions(fits)
        assignment = "treatment" if data.instruments is None else "instrument"
        of_responses = [each for (role, _), each in predictions.items() if role != assignment]
        additions = [
            [terms.of_the_outcome, *of_responses],
            [terms.of_either, *predictions.values()],
        ]
        fit = choose_fit(data, terms.base, map(np.vstack, additions))

        effects = [self._without_jackknife_excess(each, fit.noise) for each in fit.effects]
        if fit.rejected is not None:
            rejected = [self._without_jackknife_excess(each, fit.noise) for each in fit.rejected]
            is_nonlinear = len(terms.of_the_outcome) > 0
            effects = [
                with_bias_allowance(effect, larger, data, is_nonlinear)
                for effect, larger in zip(effects, rejected, strict=True)
            ]

        # In least squares, both scores give the same estimate.
        residuals = {role: fit.span.residual(columns) for role, columns in self.columns.items()}
        labelled = [
            replace(effect, key=effect.key._replace(score=score))
            for score in self.options.score
            for effect in effects
        ]
        return [with_diagnostics(effect, data, fit.span, residuals) for effect in labelled]

    def _stacked_predictions(self, fits: NuisanceFits) -> dict[Any, np.ndarray]:
        """(n,) for each nuisance: the learners' best combination, controlling for the terms.

        The terms were fitted on all rows, so a negative slope would let an out-of-fold prediction
        reveal the row's own noise.
        """
        span = extend_span(self.confounders.base, self.preliminary_terms)
        stacked = {}
        for key, nuisance in self.nuisances.items():
            predictions = fits[key].by_learner
            residuals = span.residual(np.vstack([nuisance.target.values, predictions]))
            slopes = non_negative_slopes(residuals[1:], residuals[0])
            stacked[key] = (slopes @ predictions).astype(np.float32)
        return stacked

    def _without_jackknife_excess(self, effect: Effect, noise: float) -> Effect:
        """Remove the jackknife's own bias, which is large when columns are nearly as many as rows.

        Let h be the share of the degrees of freedom spent on columns that entered wholesale. With
        errors of variance σ² and linear weights w, the true variance is σ²Σw², and the jackknife
        overstates it by h / (1 − h) of that. Terms that were searched for keep their part of the
        excess, as an allowance for the search. An instrumental estimate is left as it is.
        """
        if self.data.instruments is not None:
            return effect
        terms, weights = self.confounders, effect.linear_weights
        variance = covariance([effect], self.data.clustering).item()
        share = terms.unselected / (self.data.n - terms.base.rank + terms.unselected)
        excess = share / (1 - share) * noise * (weights @ weights)
        factor = max(1 - excess / variance, 1 - share) if variance else 1
        return effect.with_se_times(np.sqrt(min(_CAUTION * factor, 1)))
