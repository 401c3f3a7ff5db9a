"""A design whose kinds each break one assumption on which the published designs rely.

    Y = θD + g(X) + U
    D = m(X) + V,  or for a binary treatment  P(D = 1 | X) = expit(m(X))

Every kind starts from standard normal z (n, p) with Corr(zᵢ, zⱼ) = 0.5^|i − j|. Its function below
gives X, which is z unless it says otherwise, and g and m, whose equations are in its docstring.
There, [A] is 1 where A holds, and else 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs import confounders
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import Equation, Treatment, draw_partially_linear
from dmlsweep.designs.sampling import NoiseDistribution, toeplitz_normal

Kind = Literal[
    "smooth",
    "dense",
    "interactions",
    "thresholds",
    "skewed",
    "discrete",
    "rare-dummies",
    "heavy-tails",
    "heteroskedastic",
    "weak-overlap",
    "index-wave",
    "maximum",
    "three-way",
    "oblique-step",
    "friedman3",
    "softplus",
    "friedman1",
    "kang-schafer",
    "hinged-sums",
    "bump",
    "regimes",
    "ratio",
]

# The kinds with few confounders use only the first ten columns.
_SIGNAL_COLUMNS = 10


class Stress(Design):
    """Confounding that is not sparse, linear and normal, one kind at a time."""

    kind: Kind = "smooth"
    n: Whole = Field(500, ge=2)
    p: Whole = Field(50, ge=_SIGNAL_COLUMNS)
    treatment: Treatment = "continuous"
    theta: Number = 0.5
    noise_distribution: NoiseDistribution = "normal"

    def shape(self) -> DataShape:
        return DataShape(self.n, self.p, binary=self.treatment == "binary")

    def draw(self, rng: np.random.Generator) -> Data:
        z = toeplitz_normal(rng, self.n, self.p, 0.5)
        model = _KINDS[self.kind](rng, z)
        return draw_partially_linear(
            rng,
            model.x,
            model.g,
            model.m,
            self.theta,
            self.noise_distribution,
            self.treatment,
            model.outcome_scale,
            model.treatment_scale,
        )


class _StressModel(NamedTuple):
    """What a kind supplies to `draw_partially_linear`."""

    x: np.ndarray
    g: Equation
    m: Equation
    outcome_scale: np.ndarray | float = 1.0
    treatment_scale: np.ndarray | float = 1.0


def _numbered(x: np.ndarray) -> confounders.NumberedColumns:
    """The first ten columns of x (n, p), numbered from 1 as in the equations."""
    return dict(enumerate(x[:, :_SIGNAL_COLUMNS].T.astype(float), start=1))


def _smooth(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """Additive and nonlinear.

    g = x₁ + 0.8·sin 2x₃ + 0.8(|x₅| − 0.8) + 0.5x₇
    m = tanh x₁ + 0.6·sin 2x₃ + 0.6(|x₅| − 0.8) + 0.4x₉
    """
    x = _numbered(z)
    sine = np.sin(2 * x[3])
    kink = np.abs(x[5]) - 0.8
    g = Equation.sum_of((1, x[1]), (0.8, sine), (0.8, kink), (0.5, x[7]))
    m = Equation.sum_of((1, np.tanh(x[1])), (0.6, sine), (0.6, kink), (0.4, x[9]))
    return _StressModel(z, g, m)


def _dense(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """g = Xa and m = X(0.8a + 0.6b), where a and b have p independent N(0, 1/p) entries."""
    p = z.shape[1]
    a, b = rng.standard_normal((2, p)) / np.sqrt(p)
    # Each is one term: an oracle that estimated p coefficients would be no better than `naive-ols`.
    g = Equation.sum_of((1, Equation(z, a).values()))
    m = Equation.sum_of((1, Equation(z, 0.8 * a + 0.6 * b).values()))
    return _StressModel(z, g, m)


def _interactions(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """Products without main effects.

    g = x₁x₆ + 0.7x₃x₉ + 0.5x₅x₁₀
    m = 0.8x₁x₆ + 0.5x₃x₉ + 0.4x₂x₈
    """
    x = _numbered(z)
    # Columns this far apart are almost independent, so squares cannot stand in for the products.
    g = Equation.sum_of((1, x[1] * x[6]), (0.7, x[3] * x[9]), (0.5, x[5] * x[10]))
    m = Equation.sum_of((0.8, x[1] * x[6]), (0.5, x[3] * x[9]), (0.4, x[2] * x[8]))
    return _StressModel(z, g, m)


def _thresholds(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """Step functions.

    g = 1.5[x₁ > 0.5] − [|x₄| < 0.7] + 1.5[x₆ > 0, x₉ < 0] + [x₂ < −1]
    m = 1.2[x₁ > 0.5] − [|x₄| < 0.7] + [x₆ > 0, x₉ < 0] − 0.8[x₁₀ > 1]
    """
    x = _numbered(z)
    jump = x[1] > 0.5
    band = np.abs(x[4]) < 0.7
    corner = (x[6] > 0) & (x[9] < 0)
    g = Equation.sum_of((1.5, jump), (-1, band), (1.5, corner), (1, x[2] < -1))
    m = Equation.sum_of((1.2, jump), (-1, band), (1, corner), (-0.8, x[10] > 1))
    return _StressModel(z, g, m)


def _skewed(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """Lognormal controls, X = exp z.

    g = 0.8·ln x₁ + 0.8(√x₄ − 1.1) + 0.2x₇
    m = 0.6·ln x₁ + 0.6(√x₄ − 1.1) + 0.15(x₇ − 1.6)
    """
    controls = np.exp(z)
    x = _numbered(controls)
    log = np.log(x[1])
    root = np.sqrt(x[4]) - 1.1
    g = Equation.sum_of((0.8, log), (0.8, root), (0.2, x[7]))
    m = Equation.sum_of((0.6, log), (0.6, root), (0.15, x[7] - 1.6))
    return _StressModel(controls, g, m)


def _discrete(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """x₁, x₃, … are [z > 0], and x₂, x₄, … are z + 2 rounded to one of 0, …, 4.

    g = x₁ − [x₂ is odd] + x₅x₇ + 0.4x₁₀
    m = 0.8x₁ − 0.8[x₂ is odd] + 0.8x₅x₇ + 0.3(x₁₀ − 2)
    """
    controls = np.clip(np.rint(z) + 2, 0, 4)
    controls[:, ::2] = z[:, ::2] > 0
    x = _numbered(controls)
    # The levels of x₂ are labels: their effects follow no order.
    is_odd = x[2] % 2
    g = Equation.sum_of((1, x[1]), (-1, is_odd), (1, x[5] * x[7]), (0.4, x[10]))
    m = Equation.sum_of((0.8, x[1]), (-0.8, is_odd), (0.8, x[5] * x[7]), (0.3, x[10] - 2))
    return _StressModel(controls, g, m)


def _rare_dummies(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """From x₃ on, the controls are [z > 2], which is 1 in 2.3% of rows.

    g = 0.5x₁ + 2(x₃ + … + x₁₀)
    m = 0.3x₁ + 1.5(x₃ + … + x₁₀)
    """
    controls = z.copy(order="K")
    controls[:, 2:] = z[:, 2:] > 2
    x = _numbered(controls)
    # A dummy that is zero in every row would be a useless term for the oracles.
    dummies = [x[j] for j in range(3, 11) if x[j].any()]
    g = Equation.sum_of((0.5, x[1]), *((2, dummy) for dummy in dummies))
    m = Equation.sum_of((0.3, x[1]), *((1.5, dummy) for dummy in dummies))
    return _StressModel(controls, g, m)


def _heavy_tails(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """`smooth`, with each error divided by an independent √χ²₃.

    That turns a normal error into Student's t with 3 degrees of freedom and variance 1.
    """
    outcome_scale, treatment_scale = rng.chisquare(3, (2, len(z))) ** -0.5
    return _smooth(rng, z)._replace(outcome_scale=outcome_scale, treatment_scale=treatment_scale)


def _heteroskedastic(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """`smooth`, with U and V multiplied by exp(x₁/2 − 1/4).

    Both are large in the same rows, which is what makes classical standard errors too small.
    """
    scale = np.exp(0.5 * _numbered(z)[1] - 0.25)
    return _smooth(rng, z)._replace(outcome_scale=scale, treatment_scale=scale)


def _weak_overlap(rng: np.random.Generator, z: np.ndarray) -> _StressModel:
    """`smooth`, with V multiplied by 0.3, or the log odds divided by it."""
    return _smooth(rng, z)._replace(treatment_scale=0.3)


def _one_confounder(
    shape: confounders.Confounder, rng: np.random.Generator, z: np.ndarray
) -> _StressModel:
    """g = c + 0.5x₇ and m = 0.8c + 0.4x₉, for a confounder c from `confounders`."""
    x = _numbered(z)
    confounder, observed = shape(x)
    controls = z.copy(order="K")
    for number, column in observed.items():
        controls[:, number - 1] = column
    g = Equation.sum_of((1, confounder), (0.5, x[7]))
    m = Equation.sum_of((0.8, confounder), (0.4, x[9]))
    return _StressModel(controls, g, m)


_KINDS: dict[str, Callable[[np.random.Generator, np.ndarray], _StressModel]] = {
    "smooth": _smooth,
    "dense": _dense,
    "interactions": _interactions,
    "thresholds": _thresholds,
    "skewed": _skewed,
    "discrete": _discrete,
    "rare-dummies": _rare_dummies,
    "heavy-tails": _heavy_tails,
    "heteroskedastic": _heteroskedastic,
    "weak-overlap": _weak_overlap,
    **{kind: partial(_one_confounder, shape) for kind, shape in confounders.CONFOUNDERS.items()},
}
