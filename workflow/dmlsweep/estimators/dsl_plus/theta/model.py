"""The partially linear model of dsl-plus: least squares on searched terms and learners' fits.

The search finds linear columns, which always stay, and further terms. Learners then predict each
column out of fold, and their predictions become regressors too. Three nested fits result: the
linear columns alone, with what the outcome needs, and with what predicts the treatment as well.
`choice` picks one, and widens its SE for the bias that a rejected one might have removed.

The linear columns are either a few, or all of them as in dense/. Where both models are plausible,
each is fitted and the two are averaged.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits
from dmlsweep.estimators.dml.plr import columns_by_role, nuisances_for, with_diagnostics
from dmlsweep.estimators.dsl_plus.theta.choice import choose_fit, with_bias_allowance
from dmlsweep.estimators.dsl_plus.theta.equations import extend_span
from dmlsweep.estimators.dsl_plus.theta.search import LinearPart, find_confounders
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.model_averaging import averaged_with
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
        self.base = terms.linear_parts[0].span
        self.nuisances: dict[Any, Nuisance] = {}
        # A learner would predict the dense part again, and beside m̂ that would reproduce D.
        if self.base.whitening is not None:
            return
        preliminary = choose_fit(data, self.base, [terms.of_the_outcome, terms.of_either])
        # Its terms take far less memory than its span.
        self.preliminary_terms = preliminary.terms

        # The learners predict Y − θ̂D, which is less noisy and does not depend on the size of θ.
        slopes = np.array([e.estimate for e in preliminary.effects if e.key.group is None])
        net_outcome = data.y - slopes @ self.columns["treatment"]
        targets = self.columns | {"outcome": net_outcome[None]}
        self.nuisances = nuisances_for(targets, data, controls, options)

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        data = self.data
        likelier, *others = self.confounders.linear_parts
        predictions = self._stacked_predictions(fits) if self.nuisances else {}
        span, effects = self._fit(likelier, predictions)
        for other in others:
            # It may have no degrees of freedom left for the terms.
            with suppress(InfeasibleError):
                _, alternatives = self._fit(other, {})
                effects = [
                    averaged_with(effect, alternative, other.probability, data.clustering)
                    for effect, alternative in zip(effects, alternatives, strict=True)
                ]

        # In least squares, both scores give the same estimate.
        residuals = {role: span.residual(columns) for role, columns in self.columns.items()}
        labelled = [
            replace(effect, key=effect.key._replace(score=score))
            for score in self.options.score
            for effect in effects
        ]
        return [with_diagnostics(effect, data, span, residuals) for effect in labelled]

    def _fit(
        self, linear: LinearPart, predictions: dict[Any, np.ndarray]
    ) -> tuple[Span, list[Effect]]:
        """Choose among the nested fits on one linear part."""
        data, terms = self.data, self.confounders
        assignment = "treatment" if data.instruments is None else "instrument"
        of_responses = [each for (role, _), each in predictions.items() if role != assignment]
        additions = [
            [terms.of_the_outcome, *of_responses],
            [terms.of_either, *predictions.values()],
        ]
        fit = choose_fit(data, linear.span, map(np.vstack, additions))
        effects = [self._without_jackknife_excess(each, fit.noise, linear) for each in fit.effects]
        is_nonlinear = len(terms.of_the_outcome) > 0
        for index, larger in enumerate(fit.rejected or []):
            larger = self._without_jackknife_excess(larger, fit.noise, linear)
            effects[index] = with_bias_allowance(effects[index], larger, data, is_nonlinear)
        return fit.span, effects

    def _stacked_predictions(self, fits: NuisanceFits) -> dict[Any, np.ndarray]:
        """(n,) for each nuisance: the learners' best combination, controlling for the terms.

        The terms were fitted on all rows, so a negative slope would let an out-of-fold prediction
        reveal the row's own noise.
        """
        span = extend_span(self.base, self.preliminary_terms)
        stacked = {}
        for key, nuisance in self.nuisances.items():
            predictions = fits[key].by_learner
            residuals = span.residual(np.vstack([nuisance.target.values, predictions]))
            slopes = non_negative_slopes(residuals[1:], residuals[0])
            stacked[key] = (slopes @ predictions).astype(np.float32)
        return stacked

    def _without_jackknife_excess(self, effect: Effect, noise: float, linear: LinearPart) -> Effect:
        """Remove the jackknife's own bias, which is large when columns are nearly as many as rows.

        Let h be the share of the degrees of freedom spent on columns that entered wholesale. With
        errors of variance σ² and linear weights w, the true variance is σ²Σw², and the jackknife
        overstates it by h / (1 − h) of that. Terms that were searched for keep their part of the
        excess, as an allowance for the search. An instrumental estimate is left as it is.
        """
        if self.data.instruments is not None:
            return effect
        weights = effect.linear_weights
        variance = covariance([effect], self.data.clustering).item()
        share = linear.unselected / (self.data.n - linear.span.rank + linear.unselected)
        excess = share / (1 - share) * noise * (weights @ weights)
        factor = max(1 - excess / variance, 1 - share) if variance else 1
        return effect.with_se_times(np.sqrt(min(_CAUTION * factor, 1)))
