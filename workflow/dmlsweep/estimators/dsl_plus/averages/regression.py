"""A ridge regression on terms that come and go, with its inverse Gram matrix kept up to date."""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.logistic import expit
from dmlsweep.estimators.dsl_plus.averages.grid import Grid, SplineTerm
from dmlsweep.estimators.dsl_plus.averages.scores import LEAST_PENALTY

_MOST_TERMS, _ROWS_PER_TERM = 160, 4
# A larger error, in root mean squares, counts as this large, so that no outlier earns a term.
_LARGEST_ERROR = 4.0
# Noisy rows would earn terms too, so they weigh less. No row's errors are taken to be below this
# share of the usual size, and a trend in their size must beat this χ².
_LEAST_SIZE, _TREND_BY_CHANCE = 0.5, 8.0
# The first two keep a logistic fit finite where it separates. The last is for an exact fit.
_LEAST_VARIANCE, _FIXED_LOGISTIC_PENALTY, _LEAST_NOISE = 0.01, 0.01, 1e-6
# Slopes are Student's t with these degrees of freedom. Their common variance is learned, but stays
# above this share of the noise, as a swarm of negligible terms would crowd out real ones.
_SLOPE_FREEDOM, _LEAST_SLOPE_VARIANCE = 3, 0.25


class SplineDraw(NamedTuple):
    terms: list[SplineTerm]
    slopes: np.ndarray
    # The variance of the noise over that of each slope's prior.
    penalties: np.ndarray


class SplineRegression:
    """The `fixed` terms stay. A logistic fit is least squares on its working response.

    All lines, the response's too, are scaled by the roots of the rows' weights.
    """

    def __init__(
        self,
        grid: Grid,
        target: np.ndarray,
        weights: np.ndarray,
        fixed: list[SplineTerm],
        logistic: bool,
    ) -> None:
        self.grid, self.target, self.sample_weights, self.logistic = grid, target, weights, logistic
        self.fixed, self.capacity = (
            len(fixed),
            len(fixed) + min(_MOST_TERMS, grid.n // _ROWS_PER_TERM),
        )
        # A term that left leaves its slot to the next.
        self.slots: list[SplineTerm | None] = list(fixed)
        self.basis = np.zeros((grid.n, self.capacity))
        self.slopes, self.penalties = np.zeros((2, self.capacity))
        self.inverse = np.zeros((self.capacity, self.capacity))
        self.noise = self.slope_variance = 1.0
        self._residual: np.ndarray | None = None
        lines = np.array([grid.rounded(term) for term in fixed])
        self._solve(lines, np.zeros(grid.n) if logistic else target, np.zeros(0))
        self.slope_variance = self.first_variance = self.noise * (1 if logistic else 0.25)

    @property
    def free(self) -> list[int]:
        return [m for m in range(self.fixed, len(self.slots)) if self.slots[m] is not None]

    def term(self, slot: int) -> SplineTerm:
        return self.slots[slot] or ()

    @property
    def residual(self) -> np.ndarray:
        if self._residual is None:
            width = len(self.slots)
            self._residual = self.response - self.basis[:, :width] @ self.slopes[:width]
        return self._residual

    def add(self, term: SplineTerm, line: np.ndarray, crossed: np.ndarray, penalty: float) -> bool:
        """`crossed` are the line's products with the basis. False if it adds nothing."""
        width = len(self.slots)
        solved = self.inverse[:width, :width] @ crossed
        beyond = line @ line - crossed @ solved + penalty
        if not beyond > penalty:
            return False
        product = line @ self.response - crossed @ self.slopes[:width]
        if None not in self.slots:
            self.slots.append(None)
            solved = np.append(solved, 0.0)
        slot, width = self.slots.index(None), len(self.slots)
        self.slots[slot], self.basis[:, slot], self.penalties[slot] = term, line, penalty
        solved[slot] = -1
        self.inverse[:width, :width] += solved[:, None] * (solved / beyond)
        self.slopes[:width] -= solved * (product / beyond)
        self._residual = None
        return True

    def remove(self, slot: int) -> None:
        width = len(self.slots)
        line = self.inverse[slot, :width].copy()
        self.slopes[:width] -= line * (self.slopes[slot] / line[slot])
        self.inverse[:width, :width] -= line[:, None] * (line / line[slot])
        self.inverse[slot] = self.inverse[:, slot] = self.slopes[slot] = 0
        self.slots[slot] = self._residual = None

    def refit(self) -> SplineDraw:
        """Learn the variances and the rows' weights again, and shed the updates' rounding."""
        kept = [*range(self.fixed), *self.free]
        terms = [self.term(slot) for slot in kept]
        lines, slopes = np.array([self.grid.rounded(term) for term in terms]), self.slopes[kept]
        free = lines[self.fixed :]
        sizes = np.square(free) @ self.weights / ((free != 0) @ self.weights)
        squares = (slopes**2 + self.noise * self.inverse.diagonal()[kept])[self.fixed :] * sizes
        own = (_SLOPE_FREEDOM * self.slope_variance + squares) / (_SLOPE_FREEDOM + 1)
        total = 2 * self.first_variance + self.slope_variance * (squares / own).sum()
        self.slope_variance = max(total / (2 + len(own)), _LEAST_SLOPE_VARIANCE * self.noise)
        self.slots = list(terms)
        self._solve(lines, slopes @ lines, self.noise * sizes / own)
        return SplineDraw(
            terms, self.slopes[: len(kept)].copy(), self.penalties[: len(kept)].copy()
        )

    def _solve(self, lines: np.ndarray, fitted: np.ndarray, penalties: np.ndarray) -> None:
        response, self.weights = self._working(fitted)
        self.root, width = np.sqrt(self.weights), len(lines)
        self.response = response * self.root
        basis = self.basis[:, :width] = (lines * self.root).T
        gram = basis.T @ basis
        self.penalties[: self.fixed] = _FIXED_LOGISTIC_PENALTY if self.logistic else LEAST_PENALTY
        self.penalties[self.fixed : width] = (
            penalties + LEAST_PENALTY * gram.diagonal()[self.fixed :]
        )
        self.inverse[:] = self.slopes[:] = 0
        self.inverse[:width, :width] = np.linalg.inv(gram + np.diag(self.penalties[:width]))
        self.slopes[:width] = self.inverse[:width, :width] @ (self.response @ basis)
        self._residual = residual = self.response - basis @ self.slopes[:width]
        if not self.logistic:
            self.noise = max(residual @ residual / max(self.grid.n - width, 1), _LEAST_NOISE)

    def _working(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The response and the rows' weights for least squares near the present fit."""
        if self.logistic:
            chance = expit(fitted)
            variance = np.maximum(chance * (1 - chance), _LEAST_VARIANCE)
            return fitted + (self.target - chance) / variance, variance * self.sample_weights
        errors = self.target - fitted
        precision = _precisions(fitted, errors)
        reach = _LARGEST_ERROR * np.sqrt(np.mean(precision * errors**2) / precision)
        return fitted + errors.clip(-reach, reach), precision * self.sample_weights


def _precisions(fitted: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Inverse variances with a mean of one, from how the errors' size varies with the fit."""
    sizes, (low, high) = np.abs(errors), np.quantile(fitted, [0.25, 0.75])
    if not sizes.any():
        return np.ones(len(errors))
    lines = np.array([np.minimum(fitted, low), fitted.clip(low, high), np.maximum(fitted, high)])
    lines -= lines.mean(axis=1, keepdims=True)
    trend = np.linalg.lstsq(lines @ lines.T, lines @ sizes, rcond=1e-9)[0] @ lines
    trend *= max(1 - _TREND_BY_CHANCE * sizes.var() / (trend @ trend or np.inf), 0)
    inverse = np.maximum(1 + trend / sizes.mean(), _LEAST_SIZE) ** -2
    return inverse / inverse.mean()
