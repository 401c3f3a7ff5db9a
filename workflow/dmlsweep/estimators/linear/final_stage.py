"""The last step of the partially linear model: the outcome's residual on the treatment's.

With residuals u of Y and v of D, θ̂ solves Σ z (u − θv) = 0, where z is v itself or an instrument.
Least squares, lasso selection and double machine learning differ only in how they got u and v.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.key import Key
from dmlsweep.core.linear_algebra import orthonormal
from dmlsweep.core.span import Span
from dmlsweep.inference import moments
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.jackknife import leave_out_errors


@dataclass(frozen=True, eq=False)
class FinalStage:
    """How that equation is solved. All columns are scaled residuals, as a Span returns them."""

    clustering: Clustering
    # What least squares has partialled out of the columns: at least a constant.
    partialled_out: Span
    # Whether the variance is the jackknife's, and not the sandwich's.
    jackknife: bool = True
    # (n,): each row's fold, if θ̂ is to be the mean of the folds' solutions.
    folds: np.ndarray | None = None
    # (n,): from `Folds.cluster_weights`.
    fold_weights: np.ndarray | None = None

    def effects(
        self,
        keys: Sequence[Key],
        outcome: np.ndarray,
        regressors: np.ndarray,
        instruments: np.ndarray | None = None,
    ) -> list[Effect]:
        """The k coefficients of the outcome (n,) on regressors (k, n), with instruments (k, n)."""
        if instruments is None:
            instruments = regressors
        weighted = instruments if self.fold_weights is None else instruments * self.fold_weights
        weights = moments.linear_weights(weighted, regressors, self.folds)
        estimates = weights @ outcome
        errors = outcome - np.dot(estimates, regressors)
        if self.jackknife:
            # Leverage is that of one regression on all rows, so its weights go with it.
            if self.folds is not None:
                weights = moments.linear_weights(instruments, regressors)
            basis = _orthonormal_basis(instruments)
            errors = leave_out_errors(self.partialled_out, basis, errors, self.clustering)
        if self.fold_weights is not None:
            # The variance is to hold each fold weight once, not its square.
            errors /= np.sqrt(self.fold_weights)
        effects = list(map(Effect, keys, estimates, weights * errors, weights))
        if self.jackknife or not self.clustering.is_clustered:
            return effects
        jackknife = self._jackknife_influence(keys, outcome, regressors, instruments)
        return [
            replace(effect, jackknife_influence=influence)
            for effect, influence in zip(effects, jackknife, strict=True)
        ]

    def _jackknife_influence(self, keys: Sequence[Key], *columns: np.ndarray) -> list[np.ndarray]:
        """For intervals: the sandwich ignores each cluster's leverage, and is too small.

        This is the jackknife of Hansen (2025), which omits the factor (G − 1) / G, for the same
        regression with a constant, as the learners have fitted one.
        """
        span, count = self.partialled_out, self.clustering.count
        centred = [span.residual(span.unscaled(each)) for each in columns]
        effects = FinalStage(self.clustering, span).effects(keys, *centred)
        return [effect.influence * np.sqrt(count / (count - 1)) for effect in effects]


def _orthonormal_basis(columns: np.ndarray) -> np.ndarray:
    """(rank, n), from (k, n)."""
    unit = columns / np.sqrt(np.vecdot(columns, columns))[:, None]
    return unit if len(columns) == 1 else orthonormal(unit.T).T
