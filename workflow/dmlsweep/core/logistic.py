"""The logistic function, and ridge logistic regression, on numpy alone.

For a target y of zeros and ones, the regression minimises

    Σᵢ [log(1 + exp ηᵢ) − yᵢηᵢ] + β'Λβ / 2,    ηᵢ = offset + xᵢ'β,

where Λ is a diagonal matrix of penalties. It does so by Newton's method in the form of iteratively
reweighted least squares (Hastie, Tibshirani and Friedman, 2009, section 4.4.1).
"""

from collections.abc import Callable

import numpy as np

# Raises the variances p(1 − p), which are (n,), so that a row with p near 0 or 1 is safe to divide.
VarianceFloor = Callable[[np.ndarray], np.ndarray]
# From a response z and weights w, both (n,), to the β that minimises Σ wᵢ(zᵢ − xᵢ'β)² + β'Λβ, and
# its fitted values Xβ.
WeightedRidge = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def expit(value: np.ndarray) -> np.ndarray:
    """1 / (1 + exp(−value)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * value)


def log_odds(target: np.ndarray) -> float:
    """The log odds of a binary target's mean, kept finite when only one level is present."""
    share = np.clip(target.mean(), 0.1 / len(target), 1 - 0.1 / len(target))
    return float(np.log(share / (1 - share)))


def working_response(
    target: np.ndarray, fitted: np.ndarray, floor: VarianceFloor, offset: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The response z and weights w, both (n,), whose ridge regression is the next Newton step.

    `fitted` is the current Xβ. With p = expit(offset + Xβ), they are w = floor(p(1 − p)) and
    z = Xβ + (y − p) / w. The floor shortens the steps, and does not move their limit.
    """
    probabilities = expit(offset + fitted)
    weights = floor(probabilities * (1 - probabilities))
    return fitted + (target - probabilities) / weights, weights


def ridge_logistic(
    target: np.ndarray,
    solve: WeightedRidge,
    floor: VarianceFloor,
    has_converged: Callable[[np.ndarray, np.ndarray], bool],
    most_steps: int,
    offset: float = 0.0,
) -> np.ndarray:
    """The coefficients, by Newton steps from β = 0. Only `solve` knows X and Λ.

    After each step, `has_converged` is given the change in Xβ and the step's weights, both (n,).
    """
    fitted = np.zeros(len(target))
    for _ in range(most_steps):
        response, weights = working_response(target, fitted, floor, offset)
        previous = fitted
        coefficients, fitted = solve(response, weights)
        if has_converged(fitted - previous, weights):
            break
    return coefficients
