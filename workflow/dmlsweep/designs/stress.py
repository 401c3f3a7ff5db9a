"""Designs that each break one assumption on which the published designs rely."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs import shapes
from dmlsweep.designs.base import (
    DataShape,
    Design,
    Equation,
    NoiseDistribution,
    Treatment,
    partially_linear,
    toeplitz_normal,
)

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
        return DataShape(self.n, self.p, self.treatment == "binary")

    def draw(self, rng: np.random.Generator) -> Data:
        x, g, m, *scales = _KINDS[self.kind](rng, toeplitz_normal(rng, self.n, self.p, 0.5))
        return partially_linear(
            rng, x, g, m, self.theta, self.noise_distribution, self.treatment, *scales
        )


class _Model(NamedTuple):
    x: np.ndarray
    g: Equation
    m: Equation
    outcome_scale: np.ndarray | float = 1.0
    treatment_scale: np.ndarray | float = 1.0


def _numbered(x: np.ndarray) -> dict[int, np.ndarray]:
    """The first columns, numbered from 1 as in the equations."""
    return dict(enumerate(x[:, :_SIGNAL_COLUMNS].T.astype(float), start=1))


def _smooth(rng: np.random.Generator, z: np.ndarray) -> _Model:
    x = _numbered(z)
    wave, bend = np.sin(2 * x[3]), np.abs(x[5]) - 0.8
    g = Equation.of((1, x[1]), (0.8, wave), (0.8, bend), (0.5, x[7]))
    m = Equation.of((1, np.tanh(x[1])), (0.6, wave), (0.6, bend), (0.4, x[9]))
    return _Model(z, g, m)


def _dense(rng: np.random.Generator, z: np.ndarray) -> _Model:
    p = z.shape[1]
    shared, own = rng.standard_normal((2, p)) / np.sqrt(p)
    # An oracle that had to estimate all p coefficients would be no better than `naive-ols`.
    g = Equation.of((1, Equation(z, shared).values()))
    m = Equation.of((1, Equation(z, 0.8 * shared + 0.6 * own).values()))
    return _Model(z, g, m)


def _interactions(rng: np.random.Generator, z: np.ndarray) -> _Model:
    x = _numbered(z)
    # Columns this far apart are almost independent, so squares cannot stand in for the products.
    first, second = x[1] * x[6], x[3] * x[9]
    g = Equation.of((1, first), (0.7, second), (0.5, x[5] * x[10]))
    m = Equation.of((0.8, first), (0.5, second), (0.4, x[2] * x[8]))
    return _Model(z, g, m)


def _thresholds(rng: np.random.Generator, z: np.ndarray) -> _Model:
    x = _numbered(z)
    jump, band, corner = x[1] > 0.5, np.abs(x[4]) < 0.7, (x[6] > 0) & (x[9] < 0)
    g = Equation.of((1.5, jump), (-1, band), (1.5, corner), (1, x[2] < -1))
    m = Equation.of((1.2, jump), (-1, band), (1, corner), (-0.8, x[10] > 1))
    return _Model(z, g, m)


def _skewed(rng: np.random.Generator, z: np.ndarray) -> _Model:
    skewed = np.exp(z)
    x = _numbered(skewed)
    log, root = np.log(x[1]), np.sqrt(x[4]) - 1.1
    g = Equation.of((0.8, log), (0.8, root), (0.2, x[7]))
    m = Equation.of((0.6, log), (0.6, root), (0.15, x[7] - 1.6))
    return _Model(skewed, g, m)


def _discrete(rng: np.random.Generator, z: np.ndarray) -> _Model:
    codes = np.clip(np.rint(z) + 2, 0, 4)
    codes[:, ::2] = z[:, ::2] > 0
    x = _numbered(codes)
    # The levels of x₂ are labels: their effects follow no order.
    odd_level, both = x[2] % 2, x[5] * x[7]
    g = Equation.of((1, x[1]), (-1, odd_level), (1, both), (0.4, x[10]))
    m = Equation.of((0.8, x[1]), (-0.8, odd_level), (0.8, both), (0.3, x[10] - 2))
    return _Model(codes, g, m)


def _rare_dummies(rng: np.random.Generator, z: np.ndarray) -> _Model:
    mixed = z.copy(order="K")
    mixed[:, 2:] = z[:, 2:] > 2
    x = _numbered(mixed)
    rare = [x[j] for j in range(3, 11) if x[j].any()]
    g = Equation.of((0.5, x[1]), *((2, dummy) for dummy in rare))
    m = Equation.of((0.3, x[1]), *((1.5, dummy) for dummy in rare))
    return _Model(mixed, g, m)


def _heavy_tails(rng: np.random.Generator, z: np.ndarray) -> _Model:
    # These scales turn normal errors into Student's t with 3 degrees of freedom and variance 1.
    outcome, treatment = rng.chisquare(3, (2, len(z))) ** -0.5
    return _smooth(rng, z)._replace(outcome_scale=outcome, treatment_scale=treatment)


def _heteroskedastic(rng: np.random.Generator, z: np.ndarray) -> _Model:
    # Both errors are wide in the same rows, which is what makes classical errors too small.
    scale = np.exp(0.5 * _numbered(z)[1] - 0.25)
    return _smooth(rng, z)._replace(outcome_scale=scale, treatment_scale=scale)


def _weak_overlap(rng: np.random.Generator, z: np.ndarray) -> _Model:
    return _smooth(rng, z)._replace(treatment_scale=0.3)


def _shaped(shape: shapes.Confounder) -> Callable[[np.random.Generator, np.ndarray], _Model]:
    """One confounder of this shape, and a linear term of its own in each equation."""

    def model(rng: np.random.Generator, z: np.ndarray) -> _Model:
        x, controls = _numbered(z), z.copy(order="K")
        confounder, seen = shape(x)
        for number, column in seen.items():
            controls[:, number - 1] = column
        g = Equation.of((1, confounder), (0.5, x[7]))
        return _Model(controls, g, Equation.of((0.8, confounder), (0.4, x[9])))

    return model


_KINDS: dict[str, Callable[[np.random.Generator, np.ndarray], _Model]] = {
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
} | {kind: _shaped(shape) for kind, shape in shapes.CONFOUNDERS.items()}
