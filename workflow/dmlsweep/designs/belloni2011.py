"""The design of Belloni, Chernozhukov and Hansen (2011): sparse and linear, with p > n."""

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import (
    DataShape,
    Design,
    Equation,
    NoiseDistribution,
    partially_linear,
    toeplitz_normal,
)


class Belloni2011(Design):
    """Sparse and linear, from Belloni, Chernozhukov and Hansen (2011)."""

    n: Whole = Field(100, ge=2)
    p: Whole = Field(200, ge=15)
    theta: Number = 1.0
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, False)

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.p, 0.5)
        g = Equation.of(*((1 / (j + 1), x[:, start + j]) for start in (0, 10) for j in range(5)))
        m = Equation.of(*((1 / (j + 1), x[:, j]) for j in range(10)))
        return partially_linear(rng, x, g, m, self.theta, self.noise_distribution)
