"""The design of Raina (2024, section 4.2): polynomial confounding, with a parameter for each sweep.

    Y = θD + g + U        g = φ(x₁ + x₂²/2 + x₁x₂/3 + s·x₃/4)  + x₅³/5
    D = m + V             m = φ(x₁ + x₂²/4 + x₁x₃/9 + s·x₃/16) + x₄⁴/25

φ is `strength`. The thesis's "step" s is −1, 0 or 1 with equal probability, drawn once for a data
set. The controls are standard normal with Corr(xᵢ, xⱼ) = 0.5^|i − j|.

Further columns follow x₅, in this order. Column i enters an equation in a random form (see
`_random_term`), drawn anew for each equation, with these coefficients:

                               in g     in m
    confounders                φ/i      φ/i²
    outcome only               1/i
    treatment only                      1/i²
    unobserved confounders     φ/i      φ/i²      (then removed from X)
    noise

The added confounders share s. The other columns share a second step, of −1 or 1.
"""

from collections import Counter
from enum import Enum, auto

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, draw_partially_linear
from dmlsweep.designs.sampling import NoiseDistribution, toeplitz_normal

# x₁ to x₅ are always in X.
_BASE_COLUMNS = 5
# The four terms that φ multiplies count as four confounders.
_BASE_CONFOUNDERS = 4


class _AddedRole(Enum):
    CONFOUNDER = auto()
    OUTCOME_ONLY = auto()
    TREATMENT_ONLY = auto()
    UNOBSERVED = auto()


class Raina2024(Design):
    """Polynomial confounding, from Raina (2024)."""

    n: Whole = Field(200, ge=2)
    # The number of columns that enter neither equation.
    noise: Whole = Field(15, ge=0)
    strength: Number = Field(1.0, ge=0)
    confounders: Whole = Field(_BASE_CONFOUNDERS, ge=_BASE_CONFOUNDERS)
    # x₅ counts as the first. At 0 its term is left out, and its column stays in X.
    outcome_only: Whole = Field(1, ge=0)
    # Likewise with x₄.
    treatment_only: Whole = Field(1, ge=0)
    unobserved: Whole = Field(0, ge=0, le=10_000)
    theta: Number = 1.0
    noise_distribution: NoiseDistribution = "normal"

    def _added_columns(self) -> Counter[_AddedRole]:
        """How many columns of each role follow x₅, in their order."""
        return Counter(
            {
                _AddedRole.CONFOUNDER: self.confounders - _BASE_CONFOUNDERS,
                _AddedRole.OUTCOME_ONLY: max(self.outcome_only - 1, 0),
                _AddedRole.TREATMENT_ONLY: max(self.treatment_only - 1, 0),
                _AddedRole.UNOBSERVED: self.unobserved,
            }
        )

    def shape(self) -> DataShape:
        observed = self._added_columns().total() - self.unobserved
        return DataShape(self.n, _BASE_COLUMNS + observed + self.noise, binary=False)

    def draw(self, rng: np.random.Generator) -> Data:
        x = toeplitz_normal(rng, self.n, self.shape().p + self.unobserved, 0.5)
        x1, x2, x3, x4, x5 = x[:, :_BASE_COLUMNS].T.astype(float)
        step = rng.choice([-1, 0, 1])
        second_step = rng.choice([-1, 1])
        phi = self.strength
        g = [(phi, x1), (phi / 2, x2**2), (phi / 3, x1 * x2), (phi * step / 4, x3)]
        m = [(phi, x1), (phi / 4, x2**2), (phi / 9, x1 * x3), (phi * step / 16, x3)]
        if self.outcome_only > 0:
            g.append((1 / 5, x5**3))
        if self.treatment_only > 0:
            m.append((1 / 25, x4**4))

        roles = list(self._added_columns().elements())
        for i, role in enumerate(roles, start=_BASE_COLUMNS + 1):
            column = x[:, i - 1].astype(float)
            strength = phi if role in (_AddedRole.CONFOUNDER, _AddedRole.UNOBSERVED) else 1
            column_step = step if role is _AddedRole.CONFOUNDER else second_step
            if role is not _AddedRole.TREATMENT_ONLY:
                g.append(_random_term(rng, strength / i, column, x1, column_step))
            if role is not _AddedRole.OUTCOME_ONLY:
                m.append(_random_term(rng, strength / i**2, column, x1, column_step))

        if self.unobserved:
            end = _BASE_COLUMNS + len(roles)
            x = np.delete(x, slice(end - self.unobserved, end), axis=1)
        return draw_partially_linear(
            rng, x, Equation.sum_of(*g), Equation.sum_of(*m), self.theta, self.noise_distribution
        )


def _random_term(
    rng: np.random.Generator, coefficient: float, column: np.ndarray, x1: np.ndarray, step: int
) -> tuple[float, np.ndarray]:
    """Draw one of six equally likely forms of a column xᵢ: xᵢ, xᵢ², xᵢ³, xᵢ⁴, x₁xᵢ or step·xᵢ."""
    form = int(rng.integers(1, 7))
    if form <= 4:
        return coefficient, column**form
    if form == 5:
        return coefficient, x1 * column
    return coefficient * step, column
