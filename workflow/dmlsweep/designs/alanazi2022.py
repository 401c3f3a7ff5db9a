"""The design of Alanazi (2022): two confounders among p correlated controls.

    Y = θD + g + U        g = expit(x₁) + 0.25x₃
    D = m + V             m = x₁ + 0.25·expit(x₃)

The controls are normal with Cov(xᵢ, xⱼ) = 0.7^(|i − j| + 1), so their variances are 0.7.
A binary treatment has P(D = 1 | X) = 1 / (1 + exp(m)), which falls as m grows.
"""

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.logistic import expit
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, Treatment, draw_partially_linear
from dmlsweep.designs.sampling import NoiseDistribution, toeplitz_normal


class Alanazi2022(Design):
    """Two confounders among up to 10,000 controls, from Alanazi (2022)."""

    n: Whole = Field(500, ge=2)
    p: Whole = Field(20, ge=3)
    treatment: Treatment = "continuous"
    theta: Number = 0.5
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, binary=self.treatment == "binary")

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.p, 0.7)
        x *= np.float32(np.sqrt(0.7))
        x1 = x[:, 0].astype(float)
        x3 = x[:, 2].astype(float)
        g = Equation.sum_of((1, expit(x1)), (0.25, x3))
        # The log odds of the binary treatment are −m.
        sign = -1 if self.treatment == "binary" else 1
        m = Equation.sum_of((sign, x1), (sign * 0.25, expit(x3)))
        return draw_partially_linear(
            rng, x, g, m, self.theta, self.noise_distribution, self.treatment
        )
