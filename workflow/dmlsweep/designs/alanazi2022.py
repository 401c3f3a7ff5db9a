"""The design of Alanazi (2022): two confounders among p correlated controls."""

from typing import Literal

import numpy as np
from pydantic import Field

from dmlsweep.data import Data
from dmlsweep.designs.base import Design, Shape, expit, toeplitz_normal
from dmlsweep.options import Number, Whole


class Alanazi2022(Design):
    n: Whole = Field(500, ge=2)
    p: Whole = Field(20, ge=3)
    treatment: Literal["continuous", "binary"] = "continuous"
    theta: Number = 0.5

    def shape(self) -> Shape:
        return Shape(self.n, self.p, self.treatment == "binary")

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.p, 0.7)
        x *= np.float32(np.sqrt(0.7))
        x1, x3 = x[:, 0].astype(float), x[:, 2].astype(float)
        m = x1 + 0.25 * expit(x3)
        if self.treatment == "binary":
            d = (rng.random(self.n) < expit(-m)).astype(float)
            treatment_terms = expit(-m)[:, None]
        else:
            d = m + rng.standard_normal(self.n)
            treatment_terms = np.column_stack([x1, expit(x3)])
        y = self.theta * d + expit(x1) + 0.25 * x3 + rng.standard_normal(self.n)
        outcome_terms = np.column_stack([expit(x1), x3])
        return Data(
            y, d, x, self.theta, outcome_terms=outcome_terms, treatment_terms=treatment_terms
        )
