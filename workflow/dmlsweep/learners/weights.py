"""Sample weights on some rows. They have a mean of one there, or are None if all are equal."""

import numpy as np

Weights = np.ndarray | None


def on_rows(weights: Weights, rows: np.ndarray) -> Weights:
    return None if weights is None else weights[rows] / weights[rows].mean()


def weighted(values: np.ndarray, weights: Weights) -> np.ndarray:
    """The last axis runs over the rows."""
    return values if weights is None else values * weights.astype(values.dtype, copy=False)


def roots(weights: Weights) -> Weights:
    """Least squares on rows that are scaled by these is weighted least squares."""
    return None if weights is None else np.sqrt(weights)


def mean(values: np.ndarray, weights: Weights) -> float:
    return weighted(values, weights).sum() / len(values)


def variance(values: np.ndarray, weights: Weights) -> float:
    return mean(np.square(values - mean(values, weights)), weights)
