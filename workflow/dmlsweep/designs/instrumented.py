"""A confounded treatment, and an instrument that is valid only given the controls."""

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.logistic import expit
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import (
    DataShape,
    Design,
    Equation,
    Treatment,
    alike_within,
    cluster_labels,
    toeplitz_normal,
)

_LOGISTIC_SD = np.pi / np.sqrt(3)


class Instrumented(Design):
    """An unobserved confounder, and an instrument of adjustable strength."""

    n: Whole = Field(1000, ge=2)
    p: Whole = Field(10, ge=6)
    # Of the instrument too.
    treatment: Treatment = "continuous"
    # What the instrument adds to the treatment, or to its log odds.
    strength: Number = Field(1.0, ge=0)
    # The correlation of the two equations' errors.
    endogeneity: Number = Field(0.6, gt=-1, lt=1)
    theta: Number = 0.5
    cluster_size: Whole = Field(1, ge=1)

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, self.treatment == "binary", instruments=1)

    def draw(self, rng: np.random.Generator) -> Data:
        n, clusters = self.n, cluster_labels(self.n, self.cluster_size)
        x = toeplitz_normal(rng, n, self.p, 0.5)
        x1, x2, x3, x4, x5, x6 = x[:, :6].T.astype(float)
        level, wave, bend = np.tanh(x1), np.sin(1.5 * x3), np.abs(x5) - 0.8
        r = Equation.of((0.6, level), (0.5, wave), (0.5, bend)).values()
        m = Equation.of((0.8, level), (0.5, bend), (0.3, x2 * x4)).values()
        g = Equation.of((1, x1), (0.8, wave), (0.8, bend), (0.4, x2 * x4))
        terms = np.column_stack([g.terms, level])

        if self.treatment == "continuous":
            z = r + alike_within(rng, rng.standard_normal(n), clusters)
            v = alike_within(rng, rng.standard_normal(n), clusters)
            d = self.strength * z + m + v
            effect, truth = self.theta, {"theta": self.theta}
        else:
            z = alike_within(rng, rng.random(n), clusters) < expit(r)
            v = alike_within(rng, rng.logistic(size=n), clusters)
            d = m + self.strength * (z - 0.5) + v > 0
            always_treated = m - self.strength / 2 + v > 0
            # x₆ − x₅/2 is independent of who complies, so the compliers' average is θ.
            effect = self.theta + always_treated + 0.5 * (x6 - x5 / 2)
            truth, v = dict.fromkeys(("theta", "late"), self.theta), v / _LOGISTIC_SD
            chances = [expit(r), expit(m - self.strength / 2), expit(m + self.strength / 2)]
            terms = np.column_stack([terms, x6 - x5 / 2, *chances[: 3 if self.strength else 2]])

        own = alike_within(rng, rng.standard_normal(n), clusters)
        y = effect * d + g.values() + self.endogeneity * v + np.sqrt(1 - self.endogeneity**2) * own
        return Data(
            y,
            d,
            x,
            clusters=clusters,
            outcome_terms=terms,
            treatment_terms=terms,
            truth=truth,
            instruments=z,
        )
