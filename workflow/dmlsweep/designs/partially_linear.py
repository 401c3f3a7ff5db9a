"""The partially linear model, from which most designs draw their treatment and outcome.

    Y = θD + g(X) + U
    D = m(X) + V,  or for a binary treatment  P(D = 1 | X) = expit(m(X))

U and V are independent, with mean 0 and variance 1. A design supplies X, g and m.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from dmlsweep.core.data import Data, Truths
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.core.logistic import expit
from dmlsweep.designs.sampling import NoiseDistribution, draw_noise

Treatment = Literal["continuous", "binary"]


class Equation(NamedTuple):
    """g(X) or m(X), as a weighted sum of k terms. The oracle estimators are given the terms."""

    # (n, k)
    terms: np.ndarray
    # (k,)
    coefficients: np.ndarray

    @classmethod
    def sum_of(cls, *pairs: tuple[float, np.ndarray]) -> "Equation":
        """Add up (coefficient, term) pairs, leaving out the terms whose coefficient is zero."""
        coefficients = np.array([coefficient for coefficient, _ in pairs], dtype=float)
        terms = np.array([term for _, term in pairs], dtype=float)
        return cls(terms[coefficients != 0].T, coefficients[coefficients != 0])

    def values(self) -> np.ndarray:
        """(n,): the sum in each row."""
        # einsum avoids BLAS, whose rounding varies with the number of threads.
        return np.einsum("ij,j->i", self.terms, self.coefficients)


def draw_partially_linear(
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
    """Draw D and then Y, for the controls x (n, p).

    `outcome_scale` multiplies U and `treatment_scale` multiplies V; each is a number or (n,).
    A binary treatment has no V, and there `treatment_scale` divides the log odds.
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
    truth = constant_effect_truths(theta)
    return Data(y, d, x, truth=truth, outcome_terms=g.terms, treatment_terms=treatment_terms)


def constant_effect_truths(theta: float, groups: Iterable[str] = ()) -> Truths:
    """If every row has the effect θ, every estimand is θ, both overall and in each group."""
    return {(estimand, None, group): theta for estimand in ESTIMANDS for group in (None, *groups)}
