"""The design of Kang and Schafer (2007): simple equations, in controls that are seen distorted."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design, Equation, NoiseDistribution, partially_linear


class Kang2007(Design):
    """Controls that are seen distorted, from Kang and Schafer (2007)."""

    n: Whole = Field(1000, ge=2)
    observed: Literal["distorted", "latent"] = "distorted"
    theta: Number = 0.0
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, 4, True)

    def draw(self, rng: np.random.Generator) -> Data:
        z1, z2, z3, z4 = z = rng.standard_normal((4, self.n))
        distorted = [
            np.exp(z1 / 2),
            z2 / (1 + np.exp(z1)) + 10,
            (z1 * z3 / 25 + 0.6) ** 3,
            (z2 + z4 + 20) ** 2,
        ]
        x = np.transpose(z if self.observed == "latent" else distorted)
        g = Equation.of((27.4, z1), (13.7, z2), (13.7, z3), (13.7, z4))
        m = Equation.of((-1, z1), (0.5, z2), (-0.25, z3), (-0.1, z4))
        data = partially_linear(rng, x, g, m, self.theta, self.noise_distribution, "binary")
        return replace(data, y=data.y + 210)
