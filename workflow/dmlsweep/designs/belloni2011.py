"""The design of Belloni, Chernozhukov and Hansen (2011): sparse and linear, with p > n.

As Raina (2024, section 4.1.1) states it:

    Y = θD + g + U        g = (x₁ + x₂/2 + … + x₅/5) + (x₁₁ + x₁₂/2 + … + x₁₅/5)
    D = m + V             m = x₁ + x₂/2 + … + x₁₀/10

The controls are standard normal with Corr(xᵢ, xⱼ) = 0.5^|i − j|.
"""

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, draw_partially_linear
from dmlsweep.designs.sampling import NoiseDistribution, toeplitz_normal


class Belloni2011(Design):
    """Sparse and linear, from Belloni, Chernozhukov and Hansen (2011)."""

    n: Whole = Field(100, ge=2)
    p: Whole = Field(200, ge=15)
    theta: Number = 1.0
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, binary=False)

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.p, 0.5)
        g = Equation.sum_of(*_harmonic_terms(x[:, :5]), *_harmonic_terms(x[:, 10:15]))
        m = Equation.sum_of(*_harmonic_terms(x[:, :10]))
        return draw_partially_linear(rng, x, g, m, self.theta, self.noise_distribution)


def _harmonic_terms(x: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Pair the columns of x (n, k) with the coefficients 1, 1/2, …, 1/k."""
    return [(1 / j, column) for j, column in enumerate(x.T, start=1)]
