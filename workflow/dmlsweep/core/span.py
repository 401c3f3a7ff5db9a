"""What least squares removes: a constant or fixed effects, and some columns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within
from dmlsweep.core.linear_algebra import COLLINEAR, orthonormal
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError

if TYPE_CHECKING:
    from dmlsweep.core.fixed_effects import FixedEffects

# Past this many values, controls that outnumber the rows are refused without finding their rank.
_MAX_WIDE_VALUES = 2_000_000
# Within these limits a factor becomes ordinary dummies, whose leverage the jackknife knows exactly.
_MOST_DUMMIES, _MOST_DUMMY_VALUES = 200, 4_000_000


def is_nested(factor: np.ndarray, clusters: np.ndarray | None) -> bool:
    """Whether each level lies within one cluster."""
    return clusters is not None and bool(is_constant_within(clusters, factor))


@dataclass(frozen=True, eq=False)
class Span:
    """It takes values as they are, and gives residuals times the root of each row's weight.

    Plain sums of products of residuals are then weighted least squares.
    """

    # Orthonormal columns of such residuals, beyond the constant or the swept effects.
    basis: np.ndarray
    # Sample weights with a mean of one.
    weights: np.ndarray | None = None
    swept: "FixedEffects | None" = None

    @classmethod
    def constant(cls, n: int, weights: np.ndarray | None = None) -> "Span":
        return cls(np.empty((n, 0)), None if weights is None else weights / weights.mean())

    @classmethod
    def of(cls, data: Data) -> "Span":
        """A constant and the data's absorbed effects, under its sample weights."""
        span = cls.constant(data.n, data.sample_weight)
        if data.absorb is None:
            return span
        from dmlsweep.core.fixed_effects import FixedEffects

        most = min(_MOST_DUMMIES, _MOST_DUMMY_VALUES // data.n)
        swept = np.array([f.max() >= most or is_nested(f, data.clusters) for f in data.absorb.T])
        if swept.any():
            span = replace(span, swept=FixedEffects(data.absorb[:, swept], span.row_weights))
        for factor in data.absorb.T[~swept]:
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
    def root(self) -> np.ndarray:
        return np.ones(self.n) if self.weights is None else np.sqrt(self.weights)

    def centred(self, lines: np.ndarray) -> np.ndarray:
        """What the constant or the swept effects alone leave of a line, or of each of several."""
        if self.weights is None:
            rest = lines - lines.sum(axis=-1, keepdims=True, dtype=float) / self.n
        else:
            rest = lines - (lines @ self.weights / self.n)[..., None]
        if self.swept is not None and rest.size:
            rest -= self.swept.fitted(rest)
        return rest if self.weights is None else rest * self.root

    def residual(self, lines: np.ndarray) -> np.ndarray:
        """What is left of a line of values, or of each of several."""
        rest = self.centred(lines)
        if self.basis.size:
            rest -= (rest @ self.basis) @ self.basis.T
        return rest

    def unscaled(self, residuals: np.ndarray) -> np.ndarray:
        """Residuals in the values' own units."""
        return residuals if self.weights is None else residuals / self.root

    def extended(self, columns: np.ndarray) -> "Span":
        """With these columns too, if that leaves room for a treatment and a residual."""
        if not columns.size:
            return self
        room = self.n - self.rank - 2
        if columns.shape[1] > room and columns.size > _MAX_WIDE_VALUES:
            raise self._too_many(columns)
        added = unit_columns(columns)[0]
        if self.basis.size or self.weights is not None or self.swept is not None:
            rest = self.residual(added.T)
            lengths = np.linalg.norm(rest, axis=1)
            added = rest[lengths > 10 * COLLINEAR].T / lengths[lengths > 10 * COLLINEAR]
            # A short remainder holds magnified rounding error of what was taken out.
            added -= self.basis @ (self.basis.T @ added)
        added = orthonormal(added)
        if added.shape[1] > room:
            raise self._too_many(columns)
        return replace(self, basis=np.hstack([self.basis, added]) if self.basis.size else added)

    def _too_many(self, columns: np.ndarray) -> InfeasibleError:
        return InfeasibleError(
            f"least squares on {columns.shape[1] + self.rank - 1:,} controls and {self.n:,} rows "
            "has no residual degrees of freedom"
        )
