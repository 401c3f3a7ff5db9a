"""Weighted least squares on the rows of one arm, which predicts that arm's outcome for all rows."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.fixed_effects import FixedEffects
from dmlsweep.core.levels import codes_of
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.inference.jackknife import leave_out_errors

# In SDs of a control. A mean that the arm's weights miss by more lies outside what its rows span.
_UNBALANCED = 1e-4


class ArmRegression:
    """On the data's absorbed effects, or a constant, and on `x`, which is (n, p) of unit columns.

    `rows` is the arm's (n,) mask. Nothing here depends on the outcome, so one serves for several.
    """

    def __init__(self, data: Data, x: np.ndarray, rows: np.ndarray) -> None:
        factors = np.zeros((data.n, 1), int) if data.absorb is None else data.absorb
        self.rows = rows
        # Zero outside the arm, so that other rows are predicted and not fitted.
        self.weights = rows * data.row_weights / data.row_weights[rows].mean()
        self.fixed_effects = FixedEffects(factors, self.weights)
        self._clustering = data.clustering.at(rows)
        self._x_residuals = x.T - self.fixed_effects.fitted(x.T) if x.size else x.T

        root_weights = np.sqrt(self.weights[rows])
        in_arm = self._x_residuals[:, rows] * root_weights
        eigenvalues, eigenvectors = np.linalg.eigh(in_arm @ in_arm.T)
        kept = eigenvalues > (10 * COLLINEAR) ** 2
        # (rank, n): principal components that are orthonormal on the arm's rows, at all rows.
        self._basis = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ self._x_residuals
        if rows.sum() <= self.fixed_effects.rank + len(self._basis):
            raise InfeasibleError(
                f"least squares on {x.shape[1]:,} controls and an arm's {rows.sum():,} rows has "
                "no residual degrees of freedom"
            )

        # The same regression on the arm's rows alone, for their leverage.
        swept = None
        if data.absorb is not None:
            codes = np.column_stack([codes_of(factor[rows]) for factor in factors.T])
            swept = FixedEffects(codes, self.weights[rows])
        self._span = Span((self._basis[:, rows] * root_weights).T, self.weights[rows], swept)

    def predicted(self, y: np.ndarray) -> np.ndarray:
        """(n,)."""
        return self.fixed_effects.fitted(y) + (self._basis @ (self.weights * y)) @ self._basis

    def errors(self, y: np.ndarray) -> np.ndarray:
        """(n,): the jackknife's leave-out errors on the arm's rows, and zero elsewhere."""
        root_weights = self._span.root_weights
        residuals = (y - self.predicted(y))[self.rows] * root_weights
        no_treatments = np.empty((0, len(residuals)))
        left_out = leave_out_errors(self._span, no_treatments, residuals, self._clustering)
        errors = np.zeros(len(y))
        errors[self.rows] = left_out / root_weights
        return errors

    def linear_weights(self, shares: np.ndarray) -> np.ndarray | None:
        """(n,): the w with w'y = shares'predicted(y), or None if that mean is not estimable.

        It is estimable if these weights give the arm the same mean of every regressor as `shares`.
        """
        if self.fixed_effects.in_unfitted_level()[shares > 0].any():
            return None
        from_effects = self.fixed_effects.linear_weights(shares)
        if from_effects is None:
            return None
        weights = from_effects + self.weights * ((self._basis @ shares) @ self._basis)
        imbalance = np.abs(self._x_residuals @ (weights - shares)) * np.sqrt(len(shares))
        return None if imbalance.max(initial=0) > _UNBALANCED else weights
