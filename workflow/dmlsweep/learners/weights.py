"""Arithmetic with sample weights.

Weights have a mean of one over the rows at hand. None stands for equal weights, so that one formula
serves both cases and an unweighted fit pays nothing.
"""

import numpy as np

Weights = np.ndarray | None


def on_rows(weights: Weights, rows: np.ndarray) -> Weights:
    """The weights of `rows`, rescaled to a mean of one."""
    return None if weights is None else weights[rows] / weights[rows].mean()


def weighted(values: np.ndarray, weights: Weights) -> np.ndarray:
    """Multiply `values` (..., n) by the weights (n,), in the precision of `values`."""
    return values if weights is None else values * weights.astype(values.dtype, copy=False)


def square_roots(weights: Weights) -> Weights:
    """√w. Least squares on rows that are multiplied by these is weighted least squares."""
    return None if weights is None else np.sqrt(weights)


def mean(values: np.ndarray, weights: Weights) -> float:
    """Σ wᵢvᵢ / n, for values (n,)."""
    return weighted(values, weights).sum() / len(values)


def variance(values: np.ndarray, weights: Weights) -> float:
    """Σ wᵢ(vᵢ − v̄)² / n, for values (n,) with the weighted mean v̄."""
    return mean(np.square(values - mean(values, weights)), weights)
