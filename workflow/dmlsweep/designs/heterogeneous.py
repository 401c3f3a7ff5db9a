"""A design whose effect varies with the controls, so that θ, the ATE and the ATT all differ.

    Y = τD + x₁ + 0.8·sin 1.5x₃ + 0.4x₅² + 0.4x₁x₂ + 0.5x₇ + U
    τ = effect + heterogeneity·(0.8x₁ + cos x₃ − exp(−½))
    log odds of D = (0.8·tanh x₁ + 0.5·sin 1.5x₃ − 0.5·cos x₅ − 0.2) / overlap

U and the controls are standard normal, with Corr(xᵢ, xⱼ) = 0.5^|i − j|. The options add:

- K arms. Arm k = 0, …, K − 1 has the dose k/(K − 1), which multiplies both τ and the arm's log
  odds against arm 0, in a multinomial logit.
- J groups, equally likely and independent of X. Group j = 1, …, J adds
  heterogeneity·(j − (J + 1)/2)/J to the effect of every arm but the baseline.
- Sample weights exp(tanh x₁). The truths are then those of the weighted population.
- Clusters, within which U and the draw that assigns the treatment are correlated.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data, Truths
from dmlsweep.core.estimands import ATE, ATT, SAMPLE_ATT, THETA, Estimand
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation
from dmlsweep.designs.sampling import (
    consecutive_clusters,
    correlate_within_clusters,
    toeplitz_normal,
)

# The correlation of neighbouring controls.
_CORRELATION = 0.5
# The grid on each axis of the truths' integrals, which it gives to about 1e-9.
_NODES = np.linspace(-6.4, 6.4, 81)


class Heterogeneous(Design):
    """A binary treatment whose effect varies, with adjustable overlap."""

    n: Whole = Field(1000, ge=2)
    p: Whole = Field(10, ge=7)
    # The ATE of a binary treatment, without weights.
    effect: Number = 1.0
    heterogeneity: Number = Field(1.0, ge=0)
    # It divides the log odds, so a smaller value gives more extreme propensities.
    overlap: Number = Field(1.0, ge=0.2)
    cluster_size: Whole = Field(1, ge=1)
    # The baseline counts as one.
    arms: Whole = Field(2, ge=2, le=6)
    groups: Whole = Field(1, ge=1, le=20)
    weighted: bool = False

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, binary=True, arms=self.arms)

    def draw(self, rng: np.random.Generator) -> Data:
        n = self.n
        clustering = consecutive_clusters(n, self.cluster_size)
        x = toeplitz_normal(rng, n, self.p, _CORRELATION)
        x1, x2, x3, _, x5, _, x7 = x[:, :7].T.astype(float)

        # A row's arm is the number of cumulative propensities that lie below its uniform draw.
        propensities = self.propensities(x1, x3, x5)
        uniform = correlate_within_clusters(rng, rng.random(n), clustering)
        d = np.sum(uniform > np.cumsum(propensities, axis=0)[:-1], axis=0)
        group = rng.integers(self.groups, size=n)

        arm_effect = self.conditional_effects(x1, x3)[d - 1, np.arange(n)]
        effect = np.where(d > 0, arm_effect + self._group_shifts()[group], 0)
        g = Equation.sum_of(
            (1, x1), (0.8, np.sin(1.5 * x3)), (0.4, x5**2), (0.4, x1 * x2), (0.5, x7)
        )
        u = correlate_within_clusters(rng, rng.standard_normal(n), clustering)
        y = g.values() + effect + u

        weights = self.sample_weights(x1)
        return Data(
            y,
            d,
            x,
            clusters=clustering.labels,
            # With cos x₃ they span the mean outcome of every arm.
            outcome_terms=np.column_stack([g.terms, np.cos(x3)]),
            treatment_terms=propensities[1:].T,
            truth=self._truths(d, group, effect, weights),
            sample_weight=weights if self.weighted else None,
            groups=group + 1 if self.groups > 1 else None,
            baseline=0 if self.arms > 2 else None,
        )

    def propensities(self, x1: np.ndarray, x3: np.ndarray, x5: np.ndarray) -> np.ndarray:
        """(K, n): P(D = k | X) for each arm k."""
        index = 0.8 * np.tanh(x1) + 0.5 * np.sin(1.5 * x3) - 0.5 * np.cos(x5)
        odds = np.exp(self._doses() * (index - 0.2) / self.overlap)
        return odds / odds.sum(axis=0)

    def conditional_effects(self, x1: np.ndarray, x3: np.ndarray) -> np.ndarray:
        """(K − 1, n): the effect of each arm but the baseline, without the groups' shifts."""
        # The cosine of a standard normal has the mean exp(−½), so the deviation has the mean 0.
        deviation = 0.8 * x1 + np.cos(x3) - np.exp(-0.5)
        return self._doses()[1:] * (self.effect + self.heterogeneity * deviation)

    def sample_weights(self, x1: np.ndarray) -> np.ndarray:
        return np.exp(np.tanh(x1)) if self.weighted else np.ones_like(x1)

    def _doses(self) -> np.ndarray:
        """(K, 1), from 0 to 1."""
        return np.arange(self.arms)[:, None] / (self.arms - 1)

    def _group_shifts(self) -> np.ndarray:
        """(J,): what each group adds to the effects. The shifts average to 0."""
        return self.heterogeneity * (np.arange(self.groups) - (self.groups - 1) / 2) / self.groups

    def _truths(
        self, d: np.ndarray, group: np.ndarray, effect: np.ndarray, weights: np.ndarray
    ) -> Truths:
        """Each estimand of each arm, overall and in each group.

        All arguments are (n,). `effect` is that of the arm which the row received.
        """
        subsets: list[tuple[str | None, float, np.ndarray]] = [(None, 0.0, np.ones(self.n, bool))]
        if self.groups > 1:
            for j, shift in enumerate(self._group_shifts()):
                subsets.append((str(j + 1), shift, group == j))

        truths: dict[Any, float] = {}
        for group_name, shift, rows in subsets:
            for arm in range(1, self.arms):
                arm_name = str(arm) if self.arms > 2 else None
                for estimand, by_arm in _population_effects(self).items():
                    truths[estimand.name, arm_name, group_name] = by_arm[arm - 1] + shift
                treated = rows & (d == arm)
                if treated.any():
                    average = np.average(effect[treated], weights=weights[treated])
                    truths[SAMPLE_ATT.name, arm_name, group_name] = average
        return truths


@lru_cache(maxsize=16)
def _population_effects(design: Heterogeneous) -> dict[Estimand, np.ndarray]:
    """θ, the ATE and the ATT, each (K − 1,), by the trapezoidal rule over x₁, x₃ and x₅.

    Let e and τ hold the propensities and effects of the arms but the baseline, and D their dummies:

        ATE = E[τ]
        ATT = E[eτ] / E[e], arm by arm
        θ solves E[Var(D | X)] θ = E[Var(D | X) τ], where Var(D | X) = diag(e) − ee′
    """
    x1, x3, x5 = (axis.ravel() for axis in np.meshgrid(_NODES, _NODES, _NODES))
    # Every second control forms an AR(1) sequence with this correlation.
    rho = _CORRELATION**2
    squared_distance = x1**2 + ((x3 - rho * x1) ** 2 + (x5 - rho * x3) ** 2) / (1 - rho**2)
    # The density's constant factor cancels from each ratio.
    density = design.sample_weights(x1) * np.exp(-squared_distance / 2)
    e = design.propensities(x1, x3, x5)[1:]
    tau = design.conditional_effects(x1, x3)

    variance = np.diag((density * e).sum(axis=1)) - np.einsum("an,bn->ab", density * e, e)
    variance_times_tau = (density * e * (tau - (e * tau).sum(axis=0))).sum(axis=1)
    return {
        THETA: np.linalg.solve(variance, variance_times_tau),
        ATE: (density * tau).sum(axis=1) / density.sum(),
        ATT: (density * e * tau).sum(axis=1) / (density * e).sum(axis=1),
    }
