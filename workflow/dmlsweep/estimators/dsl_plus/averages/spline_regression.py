"""A chain's state: a weighted ridge regression on terms that come and go.

With B the basis and y the response, both scaled by the roots of the rows' weights, and Λ the
diagonal matrix of the penalties,

    β = (B'B + Λ)⁻¹B'y.

Adding or removing a term changes that inverse by a matrix of rank one, so a move needs no new
factorisation. Between sweeps, `refit` estimates the weights and the penalties again. For a binary
target, that is one Newton step of a logistic regression, and σ² is 1.

Term m has the prior βₘ ~ N(0, vₘ / sₘ), so λₘ = σ²sₘ / vₘ. Here sₘ is the term's mean square on the
rows where it is not zero, which frees the prior from the term's scale. The vₘ vary around a common
τ² so that the coefficients are Student's t with ν degrees of freedom. A new term has vₘ = τ².
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.logistic import working_response
from dmlsweep.estimators.dsl_plus.averages.candidates import LEAST_PENALTY
from dmlsweep.estimators.dsl_plus.averages.grid import SplineGrid, SplineTerm

# The cost of a move grows with the number of terms.
_MOST_TERMS = 160
# A small table must keep degrees of freedom for σ².
_ROWS_PER_TERM = 4
# A larger residual, in root mean squares, counts as this large, so that no outlier earns a term.
_LARGEST_RESIDUAL = 4.0
# No row's error SD is taken to be below this share of the usual one, which bounds its weight.
_LEAST_RELATIVE_SD = 0.5
# A trend in the size of the residuals counts only as far as its χ² exceeds this.
_TREND_THRESHOLD = 8.0
# A floor on p(1 − p) keeps a logistic step finite where the terms separate the two levels.
_LEAST_BINOMIAL_VARIANCE = 0.01
# So does a small penalty on the fixed terms.
_FIXED_LOGISTIC_PENALTY = 0.01
# σ² stays positive after an exact fit.
_LEAST_NOISE_VARIANCE = 1e-6
# ν. Heavy tails let a few terms be far larger than the others.
_PRIOR_DEGREES_OF_FREEDOM = 3
# τ² stays above this share of σ², as a swarm of negligible terms would crowd out real ones.
_LEAST_PRIOR_VARIANCE = 0.25
# For a continuous target, τ² starts at this share of the variance that the fixed terms leave.
_INITIAL_PRIOR_VARIANCE = 0.25
# That start weighs as much as this many terms.
_INITIAL_PRIOR_TERMS = 2


class SplineDraw(NamedTuple):
    """One draw from a chain. Both arrays are (terms,)."""

    terms: list[SplineTerm]
    coefficients: np.ndarray
    penalties: np.ndarray


class SplineRegression:
    """`target` and `sample_weights` are (n,). The `fixed` terms come first, and never leave.

    A term occupies a slot, which is its index in the arrays. A term that leaves frees its slot for
    the next one, so nothing is moved.
    """

    def __init__(
        self,
        grid: SplineGrid,
        target: np.ndarray,
        sample_weights: np.ndarray,
        fixed: list[SplineTerm],
        logistic: bool,
    ) -> None:
        self.grid = grid
        self.target = target
        self.sample_weights = sample_weights
        self.logistic = logistic
        self.fixed_count = len(fixed)
        self.capacity = len(fixed) + min(_MOST_TERMS, grid.n // _ROWS_PER_TERM)
        self.slots: list[SplineTerm | None] = list(fixed)
        self.basis = np.zeros((grid.n, self.capacity))
        self.coefficients = np.zeros(self.capacity)
        self.penalties = np.zeros(self.capacity)
        # (B'B + Λ)⁻¹, with zeros at the empty slots.
        self.inverse = np.zeros((self.capacity, self.capacity))
        # σ².
        self.noise_variance = 1.0
        self._residual: np.ndarray | None = None

        columns = np.array([grid.rounded_values(term) for term in fixed])
        # Starting a continuous fit at the target gives equal weights, and clips nothing.
        fitted = np.zeros(grid.n) if logistic else target
        self._solve(columns, fitted, np.zeros(0))
        self._initial_prior_variance = self.noise_variance
        if not logistic:
            self._initial_prior_variance *= _INITIAL_PRIOR_VARIANCE
        # τ².
        self.prior_variance = self._initial_prior_variance

    @property
    def searched_slots(self) -> list[int]:
        """The slots of the terms that the search added."""
        return [m for m in range(self.fixed_count, len(self.slots)) if self.slots[m] is not None]

    def term(self, slot: int) -> SplineTerm:
        return self.slots[slot] or ()

    @property
    def residual(self) -> np.ndarray:
        """(n,): y − Bβ."""
        if self._residual is None:
            width = len(self.slots)
            self._residual = self.response - self.basis[:, :width] @ self.coefficients[:width]
        return self._residual

    def add(
        self, term: SplineTerm, values: np.ndarray, with_basis: np.ndarray, penalty: float
    ) -> bool:
        """Add a term, unless the basis spans it, and say whether it was added.

        `values` (n,) are its column b, scaled like the basis, and `with_basis` (slots,) is B'b.
        """
        width = len(self.slots)
        projection = self.inverse[:width, :width] @ with_basis
        schur_complement = values @ values - with_basis @ projection + penalty
        if not schur_complement > penalty:
            return False
        with_residual = values @ self.response - with_basis @ self.coefficients[:width]
        if None not in self.slots:
            self.slots.append(None)
            projection = np.append(projection, 0.0)
            width += 1
        slot = self.slots.index(None)
        self.slots[slot] = term
        self.basis[:, slot] = values
        self.penalties[slot] = penalty
        # With −1 at the new slot, one outer product gives all blocks of the partitioned inverse.
        projection[slot] = -1
        self.inverse[:width, :width] += projection[:, None] * (projection / schur_complement)
        self.coefficients[:width] -= projection * (with_residual / schur_complement)
        self._residual = None
        return True

    def remove(self, slot: int) -> None:
        width = len(self.slots)
        pivot = self.inverse[slot, :width].copy()
        self.coefficients[:width] -= pivot * (self.coefficients[slot] / pivot[slot])
        self.inverse[:width, :width] -= pivot[:, None] * (pivot / pivot[slot])
        self.inverse[slot] = 0
        self.inverse[:, slot] = 0
        self.coefficients[slot] = 0
        self.slots[slot] = None
        self._residual = None

    def refit(self) -> SplineDraw:
        """Estimate the penalties and weights again, and solve afresh to shed rounding error."""
        kept = [*range(self.fixed_count), *self.searched_slots]
        terms = [self.term(slot) for slot in kept]
        columns = np.array([self.grid.rounded_values(term) for term in terms])
        coefficients = self.coefficients[kept]

        searched = columns[self.fixed_count :]
        mean_squares = np.square(searched) @ self.weights / ((searched != 0) @ self.weights)
        second_moments = coefficients**2 + self.noise_variance * self.inverse.diagonal()[kept]
        variances = self._update_prior(second_moments[self.fixed_count :] * mean_squares)
        penalties = self.noise_variance * mean_squares / variances

        self.slots = list(terms)
        self._solve(columns, coefficients @ columns, penalties)
        width = len(terms)
        return SplineDraw(terms, self.coefficients[:width].copy(), self.penalties[:width].copy())

    def _update_prior(self, squares: np.ndarray) -> np.ndarray:
        """Take one EM step for the t prior, given qₘ = sₘ·E[βₘ²] for each of M searched terms.

        It returns vₘ = (ντ² + qₘ) / (ν + 1). The new τ² is (2τ₀² + τ² Σ qₘ/vₘ) / (2 + M), where τ₀²
        is its initial value.
        """
        nu = _PRIOR_DEGREES_OF_FREEDOM
        variances = (nu * self.prior_variance + squares) / (nu + 1)
        total = _INITIAL_PRIOR_TERMS * self._initial_prior_variance
        total += self.prior_variance * (squares / variances).sum()
        self.prior_variance = max(
            total / (_INITIAL_PRIOR_TERMS + len(variances)),
            _LEAST_PRIOR_VARIANCE * self.noise_variance,
        )
        return variances

    def _solve(self, columns: np.ndarray, fitted: np.ndarray, penalties: np.ndarray) -> None:
        """Regress on `columns` (terms, n), with the response and weights that `fitted` implies.

        `penalties` are those of the searched terms.
        """
        if self.logistic:
            response, weights = working_response(self.target, fitted, _floored)
            fixed_penalty = _FIXED_LOGISTIC_PENALTY
        else:
            response, weights = _robust_response(self.target, fitted)
            fixed_penalty = LEAST_PENALTY
        self.weights = weights * self.sample_weights
        self.root_weights = np.sqrt(self.weights)
        self.response = response * self.root_weights

        width = len(columns)
        fixed = self.fixed_count
        basis = (columns * self.root_weights).T
        self.basis[:, :width] = basis
        gram = basis.T @ basis
        self.penalties[:fixed] = fixed_penalty
        self.penalties[fixed:width] = penalties + LEAST_PENALTY * gram.diagonal()[fixed:]
        self.inverse[:] = 0
        self.inverse[:width, :width] = np.linalg.inv(gram + np.diag(self.penalties[:width]))
        self.coefficients[:] = 0
        self.coefficients[:width] = self.inverse[:width, :width] @ (self.response @ basis)
        residual = self.response - basis @ self.coefficients[:width]
        self._residual = residual
        if not self.logistic:
            variance = residual @ residual / max(self.grid.n - width, 1)
            self.noise_variance = max(variance, _LEAST_NOISE_VARIANCE)


def _floored(variances: np.ndarray) -> np.ndarray:
    return np.maximum(variances, _LEAST_BINOMIAL_VARIANCE)


def _robust_response(target: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The target with its residuals clipped, as in Huber's regression, and the rows' precisions."""
    residuals = target - fitted
    precisions = _precisions(fitted, residuals)
    limits = _LARGEST_RESIDUAL * np.sqrt(np.mean(precisions * residuals**2) / precisions)
    return fitted + residuals.clip(-limits, limits), precisions


def _precisions(fitted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(n,): inverse error variances with a mean of one, so that noisy rows do not earn terms.

    The absolute residuals are regressed on a linear spline of the fitted values, with knots at the
    quartiles. That trend is shrunk by the James–Stein factor max(1 − threshold / χ², 0), so errors
    of constant variance mostly get equal weights.
    """
    sizes = np.abs(residuals)
    if not sizes.any():
        return np.ones(len(residuals))
    low, high = np.quantile(fitted, [0.25, 0.75])
    spline = np.array([np.minimum(fitted, low), fitted.clip(low, high), np.maximum(fitted, high)])
    spline -= spline.mean(axis=1, keepdims=True)
    trend = np.linalg.lstsq(spline @ spline.T, spline @ sizes, rcond=1e-9)[0] @ spline
    trend *= max(1 - _TREND_THRESHOLD * sizes.var() / (trend @ trend or np.inf), 0)
    precisions = np.maximum(1 + trend / sizes.mean(), _LEAST_RELATIVE_SD) ** -2
    return precisions / precisions.mean()
