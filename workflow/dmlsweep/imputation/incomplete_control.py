"""Redraw the missing values of one control, given the other controls and the observed variables.

Each missing value is drawn by sampling and importance resampling:

1. The control's own equation proposes candidates. For a continuous control they are its fitted
   value plus resampled residuals. For a discrete one they are all its levels, each weighted by its
   probability.
2. Each observed variable has an equation, on the controls and on the variables before it. A
   candidate's weight is multiplied by the likelihood of the row's value of that variable.
3. One candidate is drawn in proportion to its weight.

All coefficients are drawn afresh from their posterior, given the values imputed so far.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.imputation.observed import (
    ObservedVariable,
    ObservedVariables,
    RegressorKind,
    mean_and_signed_sd,
)
from dmlsweep.imputation.posterior import draw_linear, draw_logit
from dmlsweep.imputation.regressors import MainEffects, Pairs, screened_predictors

# New candidates for each continuous value. More would mix faster, and make each sweep dearer.
_CANDIDATES = 24
# A control with no more values than this is discrete: it is only ever given one of them.
_MOST_LEVELS = 10
# With fewer rows, a continuous control acts linearly, as a spline takes four more coefficients.
_FEWEST_ROWS_FOR_A_SPLINE = 40
# A square is capped at this many SDs, so that no outlier decides a curve.
_SQUARE_CAP_IN_SDS = 5
# A linear probability can be negative, so a level keeps at least this multiple of its overall
# share.
_LEAST_RELATIVE_PROBABILITY = 0.02


def level_keys(values: np.ndarray) -> np.ndarray:
    """(n,): a distinct number for each level of a control, from its column or dummies (k, n)."""
    return np.arange(1, len(values) + 1) @ values


class _CandidateValues(NamedTuple):
    """c candidates for each of r missing values, of a control with k columns.

    The control enters the observed variables' equations through t terms: a spline, or its dummies.
    """

    # (k, r, c).
    values: np.ndarray
    # (r, c).
    log_weights: np.ndarray
    # (t, n): the terms at the current values.
    current_terms: np.ndarray
    # (t, r, c), or (t, 1, c) where all rows have the same candidates.
    candidate_terms: np.ndarray


class IncompleteControl:
    """One control's current values and equations.

    `controls` (p, n) are standardised, and this one is at `columns` among them. `values` (k, n) are
    its columns as first filled in, and `missing` (n,) marks the rows that were.
    """

    def __init__(
        self,
        columns: slice,
        missing: np.ndarray,
        values: np.ndarray,
        controls: np.ndarray,
        observed: ObservedVariables,
    ) -> None:
        self.n = len(missing)
        self.missing_rows = np.flatnonzero(missing)
        self.values = values
        self.observed = observed
        self.predictors, self.squared = screened_predictors(columns, missing, controls, observed)
        # (k, levels) for a discrete control, in the order in which its levels first occur.
        self.levels = None
        first_rows = np.sort(np.unique(level_keys(values), return_index=True)[1])
        if len(values) > 1 or len(first_rows) <= _MOST_LEVELS:
            self.levels = values[:, first_rows]
        # Each equation's products, by the variable that it explains, or by None for the control's.
        self.products: dict[ObservedVariable | None, Pairs] = {}
        # Nothing ties down the effect of a unit in which the control is never observed. It would
        # drift from sweep to sweep, so such rows keep the effects of the first draw.
        self.in_unobserved_unit = np.zeros(self.n, bool)
        for units in observed.effects.factors:
            self.in_unobserved_unit |= np.bincount(units, ~missing)[units] == 0
        self.first_effects: np.ndarray | None = None

    def redraw(self, controls: np.ndarray, reselect: bool, rng: np.random.Generator) -> np.ndarray:
        """The control's columns (k, n), imputed anew. `reselect` renews the products too."""
        observed = self.observed
        if reselect:
            self.products.clear()
        regressors = MainEffects(self.n)
        regressors.add(RegressorKind.MODIFIER, observed.modifiers)
        regressors.add(RegressorKind.CONTROL, controls[self.predictors])
        regressors.add(RegressorKind.ADDITIVE, _capped_square(controls[self.squared]))
        regressors.add(RegressorKind.ADDITIVE, observed.unit_means)
        for variable in observed.variables:
            if variable not in observed.modelled:
                regressors.add(variable.kind, variable.columns)

        if self.levels is None:
            candidates = self._continuous_candidates(regressors, rng)
            linear_count = 1
        else:
            candidates = self._discrete_candidates(self.levels, regressors, rng)
            linear_count = len(candidates.current_terms)
        terms = candidates.current_terms
        regressors.add(RegressorKind.IMPUTED, terms[:linear_count])
        regressors.add(RegressorKind.IMPUTED_NONLINEAR, terms[linear_count:])
        changes = candidates.candidate_terms - terms[:, self.missing_rows, None]
        peer_means = observed.effects.leave_one_out_means(terms[:linear_count])

        log_weights = candidates.log_weights
        for variable in observed.modelled:
            log_weights += self._log_likelihoods(variable, regressors, changes, peer_means, rng)
            regressors.add(variable.kind, variable.columns)

        # The largest of log weights plus Gumbel noise is a draw in proportion to the weights.
        drawn = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
        self.values[:, self.missing_rows] = candidates.values[:, np.arange(len(drawn)), drawn]
        return self.values

    def _continuous_candidates(
        self, regressors: MainEffects, rng: np.random.Generator
    ) -> _CandidateValues:
        """Draws from a linear model with resampled residuals, so all have the same weight."""
        rows = self.missing_rows
        mean, signed_sd = mean_and_signed_sd(self.values)
        (current,) = (self.values - mean) / signed_sd
        design = self._design(None, regressors, current[None])
        coefficients, effects, _ = self.observed.effects.draw(design, current, rng)
        if self.first_effects is None:
            self.first_effects = effects
        effects = np.where(self.in_unobserved_unit, self.first_effects, effects)
        fitted = coefficients @ design + effects
        errors = rng.choice((current - fitted)[~self.in_unobserved_unit], (len(rows), _CANDIDATES))
        # The current value stays a candidate, which makes this a valid Markov step.
        drawn = np.column_stack([current[rows], fitted[rows, None] + errors])
        knots = None
        if self.n >= _FEWEST_ROWS_FOR_A_SPLINE:
            knots = np.quantile(current, [0.25, 0.5, 0.75])
        return _CandidateValues(
            values=(mean + signed_sd * drawn)[None],
            log_weights=np.zeros(drawn.shape),
            current_terms=_spline_basis(current, knots),
            candidate_terms=_spline_basis(drawn, knots),
        )

    def _discrete_candidates(
        self, levels: np.ndarray, regressors: MainEffects, rng: np.random.Generator
    ) -> _CandidateValues:
        """All the levels, weighted by a linear probability model."""
        rows = self.missing_rows
        dummies = (level_keys(levels)[:, None] == level_keys(self.values)).astype(float)
        count = len(dummies)
        shares = dummies.mean(axis=1, keepdims=True)
        centred = dummies - shares
        # The shares among a unit's other rows stand in for the unit's effect.
        peer_means = self.observed.effects.leave_one_out_means(centred)
        design = np.vstack([self._design(None, regressors, dummies), peer_means])
        coefficients, _ = draw_linear(design, dummies, max(self.n - len(design), 2), rng)
        least = _LEAST_RELATIVE_PROBABILITY * shares + 1e-9
        probabilities = np.clip(coefficients @ design[:, rows], least, 1)
        # Of two levels, one dummy is enough.
        first = 1 if count == 2 else 0
        return _CandidateValues(
            values=np.broadcast_to(levels[:, None], (len(levels), len(rows), count)),
            log_weights=np.log(probabilities.T),
            current_terms=centred[first:],
            candidate_terms=(np.eye(count) - shares)[first:, None],
        )

    def _log_likelihoods(
        self,
        variable: ObservedVariable,
        regressors: MainEffects,
        changes: np.ndarray,
        peer_means: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """(r, c): the log likelihood of each incomplete row's `variable`, at each candidate.

        `changes` (t, r, c) are what each candidate adds to the control's terms. `peer_means` are
        the control's means over the other rows of the unit, which a logit takes as further
        regressors.
        """
        rows = self.missing_rows
        design = self._design(variable, regressors, variable.columns)
        codes = variable.codes

        def linear_predictor(coefficients: np.ndarray, design: np.ndarray) -> np.ndarray:
            slopes = regressors.imputed_slopes(coefficients, self.products[variable], rows)
            current = coefficients @ design[:, rows]
            return current[:, None] + np.einsum("tr,trc->rc", slopes, changes)

        if codes is None:
            (target,) = variable.columns
            coefficients, effects, variance = self.observed.effects.draw(design, target, rng)
            errors = (target - effects)[rows, None] - linear_predictor(coefficients, design)
            return -(errors**2) / (2 * variance)

        # A multinomial logit, fitted as one logit for each level against level 0 (Begg and Gray,
        # 1984).
        design = np.vstack([design, peer_means])
        log_odds = [np.zeros(changes.shape[1:])]
        for level in range(1, codes.max() + 1):
            in_pair = (codes == 0) | (codes == level)
            coefficients = draw_logit(design[:, in_pair], codes[in_pair] == level, rng)
            log_odds.append(linear_predictor(coefficients, design))
        observed_log_odds = np.array(log_odds)[codes[rows], np.arange(len(rows))]
        return observed_log_odds - np.logaddexp.reduce(log_odds)

    def _design(
        self, variable: ObservedVariable | None, regressors: MainEffects, targets: np.ndarray
    ) -> np.ndarray:
        """The design of an equation. If it has no products yet, they are selected for `targets`."""
        if variable not in self.products:
            forced = [] if variable is None else regressors.effect_modifications()
            self.products[variable] = regressors.select_products(
                targets, forced, self.observed.effects
            )
        return regressors.design(self.products[variable])


def _capped_square(z: np.ndarray) -> np.ndarray:
    return np.minimum(z**2, _SQUARE_CAP_IN_SDS**2)


def _spline_basis(z: np.ndarray, knots: np.ndarray | None) -> np.ndarray:
    """z, and if there are knots also z² and each |z − knot|, along a new first axis."""
    if knots is None:
        return np.array([z])
    return np.array([z, _capped_square(z), *(np.abs(z - knot) for knot in knots)])
