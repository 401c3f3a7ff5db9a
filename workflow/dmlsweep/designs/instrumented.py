"""A design with an endogenous treatment, and an instrument Z that is valid only given the controls.

The controls are standard normal with Corr(xᵢ, xⱼ) = 0.5^|i − j|. With b = |x₅| − 0.8:

    r = 0.6·tanh x₁ + 0.5·sin 1.5x₃ + 0.5b
    m = 0.8·tanh x₁ + 0.5b + 0.3x₂x₄
    Y = τD + x₁ + 0.8·sin 1.5x₃ + 0.8b + 0.4x₂x₄ + U
    U = ρV/SD(V) + √(1 − ρ²)ε

ρ is `endogeneity`, s is `strength`, ε is standard normal, and [A] is 1 where A holds, else 0.

    continuous:  Z = r + a standard normal
                 D = sZ + m + V, for a standard normal V
                 τ = θ
    binary:      P(Z = 1 | X) = expit(r)
                 D = [m + s(Z − ½) + V > 0], for a logistic V
                 τ = θ + [always treated] + 0.5(x₆ − x₅/2)

x₆ − x₅/2 has the mean 0, and is independent of x₁ to x₅ and so of who complies. The compliers'
average effect is therefore θ, while the ATE is not.
"""

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import LATE, THETA
from dmlsweep.core.logistic import expit
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, Treatment
from dmlsweep.designs.sampling import (
    consecutive_clusters,
    correlate_within_clusters,
    toeplitz_normal,
)

_LOGISTIC_SD = np.pi / np.sqrt(3)


class Instrumented(Design):
    """An unobserved confounder, and an instrument of adjustable strength."""

    n: Whole = Field(1000, ge=2)
    p: Whole = Field(10, ge=6)
    # The instrument is of the same kind.
    treatment: Treatment = "continuous"
    # What the instrument adds to the treatment, or to its log odds.
    strength: Number = Field(1.0, ge=0)
    # The correlation of U and V.
    endogeneity: Number = Field(0.6, gt=-1, lt=1)
    theta: Number = 0.5
    cluster_size: Whole = Field(1, ge=1)

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, binary=self.treatment == "binary", instruments=1)

    def draw(self, rng: np.random.Generator) -> Data:
        n = self.n
        clustering = consecutive_clusters(n, self.cluster_size)
        x = toeplitz_normal(rng, n, self.p, 0.5)
        x1, x2, x3, x4, x5, x6 = x[:, :6].T.astype(float)
        tanh_x1 = np.tanh(x1)
        sin_x3 = np.sin(1.5 * x3)
        b = np.abs(x5) - 0.8
        r = Equation.sum_of((0.6, tanh_x1), (0.5, sin_x3), (0.5, b)).values()
        m = Equation.sum_of((0.8, tanh_x1), (0.5, b), (0.3, x2 * x4)).values()
        g = Equation.sum_of((1, x1), (0.8, sin_x3), (0.8, b), (0.4, x2 * x4))
        # Each equation of the reduced form draws on all of these, so the oracles get one set.
        oracle_terms = [g.terms, tanh_x1]
        truth = {THETA.name: self.theta}

        if self.treatment == "continuous":
            z = r + correlate_within_clusters(rng, rng.standard_normal(n), clustering)
            v = correlate_within_clusters(rng, rng.standard_normal(n), clustering)
            d = self.strength * z + m + v
            tau = self.theta
            standard_v = v
        else:
            z = correlate_within_clusters(rng, rng.random(n), clustering) < expit(r)
            v = correlate_within_clusters(rng, rng.logistic(size=n), clustering)
            d = m + self.strength * (z - 0.5) + v > 0
            always_treated = m - self.strength / 2 + v > 0
            tau = self.theta + always_treated + 0.5 * (x6 - x5 / 2)
            standard_v = v / _LOGISTIC_SD
            truth[LATE.name] = self.theta
            # The last two are P(Z = 1 | X) and P(D = 1 | X, Z = 0).
            oracle_terms += [x6 - x5 / 2, expit(r), expit(m - self.strength / 2)]
            if self.strength > 0:
                # P(D = 1 | X, Z = 1), which would otherwise repeat the term before it.
                oracle_terms.append(expit(m + self.strength / 2))

        rho = self.endogeneity
        epsilon = correlate_within_clusters(rng, rng.standard_normal(n), clustering)
        y = tau * d + g.values() + rho * standard_v + np.sqrt(1 - rho**2) * epsilon
        terms = np.column_stack(oracle_terms)
        return Data(
            y,
            d,
            x,
            clusters=clustering.labels,
            outcome_terms=terms,
            treatment_terms=terms,
            truth=truth,
            instruments=z,
        )
