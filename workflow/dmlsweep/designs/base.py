"""What every built-in design provides."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from dmlsweep.core.data import Data, Truths
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.core.logistic import expit
from dmlsweep.core.options import Options

Treatment = Literal["continuous", "binary"]
NoiseDistribution = Literal["normal", "t3", "t5", "laplace", "exponential", "lognormal", "uniform"]


class DataShape(NamedTuple):
    n: int
    p: int
    binary: bool
    instruments: int = 0
    # The levels of a treatment with arms, its baseline included.
    arms: int = 2


class Drawable(Protocol):
    """A design with its resolved parameters, built in or not."""

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def revisions(self) -> dict[str, int]:
        """The revision of each piece of built-in code that it runs."""

    @property
    def available(self) -> int | None:
        """How many data sets it has, if they are not drawn afresh."""

    def shape(self) -> DataShape | None:
        """The size of its data, if that is known without drawing any."""

    def replicate(self, rng: np.random.Generator, replication: int) -> Data: ...


class Design(Options):
    """A design's fields are its parameters."""

    # Part of every cell's hash: raise it whenever the numbers drawn change.
    revision: ClassVar[int] = 1
    # The parameters that name a file or a folder, which counts by its content.
    files: ClassVar[tuple[str, ...]] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        return self.model_dump()

    @property
    def revisions(self) -> dict[str, int]:
        return {"design": self.revision}

    @property
    def available(self) -> int | None:
        return None

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        return self.draw(rng)

    @abstractmethod
    def shape(self) -> DataShape: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Data: ...


class Equation(NamedTuple):
    """g(X) or m(X), as true terms (one column each) and their coefficients."""

    terms: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def of(cls, *pairs: tuple[float, np.ndarray]) -> "Equation":
        """From (coefficient, term) pairs, without the terms whose coefficient is zero."""
        coefficients = np.array([coefficient for coefficient, _ in pairs], dtype=float)
        terms = np.array([term for _, term in pairs], dtype=float)
        return cls(terms[coefficients != 0].T, coefficients[coefficients != 0])

    def values(self) -> np.ndarray:
        # Not BLAS, whose rounding varies with the number of threads.
        return np.einsum("ij,j->i", self.terms, self.coefficients)


def draw_noise(rng: np.random.Generator, n: int, distribution: NoiseDistribution) -> np.ndarray:
    """Errors with mean 0 and variance 1."""
    match distribution:
        case "normal":
            return rng.standard_normal(n)
        case "t3":
            return rng.standard_t(3, n) / np.sqrt(3)
        case "t5":
            return rng.standard_t(5, n) / np.sqrt(5 / 3)
        case "laplace":
            return rng.laplace(0, np.sqrt(0.5), n)
        case "exponential":
            return rng.standard_exponential(n) - 1
        case "lognormal":
            return (rng.lognormal(size=n) - np.sqrt(np.e)) / np.sqrt(np.e * (np.e - 1))
        case "uniform":
            return rng.uniform(-np.sqrt(3), np.sqrt(3), n)


def one_effect(theta: float, groups: Iterable[str] = ()) -> Truths:
    """One effect for all rows is every average of it too."""
    return {(estimand, None, group): theta for estimand in ESTIMANDS for group in (None, *groups)}


def cluster_labels(n: int, size: int) -> np.ndarray | None:
    return np.arange(n) // size if size > 1 else None


def alike_within(
    rng: np.random.Generator, values: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """Independent draws, made to correlate within a cluster without changing their law.

    Each takes, by chance, the value of its cluster's first row.
    """
    if clusters is None:
        return values
    shared = values[np.searchsorted(clusters, clusters)]
    return np.where(rng.random(values.shape) < np.sqrt(0.5), shared, values)


def partially_linear(
    rng: np.random.Generator,
    x: np.ndarray,
    g: Equation,
    m: Equation,
    theta: float,
    distribution: NoiseDistribution,
    treatment: Treatment = "continuous",
    outcome_scale: np.ndarray | float = 1.0,
    treatment_scale: np.ndarray | float = 1.0,
) -> Data:
    """Draw D = m + V, or a binary D with log odds m, and then Y = θD + g + U.

    The scales multiply U and V. For a binary D, `treatment_scale` divides the log odds.
    """
    n = len(x)
    if treatment == "binary":
        propensity = expit(m.values() / treatment_scale)
        d = (rng.random(n) < propensity).astype(float)
        treatment_terms = propensity[:, None]
    else:
        d = m.values() + treatment_scale * draw_noise(rng, n, distribution)
        treatment_terms = m.terms
    y = theta * d + g.values() + outcome_scale * draw_noise(rng, n, distribution)
    truth = one_effect(theta)
    return Data(y, d, x, truth=truth, outcome_terms=g.terms, treatment_terms=treatment_terms)


def toeplitz_normal(rng: np.random.Generator, n: int, p: int, correlation: float) -> np.ndarray:
    """Standard normal columns with correlation^|i − j|, as an AR(1) recursion over columns."""
    columns = rng.standard_normal((p, n), dtype=np.float32)
    columns[1:] *= np.float32(np.sqrt(1 - correlation**2))
    carry = np.float32(correlation)
    for j in range(1, p):
        columns[j] += carry * columns[j - 1]
    return columns.T
