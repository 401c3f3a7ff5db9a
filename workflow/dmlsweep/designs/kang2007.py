"""The design of Kang and Schafer (2007): linear in four variables that are observed distorted.

Their indicator of response serves as a binary treatment. For independent standard normal z₁ to z₄:

    Y = θD + 210 + 27.4z₁ + 13.7(z₂ + z₃ + z₄) + U
    P(D = 1 | z) = expit(−z₁ + 0.5z₂ − 0.25z₃ − 0.1z₄)

The controls are z itself, or the transforms in `distort`, in which a linear model of either
equation is misspecified.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, draw_partially_linear
from dmlsweep.designs.sampling import NoiseDistribution


class Kang2007(Design):
    """Controls that are seen distorted, from Kang and Schafer (2007)."""

    n: Whole = Field(1000, ge=2)
    observed: Literal["distorted", "latent"] = "distorted"
    theta: Number = 0.0
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, 4, binary=True)

    def draw(self, rng: np.random.Generator) -> Data:
        z = rng.standard_normal((4, self.n))
        z1, z2, z3, z4 = z
        x = np.transpose(z if self.observed == "latent" else distort(z1, z2, z3, z4))
        g = Equation.sum_of((27.4, z1), (13.7, z2), (13.7, z3), (13.7, z4))
        m = Equation.sum_of((-1, z1), (0.5, z2), (-0.25, z3), (-0.1, z4))
        data = draw_partially_linear(rng, x, g, m, self.theta, self.noise_distribution, "binary")
        return replace(data, y=data.y + 210)


def distort(z1: np.ndarray, z2: np.ndarray, z3: np.ndarray, z4: np.ndarray) -> list[np.ndarray]:
    """The four columns that the paper's analyst observes in place of z."""
    return [
        np.exp(z1 / 2),
        z2 / (1 + np.exp(z1)) + 10,
        (z1 * z3 / 25 + 0.6) ** 3,
        (z2 + z4 + 20) ** 2,
    ]
