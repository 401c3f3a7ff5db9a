"""The design of Raina (2024): polynomial confounding, with a parameter for each of its sweeps."""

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

_BASE_COLUMNS = 5
_BASE_CONFOUNDERS = 4


class Raina2024(Design):
    """Polynomial confounding, from Raina (2024)."""

    n: Whole = Field(200, ge=2)
    noise: Whole = Field(15, ge=0)
    strength: Number = Field(1.0, ge=0)
    confounders: Whole = Field(_BASE_CONFOUNDERS, ge=_BASE_CONFOUNDERS)
    outcome_only: Whole = Field(1, ge=0)
    treatment_only: Whole = Field(1, ge=0)
    unobserved: Whole = Field(0, ge=0, le=10_000)
    theta: Number = 1.0
    noise_distribution: NoiseDistribution = "normal"

    def _added(self) -> dict[str, int]:
        """How many columns of each role follow x₅, in their order."""
        return {
            "confounder": self.confounders - _BASE_CONFOUNDERS,
            "outcome": max(self.outcome_only - 1, 0),
            "treatment": max(self.treatment_only - 1, 0),
            "unobserved": self.unobserved,
        }

    def shape(self) -> DataShape:
        observed = sum(self._added().values()) - self.unobserved
        return DataShape(self.n, _BASE_COLUMNS + observed + self.noise, False)

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.shape().p + self.unobserved, 0.5)
        x1, x2, x3, x4, x5 = x[:, :_BASE_COLUMNS].T.astype(float)
        step, nonzero_step = rng.choice([-1, 0, 1]), rng.choice([-1, 1])
        phi = self.strength
        g = [(phi, x1), (phi / 2, x2**2), (phi / 3, x1 * x2), (phi * step / 4, x3)]
        m = [(phi, x1), (phi / 4, x2**2), (phi / 9, x1 * x3), (phi * step / 16, x3)]
        g.append((min(self.outcome_only, 1) / 5, x5**3))
        m.append((min(self.treatment_only, 1) / 25, x4**4))

        roles = [role for role, count in self._added().items() for _ in range(count)]
        for i, role in enumerate(roles, start=_BASE_COLUMNS + 1):
            column = x[:, i - 1].astype(float)
            size = phi if role in ("confounder", "unobserved") else 1
            slope = step if role == "confounder" else nonzero_step
            if role != "treatment":
                g.append(_random_term(rng, size / i, column, x1, slope))
            if role != "outcome":
                m.append(_random_term(rng, size / i**2, column, x1, slope))

        if self.unobserved:
            end = _BASE_COLUMNS + len(roles)
            x = np.delete(x, slice(end - self.unobserved, end), axis=1)
        return partially_linear(
            rng, x, Equation.of(*g), Equation.of(*m), self.theta, self.noise_distribution
        )


def _random_term(
    rng: np.random.Generator, coefficient: float, column: np.ndarray, x1: np.ndarray, step: int
) -> tuple[float, np.ndarray]:
    """One of six equally likely forms: a power from 1 to 4, the product with x₁, or the step."""
    form = int(rng.integers(1, 7))
    if form <= 4:
        return coefficient, column**form
    return (coefficient, x1 * column) if form == 5 else (coefficient * step, column)
