"""The random draws that designs share: correlated controls, errors, and dependence in clusters."""

from typing import Literal

import numpy as np

from dmlsweep.core.clustering import Clustering

NoiseDistribution = Literal["normal", "t3", "t5", "laplace", "exponential", "lognormal", "uniform"]

# Two rows that each copy a draw with this probability share it half of the time.
_COPY_PROBABILITY = np.sqrt(0.5)


def toeplitz_normal(rng: np.random.Generator, n: int, p: int, correlation: float) -> np.ndarray:
    """Draw (n, p) standard normal controls in float32, with Corr(xᵢ, xⱼ) = ρ^|i − j|.

    The AR(1) recursion xⱼ = ρxⱼ₋₁ + √(1 − ρ²)εⱼ, for independent standard normal εⱼ, takes time
    in proportion to np, and needs no p × p matrix.
    """
    columns = rng.standard_normal((p, n), dtype=np.float32)
    columns[1:] *= np.float32(np.sqrt(1 - correlation**2))
    rho = np.float32(correlation)
    for j in range(1, p):
        columns[j] += rho * columns[j - 1]
    return columns.T


def draw_noise(rng: np.random.Generator, n: int, distribution: NoiseDistribution) -> np.ndarray:
    """Draw n independent errors, shifted and scaled to have mean 0 and variance 1."""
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


def consecutive_clusters(n: int, size: int) -> Clustering:
    """Put each run of `size` rows into a cluster. A size of 1 means no clusters."""
    if size == 1:
        return Clustering(n)
    return Clustering(n, np.arange(n) // size)


def correlate_within_clusters(
    rng: np.random.Generator, draws: np.ndarray, clustering: Clustering
) -> np.ndarray:
    """Make (n,) independent draws dependent within clusters, keeping their marginal distribution.

    With probability √½ a row takes the draw of its cluster's first row, so any two later rows of
    a cluster have a correlation of ½. The clusters must come from `consecutive_clusters`.
    """
    if not clustering.is_clustered:
        return draws
    first_rows = np.searchsorted(clustering.codes, clustering.codes)
    copies = rng.random(draws.shape) < _COPY_PROBABILITY
    return np.where(copies, draws[first_rows], draws)
