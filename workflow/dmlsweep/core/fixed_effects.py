"""Weighted least squares on the dummies of factors with any number of levels.

With dummies F and weights W, the effects α solve the normal equations F'WF α = F'Wy. Split F into
F₁, of the factor with most levels, and F₂, of the others, and write Nᵢⱼ = Fᵢ'WFⱼ and tᵢ = Fᵢ'Wy.
N₁₁ is diagonal, so α₁ is eliminated at no cost, and only a small system is left:

    (N₂₂ − N₂₁ N₁₁⁻¹ N₁₂) α₂ = t₂ − N₂₁ N₁₁⁻¹ t₁,    α₁ = N₁₁⁻¹ (t₁ − N₁₂ α₂).

The matrix on the left is the Schur complement. For a panel its size is the number of periods.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import pinvh
from scipy.sparse.linalg import LinearOperator, cg

from dmlsweep.core.levels import is_constant_within
from dmlsweep.errors import InfeasibleError

# A Schur complement up to this size is inverted. A larger one is solved by conjugate gradients.
_MOST_DIRECT_LEVELS = 1000
_TOLERANCE = 1e-11
# Equations that their best solution misses by this share have no solution.
_INCONSISTENT = 1e-6


def _dummies(codes: np.ndarray) -> sparse.csr_array:
    """(n, levels)."""
    row_starts = np.arange(len(codes) + 1)
    return sparse.csr_array((np.ones(len(codes)), codes, row_starts))


class FixedEffects:
    """`codes` are (n, factors), and `weights` (n,). A row of weight 0 is predicted, not fitted."""

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        # The factors that are not redundant, the one with most levels first.
        self.factors: list[np.ndarray] = []
        for factor in sorted(codes.T, key=lambda factor: -factor.max()):
            # A state's effect adds nothing to those of its counties.
            if not any(is_constant_within(factor, finer) for finer in self.factors):
                self.factors.append(factor)
        self.weights = weights
        self._dummies = sparse.hstack(list(map(_dummies, self.factors)), format="csr")
        self._normal = (self._dummies.T @ (self._dummies * weights[:, None])).tocsr()
        totals = self._normal.diagonal()
        self._inverse_totals = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        self._size_1 = size = self.factors[0].max() + 1
        self._n12 = self._normal[:size, size:]
        self._n22 = self._normal[size:, size:]
        # N₁₁⁻¹ N₁₂: the means of the other dummies within each level of the first factor.
        self._means = (self._n12 * self._inverse_totals[:size, None]).tocsr()

    @property
    def rank(self) -> int:
        """That of F if all levels are connected through shared rows, and else a little more."""
        return int(np.count_nonzero(self._inverse_totals)) - len(self.factors) + 1

    def fitted(self, columns: np.ndarray) -> np.ndarray:
        """Fα at all rows, for a column (n,) or for each of (k, n)."""
        totals = self._dummies.T @ np.atleast_2d(columns * self.weights).T
        return (self._dummies @ self._solve(totals)).T.reshape(columns.shape)

    def linear_weights(self, shares: np.ndarray) -> np.ndarray | None:
        """(n,): the w with w'y = shares'Fα for every y, or None if that sum is not estimable."""
        totals = (self._dummies.T @ shares)[:, None]
        solution = self._solve(totals)
        if np.abs(self._normal @ solution - totals).max() > _INCONSISTENT * np.abs(totals).max():
            return None
        return self.weights * (self._dummies @ solution)[:, 0]

    def in_unfitted_level(self) -> np.ndarray:
        """(n,): whether each row has a level in which no row has any weight."""
        return self._dummies @ (self._inverse_totals == 0) > 0

    def _solve(self, totals: np.ndarray) -> np.ndarray:
        """α from t, both (levels, k)."""
        size = self._size_1
        totals_1, effects_2 = totals[:size], totals[size:]
        if len(effects_2):
            effects_2 = self._solve_schur(totals[size:] - self._means.T @ totals_1)
        effects_1 = self._inverse_totals[:size, None] * totals_1 - self._means @ effects_2
        return np.vstack([effects_1, effects_2])

    @cached_property
    def _schur_inverse(self) -> np.ndarray:
        """A pseudo-inverse, as every factor's dummies sum to the same constant."""
        scale = np.sqrt(self._inverse_totals[self._size_1 :])
        scales = np.outer(scale, scale)
        schur = (self._n22 - self._n12.T @ self._means).toarray()
        return pinvh(schur * scales, atol=_TOLERANCE, rtol=0) * scales

    def _solve_schur(self, right_sides: np.ndarray) -> np.ndarray:
        if len(right_sides) <= _MOST_DIRECT_LEVELS:
            return self._schur_inverse @ right_sides
        schur = LinearOperator(
            self._n22.shape, lambda b: self._n22 @ b - self._n12.T @ (self._means @ b)
        )
        jacobi = sparse.diags_array(self._inverse_totals[self._size_1 :])
        solutions = []
        for right_side in right_sides.T:
            solution, unfinished = cg(schur, right_side, rtol=_TOLERANCE, atol=_TOLERANCE, M=jacobi)
            if unfinished:
                raise InfeasibleError("the absorbed effects share too few rows to be told apart")
            solutions.append(solution)
        return np.transpose(solutions)
