"""Regressions whose coefficients are drawn from their posterior.

Drawing them, in place of estimating them, is what makes the imputations proper (Rubin, 1987): they
then vary between the completed tables by as much as the coefficients are uncertain.

A design holds k regressors as (k, n). In the formulas, X is its transpose.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.levels import means_within
from dmlsweep.core.logistic import ridge_logistic

# Per row of standardised regressors: enough to solve collinear ones, and too little to shrink any.
_RIDGE = 1e-6
# A weak prior keeps a logit finite when the regressors separate the two levels.
_LOGIT_PRIOR_PRECISION = 0.1
# This is added to p(1 − p), to keep it from zero.
_ADDED_VARIANCE = 1e-4
# This bounds the cost where the levels are separated, and Newton's method is slow.
_MOST_NEWTON_STEPS = 10


class PosteriorDraw(NamedTuple):
    # (k,).
    coefficients: np.ndarray
    # (n,): the sum of the effects of the row's cluster and absorbed levels.
    effects: np.ndarray
    error_variance: float


def _ridged_gram(design: np.ndarray) -> np.ndarray:
    return design @ design.T + _RIDGE * design.shape[1] * np.eye(len(design))


def residuals(design: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The least-squares residuals of a column (n,), or of each of (m, n)."""
    return columns - np.linalg.solve(_ridged_gram(design), design @ columns.T).T @ design


class SharedEffects:
    """The effects that rows share, in the linear mixed model

        yᵢ = xᵢ'β + (the fixed effects of i's absorbed levels) + u_g + εᵢ,

    where εᵢ ~ N(0, σ²), and u_g ~ N(0, τ²) is a random effect of the row's cluster. Clusters get
    none if they are single rows, or if the fixed effects include theirs. `absorb` is (n, factors).
    """

    def __init__(self, clustering: Clustering, absorb: np.ndarray | None = None) -> None:
        # The codes (n,) of each factor whose levels have effects, fixed or random.
        self.factors: list[np.ndarray] = []
        self._fixed = None
        if absorb is not None:
            # It needs scipy, which is slow to import.
            from dmlsweep.core.fixed_effects import FixedEffects

            self._fixed = FixedEffects(absorb, np.ones(clustering.n))
            self.factors.extend(absorb.T)
        self._random = None
        if clustering.count < clustering.n and not any(map(clustering.contains, self.factors)):
            self._random = clustering
            self.factors.append(clustering.codes)

    def within(self, columns: np.ndarray) -> np.ndarray:
        """Columns (k, n) with the fixed effects partialled out."""
        return columns if self._fixed is None else columns - self._fixed.fitted(columns)

    def leave_one_out_means(self, columns: np.ndarray) -> np.ndarray:
        """(factors · k, n): for each factor, the columns' means over the level's other rows."""
        means = [columns[:0]]
        for codes in self.factors:
            sizes = np.bincount(codes)[codes]
            totals = means_within(columns, codes)[:, codes] * sizes
            means.append((totals - columns) / np.maximum(sizes - 1, 1))
        return np.vstack(means)

    def draw(
        self, design: np.ndarray, target: np.ndarray, rng: np.random.Generator
    ) -> PosteriorDraw:
        """Draw β and σ² with the effects integrated out, and then the effects given those."""
        n = len(target)
        clustering = self._random
        # The target goes last, so that it is transformed along with the regressors.
        columns = self.within(np.vstack([design, target]))
        if clustering is not None:
            # Generalised least squares subtracts the share 1 − √(1 − ρ_g) of each cluster's mean.
            reliabilities = _reliabilities(residuals(columns[:-1], columns[-1]), clustering)
            subtracted = (1 - np.sqrt(1 - reliabilities)) * clustering.means(columns)
            columns = columns - subtracted[:, clustering.codes]
        parameters = len(design)
        if self._fixed is not None:
            # The design's constant is one of the fixed effects.
            parameters += self._fixed.rank - 1
        (coefficients,), (variance,) = draw_linear(
            columns[:-1], columns[-1:], max(n - parameters, 2), rng
        )

        residual = target - coefficients @ design
        effects = np.zeros(n)
        if self._fixed is not None:
            effects += self._fixed.fitted(residual + np.sqrt(variance) * rng.standard_normal(n))
        if clustering is not None:
            # u_g ~ N(ρ_g · the cluster's mean residual, ρ_g σ² / n_g).
            means = reliabilities * clustering.means(residual - effects)
            sds = np.sqrt(reliabilities * variance / clustering.sizes)
            effects += rng.normal(means, sds)[clustering.codes]
        return PosteriorDraw(coefficients, effects, float(variance))


def _reliabilities(errors: np.ndarray, clustering: Clustering) -> np.ndarray:
    """(G,): ρ_g = τ² / (τ² + σ²/n_g), the share of u_g in the variance of a cluster's mean.

    σ² and τ² are estimated from the `errors` (n,) by the method of moments.
    """
    deviations = errors - clustering.means(errors)[clustering.codes]
    within = np.sum(deviations**2) / (clustering.n - clustering.count) + _RIDGE
    between = max(np.mean(errors**2) - within, 0)
    return between / (between + within / clustering.sizes)


def draw_linear(
    design: np.ndarray, targets: np.ndarray, degrees_of_freedom: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw coefficients (m, k) and error variances (m,) for targets (m, n), under a flat prior.

    σ² is the residual sum of squares over a χ² variate, and β ~ N(least squares, σ²(X'X)⁻¹).
    """
    gram = _ridged_gram(design)
    products = design @ targets.T
    explained = np.sum(products * np.linalg.solve(gram, products), axis=0)
    unexplained = np.maximum(np.sum(targets**2, axis=1) - explained, _RIDGE * degrees_of_freedom)
    variances = unexplained / rng.chisquare(degrees_of_freedom, len(targets))
    # Refitting with fresh noise draws β, and does so whatever the order of the regressors.
    noise = np.sqrt(variances) * rng.standard_normal((targets.shape[1], len(targets)))
    return np.linalg.solve(gram, products + design @ noise).T, variances


class _LogitPosterior:
    """Newton steps towards a logit's posterior mode, and the precision H = X'WX + Λ at the last."""

    def __init__(self, design: np.ndarray) -> None:
        self.design = design
        self.prior_precision = _LOGIT_PRIOR_PRECISION * np.eye(len(design))
        self.coefficients = np.zeros(len(design))

    def solve(self, response: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.weighted_design = self.design * np.sqrt(weights)
        self.precision = self.weighted_design @ self.weighted_design.T + self.prior_precision
        coefficients = np.linalg.solve(self.precision, self.design @ (weights * response))
        self.step = coefficients - self.coefficients
        self.coefficients = coefficients
        return coefficients, coefficients @ self.design

    def has_converged(self, change: np.ndarray, weights: np.ndarray) -> bool:
        """Whether the last step was shorter than one posterior SD, which the draw will swamp."""
        return self.step @ self.precision @ self.step < 1


def draw_logit(design: np.ndarray, events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a logit's coefficients (k,) from the normal approximation to their posterior.

    The draw is the mode plus H⁻¹X'W^½ε, for standard normal ε (n,). Its variance is H⁻¹X'WXH⁻¹,
    which is about H⁻¹ wherever the data outweigh the prior.
    """
    posterior = _LogitPosterior(design)
    mode = ridge_logistic(
        events,
        solve=posterior.solve,
        floor=lambda variances: variances + _ADDED_VARIANCE,
        has_converged=posterior.has_converged,
        most_steps=_MOST_NEWTON_STEPS,
    )
    noise = posterior.weighted_design @ rng.standard_normal(len(events))
    return mode + np.linalg.solve(posterior.precision, noise)
