"""Weighted least squares on the dummies of any number of levels, without making them."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import pinvh
from scipy.sparse.linalg import LinearOperator, cg

from dmlsweep.core.levels import is_constant_within
from dmlsweep.errors import InfeasibleError

# Up to this many levels beyond the largest factor's, their equations are solved directly.
_MOST_DIRECT_LEVELS = 1000
_TOLERANCE = 1e-11
# A total that the solution misses by this share belongs to no combination of the weighted rows.
_UNREACHED = 1e-6


def _dummies(codes: np.ndarray) -> sparse.csr_array:
    rows = np.arange(len(codes) + 1)
    return sparse.csr_array((np.ones(len(codes)), codes, rows))


class FixedEffects:
    """The largest factor is eliminated by its means, which leaves equations for the others alone.

    `codes` has one column for each factor. A row of weight zero is predicted but not fitted.
    """

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        self.factors: list[np.ndarray] = []
        for factor in sorted(codes.T, key=lambda factor: -factor.max()):
            # A state's effect adds nothing to those of its counties.
            if not any(is_constant_within(factor, finer) for finer in self.factors):
                self.factors.append(factor)
        self.weights = weights
        self._dummies = sparse.hstack(list(map(_dummies, self.factors)), format="csr")
        self._normal = (self._dummies.T @ (self._dummies * weights[:, None])).tocsr()
        self._first = first = self.factors[0].max() + 1
        totals = self._normal.diagonal()
        self._inverse = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        self._shared, self._rest = self._normal[:first, first:], self._normal[first:, first:]
        self._means = (self._shared * self._inverse[:first, None]).tocsr()

    @property
    def rank(self) -> int:
        """Exact where the factors' levels are all connected, and otherwise a little more."""
        return int(np.count_nonzero(self._inverse)) - len(self.factors) + 1

    def fitted(self, lines: np.ndarray) -> np.ndarray:
        """The fit to a line of values, or to each of several, at all rows."""
        totals = self._dummies.T @ np.atleast_2d(lines * self.weights).T
        return (self._dummies @ self._solve(totals)).T.reshape(lines.shape)

    def linear_weights(self, shares: np.ndarray) -> np.ndarray | None:
        """The weights that turn values into Σ shares · fit, or None if the fit leaves that open."""
        totals = (self._dummies.T @ shares)[:, None]
        solution = self._solve(totals)
        if np.abs(self._normal @ solution - totals).max() > _UNREACHED * np.abs(totals).max():
            return None
        return self.weights * (self._dummies @ solution)[:, 0]

    def unfitted(self) -> np.ndarray:
        """Whether each row has a level in which no row has any weight."""
        return self._dummies @ (self._inverse == 0) > 0

    def _solve(self, totals: np.ndarray) -> np.ndarray:
        first, rest = totals[: self._first], totals[self._first :]
        if len(rest):
            rest = self._solve_rest(rest - self._means.T @ first)
        return np.vstack([self._inverse[: self._first, None] * first - self._means @ rest, rest])

    @cached_property
    def _direct(self) -> np.ndarray:
        scale = np.sqrt(self._inverse[self._first :])
        scales = np.outer(scale, scale)
        reduced = (self._rest - self._shared.T @ self._means).toarray()
        return pinvh(reduced * scales, atol=_TOLERANCE, rtol=0) * scales

    def _solve_rest(self, totals: np.ndarray) -> np.ndarray:
        if len(totals) <= _MOST_DIRECT_LEVELS:
            return self._direct @ totals
        reduced = LinearOperator(
            self._rest.shape, lambda b: self._rest @ b - self._shared.T @ (self._means @ b)
        )
        scaling = sparse.diags_array(self._inverse[self._first :])
        solutions = []
        for column in totals.T:
            solution, unfinished = cg(reduced, column, rtol=_TOLERANCE, atol=_TOLERANCE, M=scaling)
            if unfinished:
                raise InfeasibleError("the absorbed effects share too few rows to be told apart")
            solutions.append(solution)
        return np.transpose(solutions)
