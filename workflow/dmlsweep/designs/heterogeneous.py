"""Effects that vary with the controls, so that θ, the ATE and the ATT all differ."""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import (
    DataShape,
    Design,
    Equation,
    alike_within,
    cluster_labels,
    toeplitz_normal,
)

_CORRELATION = 0.5
# The nodes on each axis of the truths' integrals, which they give to about 1e-9.
_NODES = np.linspace(-6.4, 6.4, 81)


class Heterogeneous(Design):
    """A binary treatment whose effect varies, with adjustable overlap."""

    n: Whole = Field(1000, ge=2)
    p: Whole = Field(10, ge=7)
    # The ATE of a binary treatment, without weights.
    effect: Number = 1.0
    heterogeneity: Number = Field(1.0, ge=0)
    # Divides the log odds of treatment.
    overlap: Number = Field(1.0, ge=0.2)
    cluster_size: Whole = Field(1, ge=1)
    # The baseline counts as one.
    arms: Whole = Field(2, ge=2, le=6)
    groups: Whole = Field(1, ge=1, le=20)
    weighted: bool = False

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, True, arms=self.arms)

    def draw(self, rng: np.random.Generator) -> Data:
        n, clusters = self.n, cluster_labels(self.n, self.cluster_size)
        x = toeplitz_normal(rng, n, self.p, _CORRELATION)
        x1, x2, x3, _, x5, _, x7 = x[:, :7].T.astype(float)
        chances, gains, weights = self._model(x1, x3, x5)
        chance = alike_within(rng, rng.random(n), clusters)
        d = np.sum(chance > np.cumsum(chances, axis=0)[:-1], axis=0)
        group = rng.integers(self.groups, size=n)
        shifts = self._shifts()
        gain = np.where(d > 0, gains[d - 1, np.arange(n)] + shifts[group], 0)
        g = Equation.of((1, x1), (0.8, np.sin(1.5 * x3)), (0.4, x5**2), (0.4, x1 * x2), (0.5, x7))
        y = g.values() + gain + alike_within(rng, rng.standard_normal(n), clusters)

        truth: dict[Any, float] = {}
        arms = [None] if self.arms == 2 else list(map(str, range(1, self.arms)))
        populations = {None: (0.0, np.ones(n, bool))} | {
            str(k + 1): (shift, group == k) for k, shift in enumerate(shifts) if self.groups > 1
        }
        for name, (shift, rows) in populations.items():
            for place, arm in enumerate(arms):
                for estimand, values in _population_effects(self).items():
                    truth[estimand, arm, name] = values[place] + shift
                if (treated := rows & (d == place + 1)).any():
                    average = np.average(gain[treated], weights=weights[treated])
                    truth["sample-att", arm, name] = average
        return Data(
            y,
            d,
            x,
            clusters=clusters,
            outcome_terms=np.column_stack([g.terms, np.cos(x3)]),
            treatment_terms=chances[1:].T,
            truth=truth,
            sample_weight=weights if self.weighted else None,
            groups=group + 1 if self.groups > 1 else None,
            baseline=0 if self.arms > 2 else None,
        )

    def _model(self, x1: np.ndarray, x3: np.ndarray, x5: np.ndarray) -> tuple[np.ndarray, ...]:
        """A line of chances for each arm, a line of effects for each but the first, and weights."""
        index = 0.8 * np.tanh(x1) + 0.5 * np.sin(1.5 * x3) - 0.5 * np.cos(x5)
        doses = np.arange(self.arms)[:, None] / (self.arms - 1)
        odds = np.exp(doses * (index - 0.2) / self.overlap)
        # The cosine of a standard normal has the mean exp(−½).
        deviation = 0.8 * x1 + np.cos(x3) - np.exp(-0.5)
        gains = doses[1:] * (self.effect + self.heterogeneity * deviation)
        weights = np.exp(np.tanh(x1)) if self.weighted else np.ones_like(x1)
        return odds / odds.sum(axis=0), gains, weights

    def _shifts(self) -> np.ndarray:
        """What each group adds to its effects. Groups are equally likely, so this averages to 0."""
        return self.heterogeneity * (np.arange(self.groups) - (self.groups - 1) / 2) / self.groups


@lru_cache(maxsize=16)
def _population_effects(design: Heterogeneous) -> dict[str, np.ndarray]:
    """Each estimand in each arm, by the trapezoidal rule over x₁, x₃ and x₅."""
    x1, x3, x5 = (axis.ravel() for axis in np.meshgrid(_NODES, _NODES, _NODES))
    step = _CORRELATION**2
    distance = x1**2 + ((x3 - step * x1) ** 2 + (x5 - step * x3) ** 2) / (1 - step**2)
    chances, gains, weights = design._model(x1, x3, x5)
    mass, treated = weights * np.exp(-distance / 2), chances[1:]
    # θ solves E[Var(D | X)] θ = E[Var(D | X) τ(X)], where D has a dummy for each arm.
    variance = np.diag((mass * treated).sum(1)) - np.einsum("an,bn->ab", mass * treated, treated)
    covariance = (mass * treated * (gains - (treated * gains).sum(0))).sum(1)
    return {
        "theta": np.linalg.solve(variance, covariance),
        "ate": (mass * gains).sum(1) / mass.sum(),
        "att": (mass * treated * gains).sum(1) / (mass * treated).sum(1),
    }
