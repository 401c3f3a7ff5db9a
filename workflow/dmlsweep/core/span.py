"""Partialling out: the residuals of weighted least squares on fixed effects and some regressors.

By the theorem of Frisch, Waugh and Lovell, the coefficient of D in a regression with controls is
the slope of Y's residual on D's. So every linear estimator here only needs residuals.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import COLLINEAR, orthonormal
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError

if TYPE_CHECKING:
    from dmlsweep.core.fixed_effects import FixedEffects

# Past this many values, controls that outnumber the rows are refused without finding their rank.
_MAX_WIDE_VALUES = 2_000_000
# Within both limits a factor becomes ordinary dummies, whose leverage the jackknife knows exactly.
_MOST_DUMMIES = 200
_MOST_DUMMY_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class Whitening:
    """V^−½, for errors whose covariance V has the eigenvalues t along U, and 1 elsewhere."""

    # (r, n): U'.
    eigenvectors: np.ndarray
    # (r,): t.
    variances: np.ndarray

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        removed = (columns @ self.eigenvectors.T) * (1 - self.variances**-0.5)
        return columns - removed @ self.eigenvectors


@dataclass(frozen=True, eq=False)
class Span:
    """The space spanned by a constant or by fixed effects, and by some regressors.

    Its methods take a column (n,) or columns (k, n) in their own units, and return *scaled*
    residuals: √wᵢ times the residual. Plain sums of products of these are weighted least squares.
    """

    # (n, k): an orthonormal basis for the regressors' scaled residuals from the constant or from
    # the fixed effects.
    basis: np.ndarray
    # (n,): sample weights w with a mean of one.
    weights: np.ndarray | None = None
    # Fixed effects that are swept out, and have no dummies in `basis`.
    swept: "FixedEffects | None" = None
    # With this, scaled residuals are whitened too, which gives generalised least squares. It must
    # be set before any regressor is added, and its eigenvectors be orthogonal to the fixed effects.
    whitening: Whitening | None = None

    @classmethod
    def constant(cls, n: int, weights: np.ndarray | None = None) -> "Span":
        return cls(np.empty((n, 0)), None if weights is None else weights / weights.mean())

    @classmethod
    def of_fixed_effects(cls, data: Data) -> "Span":
        """A constant and any absorbed effects of the data, under its sample weights."""
        span = cls.constant(data.n, data.sample_weight)
        if data.absorb is None:
            return span
        # Imported here, as scipy would slow the start of every least-squares job.
        from dmlsweep.core.fixed_effects import FixedEffects

        most_dummies = min(_MOST_DUMMIES, _MOST_DUMMY_VALUES // data.n)
        is_swept = np.array(
            [f.max() >= most_dummies or data.clustering.contains(f) for f in data.absorb.T]
        )
        if is_swept.any():
            span = replace(span, swept=FixedEffects(data.absorb[:, is_swept], span.row_weights))
        for factor in data.absorb.T[~is_swept]:
            span = span.extended(np.eye(factor.max() + 1)[factor, 1:])
        return span

    @property
    def n(self) -> int:
        return len(self.basis)

    @property
    def rank(self) -> int:
        """The degrees of freedom that it uses, the constant's included."""
        return self.basis.shape[1] + (1 if self.swept is None else self.swept.rank)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def root_weights(self) -> np.ndarray:
        return np.ones(self.n) if self.weights is None else np.sqrt(self.weights)

    def centred(self, columns: np.ndarray) -> np.ndarray:
        """Scaled residuals from the constant and the swept effects alone."""
        if self.weights is None:
            residuals = columns - columns.sum(axis=-1, keepdims=True, dtype=float) / self.n
        else:
            residuals = columns - (columns @ self.weights / self.n)[..., None]
        if self.swept is not None and residuals.size:
            residuals -= self.swept.fitted(residuals)
        if self.weights is not None:
            residuals = residuals * self.root_weights
        return residuals if self.whitening is None else self.whitening(residuals)

    def residual(self, columns: np.ndarray) -> np.ndarray:
        """Scaled residuals from the whole span."""
        residuals = self.centred(columns)
        if self.basis.size:
            residuals -= (residuals @ self.basis) @ self.basis.T
        return residuals

    def unscaled(self, residuals: np.ndarray) -> np.ndarray:
        """Scaled residuals back in their column's own units."""
        return residuals if self.weights is None else residuals / self.root_weights

    def extended(self, regressors: np.ndarray) -> "Span":
        """The span with these (n, k) regressors too. Collinear ones add nothing, and do no harm."""
        if not regressors.size:
            return self
        # One degree of freedom must remain for the treatment, and one for the errors.
        room = self.n - self.rank - 2
        if regressors.shape[1] > room and regressors.size > _MAX_WIDE_VALUES:
            raise self._too_many(regressors)
        added = unit_columns(regressors)[0]
        if self.rank > 1 or self.weights is not None or self.whitening is not None:
            residuals = self.residual(added.T)
            lengths = np.linalg.norm(residuals, axis=1)
            is_new = lengths > 10 * COLLINEAR
            added = residuals[is_new].T / lengths[is_new]
            # Orthogonalise twice: scaling up a short residual also scales up its rounding error.
            added -= self.basis @ (self.basis.T @ added)
        added = orthonormal(added)
        if added.shape[1] > room:
            raise self._too_many(regressors)
        return replace(self, basis=np.hstack([self.basis, added]) if self.basis.size else added)

    def _too_many(self, regressors: np.ndarray) -> InfeasibleError:
        count = regressors.shape[1] + self.rank - 1
        return InfeasibleError(
            f"least squares on {count:,} controls and {self.n:,} rows has no residual degrees of "
            "freedom"
        )
