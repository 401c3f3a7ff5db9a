"""Fit the mixed model to a treatment and an outcome, and weigh the evidence for its dense part.

All the work is in the coordinates of spectrum.py, where generalised least squares is weighted least
squares. With the Bayes factors B_D and B_Y for a dense part in each equation, the probability that
both have one, and so that it may confound, is

    P = o B_D B_Y / (o B_D B_Y + 1 + (B_D + B_Y) / 4).

In a flat spectrum the data hardly tell a dense part from noise, and allowing for one costs most of
the precision. There the sparse model stands unless the evidence is strong, so the prior odds are

    o = [min(1, Var(λ)) · min(1, 8 / I)]²,

where the eigenvalues have a mean of one, and I is the factor by which m̂ raises the variance of θ̂.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmlsweep.core.forward_selection import forward_selection
from dmlsweep.core.linear_algebra import orthonormal
from dmlsweep.core.span import Span, Whitening
from dmlsweep.estimators.dsl_plus.dense.spectrum import Spectrum, columns_within, may_hide_signal
from dmlsweep.estimators.dsl_plus.dense.variances import ResidualVariances, fit_variances
from dmlsweep.learners.controls import Controls

# A model with less than this probability is not fitted at all.
NEGLIGIBLE_PROBABILITY = 0.02
# Columns that are found lower the fitted variance, which lets weaker ones stand out in turn.
_SELECTION_ROUNDS = 3
# An equation has at most this many columns of its own, and one for this many degrees of freedom.
_MOST_COLUMNS = 40
_ROWS_PER_COLUMN = 8
# The prior odds of a dense part in one equation alone, against one in neither.
_ODDS_OF_ONE_EQUATION = 0.25
# The variance inflation I beyond which the prior odds fall.
_TOLERATED_INFLATION = 8
# A share of a sum of squares below this is rounding error.
_ROUNDING = 1e-10


class AdjustedOutcome(NamedTuple):
    """θ̂D + û, which is Y with F and the dense part taken out, averaged over the two models.

    An average effect of this outcome is θ̂ plus what û says of how effects vary. Its own variance
    counts θ̂ as a plain difference of means, so the rest of Var(θ̂) must be added to it.
    """

    values: np.ndarray
    added_variance: float


class DenseFit(NamedTuple):
    """The mixed model of one treatment and one outcome. Columns are (n,), in their own units."""

    # P.
    probability: float
    # F: the indices of the controls that stand out, and (k, n) leading principal components.
    columns: list[int]
    components: np.ndarray
    # m̂.
    predicted_treatment: np.ndarray
    # Turns least squares into generalised least squares for the outcome.
    whitening: Whitening
    # D and Y with their dense parts taken out, in which a search can look for other terms.
    net_treatment: np.ndarray
    net_outcome: np.ndarray
    # For the averages.
    adjusted: AdjustedOutcome

    @property
    def is_likely(self) -> bool:
        return self.probability > 0.5


class _Equation(NamedTuple):
    columns: list[int]
    variances: ResidualVariances


class _Regression(NamedTuple):
    """Of Y on D and some fixed regressors. Residuals are whitened."""

    theta: float
    errors: np.ndarray
    # The residual sum of squares of D on the fixed regressors.
    treatment_rss: float

    @property
    def rss(self) -> float:
        return float(self.errors @ self.errors)


class MixedModel:
    def __init__(self, controls: Controls, fixed_effects: Span) -> None:
        self.controls = controls
        self.fixed_effects = fixed_effects
        self.degrees_of_freedom = fixed_effects.n - fixed_effects.rank

    @cached_property
    def columns(self) -> np.ndarray:
        return columns_within(self.controls, self.fixed_effects)

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.columns, self.degrees_of_freedom)

    def is_worth_fitting(self, residuals: np.ndarray) -> bool:
        """A quick test, on the scaled `residuals` (2, n) that a sparse fit leaves of D and Y."""
        return may_hide_signal(self.columns, residuals, self.degrees_of_freedom)

    def fit(self, d: np.ndarray, y: np.ndarray, terms: np.ndarray) -> DenseFit | None:
        """`terms` (k, n) are further fixed regressors. None means that no errors are left."""
        try:
            return self._fit(d, y, terms)
        except _ExactFitError:
            return None

    def _fit(self, d: np.ndarray, y: np.ndarray, terms: np.ndarray) -> DenseFit:
        fixed_effects = self.fixed_effects
        space = _Coordinates(self.spectrum, fixed_effects.residual(np.vstack([d, y, terms])))
        treatment, outcome, given = space.values[0], space.values[1], space.values[2:]

        for_d = space.fit_equation(treatment, given)
        fixed = np.vstack([given, space.regressors(for_d.columns, for_d.variances.components)])
        for_y = space.fit_equation(
            outcome, np.vstack([fixed, treatment, _predicted(treatment, fixed, for_d.variances)])
        )
        columns = for_d.columns + for_y.columns
        count = max(for_d.variances.components, for_y.variances.components)
        fixed = np.vstack([given, space.regressors(columns, count)])
        predicted = _predicted(treatment, fixed, for_d.variances)

        # Generalised least squares for the outcome, without m̂ and with it.
        total = 1 + for_y.variances.signal
        with_m = np.vstack([fixed, predicted])
        before = _regress_on_treatment(outcome, treatment, fixed, total)
        dense = _regress_on_treatment(outcome, treatment, with_m, total)
        theta = dense.theta
        # m̂'s χ² is evidence of a dense part in the outcome too. 2 is Akaike's cost of a slope.
        chi_square = (self.degrees_of_freedom - len(with_m)) * np.log(before.rss / dense.rss)
        probability = _probability(
            for_d.variances.evidence,
            for_y.variances.evidence + chi_square - 2,
            inflation=before.treatment_rss / dense.treatment_rss,
            spread=np.average((space.eigenvalues - 1) ** 2, weights=space.degrees_of_freedom),
        )

        sparse = _regress_on_treatment(outcome, treatment, fixed, np.ones(len(total)))
        adjusted = self._adjusted_outcome(d, space, sparse, dense, total, probability, len(with_m))

        # The net columns keep their least-squares fit on F, and have whitened residuals.
        ones = np.ones(len(total))
        d_change = _whitened_residual(treatment, fixed, 1 + for_d.variances.signal)[0]
        d_change -= _whitened_residual(treatment, fixed, ones)[0]
        y_change = dense.errors - _whitened_residual(outcome - theta * treatment, fixed, ones)[0]
        in_rows = fixed_effects.unscaled(
            space.in_rows(np.array([predicted, d_change, y_change + theta * d_change]))
        )
        eigenvectors = self.spectrum.eigenvectors
        return DenseFit(
            probability,
            columns,
            fixed_effects.unscaled(eigenvectors[:count]),
            in_rows[0],
            Whitening(eigenvectors, total[: len(eigenvectors)]),
            d + in_rows[1],
            y + in_rows[2],
            adjusted,
        )

    def _adjusted_outcome(
        self,
        d: np.ndarray,
        space: "_Coordinates",
        sparse: _Regression,
        dense: _Regression,
        total: np.ndarray,
        probability: float,
        regressors: int,
    ) -> AdjustedOutcome:
        probabilities = np.array([1 - probability, probability])
        degrees_of_freedom = max(self.degrees_of_freedom - regressors - 1, 1)
        thetas = np.array([sparse.theta, dense.theta])
        variances = [fit.rss / degrees_of_freedom / fit.treatment_rss for fit in (sparse, dense)]
        theta = probabilities @ thetas
        variance = probabilities @ (variances + (thetas - theta) ** 2)
        # Whitening shrinks all that is in û, the variation of effects too, by this on average.
        shrinkage = np.average(total**-0.5, weights=space.degrees_of_freedom)
        errors = probabilities @ np.array([sparse.errors, dense.errors / shrinkage])
        treatment = space.values[0]
        counted = errors @ errors / degrees_of_freedom / (treatment @ treatment)
        values = theta * d + self.fixed_effects.unscaled(space.in_rows(errors))
        return AdjustedOutcome(values, max(float(variance - counted), 0.0))


class _ExactFitError(Exception):
    """The fixed regressors leave nothing of a column, so it has no variance to model."""


class _Coordinates:
    """Some columns, along the r eigenvectors and then along a basis for what those leave of them.

    The controls have no part in that remainder, where λ = 0. Its few coordinates share all the
    remaining degrees of freedom.
    """

    def __init__(self, spectrum: Spectrum, columns: np.ndarray) -> None:
        self.spectrum = spectrum
        rank = len(spectrum.eigenvalues)
        along = columns @ spectrum.eigenvectors.T
        spare = spectrum.degrees_of_freedom - rank
        self._remainder = np.empty((0, columns.shape[1]))
        if spare:
            self._remainder = np.linalg.qr((columns - along @ spectrum.eigenvectors).T)[0].T[:spare]
        extra = len(self._remainder)
        self.values = np.hstack([along, columns @ self._remainder.T])
        self.eigenvalues = np.r_[spectrum.eigenvalues, np.zeros(extra)]
        self.degrees_of_freedom = np.r_[np.ones(rank), np.full(extra, spare / max(extra, 1))]

    def in_rows(self, values: np.ndarray) -> np.ndarray:
        along, remainder = np.hsplit(values, [len(self.spectrum.eigenvalues)])
        return along @ self.spectrum.eigenvectors + remainder @ self._remainder

    def regressors(self, columns: list[int], components: int) -> np.ndarray:
        """These controls, and this many leading eigenvectors."""
        controls = np.pad(self.spectrum.columns[columns], ((0, 0), (0, len(self._remainder))))
        return np.vstack([controls, np.eye(components, len(self.eigenvalues))])

    def fit_equation(self, target: np.ndarray, given: np.ndarray) -> _Equation:
        """Alternate between fitting the variances, and adding the columns that stand out."""
        columns: list[int] = []
        variances = self._refit(target, given, np.ones(len(target)))
        for completed in range(_SELECTION_ROUNDS + 1):
            fixed = np.vstack([given, self.regressors(columns, 0)])
            variances = self._refit(target, fixed, variances.total)
            most = min(_MOST_COLUMNS, self.spectrum.degrees_of_freedom // _ROWS_PER_COLUMN)
            if completed == _SELECTION_ROUNDS or len(columns) >= most:
                break
            found = self._standing_out(target, fixed, variances.total, most - len(columns))
            if not found:
                break
            columns += found
        return _Equation(columns, variances)

    def _refit(self, target: np.ndarray, fixed: np.ndarray, total: np.ndarray) -> ResidualVariances:
        residual, basis = _whitened_residual(target, fixed, total)
        left = np.maximum(self.degrees_of_freedom - np.square(basis).sum(axis=0), _ROUNDING)
        return fit_variances(self.eigenvalues, residual**2 * total, left)

    def _standing_out(
        self, target: np.ndarray, fixed: np.ndarray, total: np.ndarray, most: int
    ) -> list[int]:
        """The controls whose score test passes 2 log p, about the largest χ² of p in pure noise."""
        residual, basis = _whitened_residual(target, fixed, total)
        p, rank = self.spectrum.columns.shape
        candidates = np.zeros((p, len(total)), np.float32)
        candidates[:, :rank] = self.spectrum.columns
        candidates *= (total**-0.5).astype(np.float32)
        basis = basis.astype(np.float32)
        before = np.einsum("ij,ij->i", candidates, candidates)
        candidates -= (candidates @ basis.T) @ basis
        after = np.einsum("ij,ij->i", candidates, candidates)
        # What the fixed regressors leave of a column that they span is not scaled up.
        lengths = np.sqrt(np.where(after > 1e-6 * before, after, np.inf) / len(total))
        candidates /= lengths[:, None]
        return forward_selection(
            candidates,
            residual[None],
            most=most,
            threshold=2 * np.log(p),
            degrees_of_freedom=self.spectrum.degrees_of_freedom - len(basis),
            partial_out=False,
        )[0]


def _whitened_residual(
    target: np.ndarray, fixed: np.ndarray, total: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares on `fixed` after dividing by √t: the residual, and an orthonormal basis."""
    whitened = target / np.sqrt(total)
    regressors = fixed / np.sqrt(total)
    lengths = np.linalg.norm(regressors, axis=1)
    basis = orthonormal(regressors[lengths > 0].T / lengths[lengths > 0]).T
    residual = whitened - (basis @ whitened) @ basis
    if residual @ residual <= _ROUNDING * (whitened @ whitened):
        raise _ExactFitError
    return residual, basis


def _predicted(target: np.ndarray, fixed: np.ndarray, variances: ResidualVariances) -> np.ndarray:
    """The best linear unbiased prediction of the dense part: the share gλᵃ / t of each residual."""
    total = 1 + variances.signal
    return _whitened_residual(target, fixed, total)[0] * variances.signal / np.sqrt(total)


def _regress_on_treatment(
    y: np.ndarray, d: np.ndarray, fixed: np.ndarray, total: np.ndarray
) -> _Regression:
    v = _whitened_residual(d, fixed, total)[0]
    u = _whitened_residual(y, fixed, total)[0]
    theta = float(u @ v / (v @ v))
    return _Regression(theta, u - theta * v, float(v @ v))


def _probability(
    treatment_evidence: float, outcome_evidence: float, inflation: float, spread: float
) -> float:
    """P, from twice the logs of B_D and B_Y, from I and from Var(λ)."""
    log_factors = np.array([treatment_evidence, outcome_evidence]) / 2
    root_odds = np.clip(spread, _ROUNDING, 1) * min(1, _TOLERATED_INFLATION / inflation)
    both = log_factors.sum() + 2 * np.log(root_odds)
    one = np.log(_ODDS_OF_ONE_EQUATION) + log_factors
    return float(np.exp(both - np.logaddexp.reduce([both, 0, *one])))
