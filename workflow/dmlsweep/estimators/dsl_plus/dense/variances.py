"""How a residual's variance rises with the eigenvalues, and whether it does at all.

Along eigenvector i, in falling order of λ, the residual rᵢ is normal with the variance

    σ² tᵢ,    tᵢ = 1 + g λᵢᵃ    for i > k,

and with one free variance for the first k. Independent coefficients give the power a = 1. A signal
that favours the common factors gives a = 2, and one that consists of a few of them gives k > 0.
The share of the variance that is due to g, the heritability of genetics, has a uniform prior.

Each coordinate counts for its degrees of freedom, less its leverage from the fixed regressors. That
approximates the restricted likelihood, and needs only running sums for all k at once.
"""

from typing import NamedTuple

import numpy as np

# Each power a, with its cost: −2 log of its prior odds against a = 1.
_POWER_COSTS = {1: 0.0, 2: 4.0}
# The cost of any k > 0. It is about that of choosing among the values that are tried.
_COMPONENTS_COST = 6.0
# k is at most this many, and this share of the eigenvectors.
_MOST_COMPONENTS = 100
_LARGEST_COMPONENT_SHARE = 0.2
# The values of g, for λᵃ with a mean of one. They span heritabilities from 0.001 to 0.9999.
_RATIOS = np.geomspace(1e-3, 1e4, 48)


class ResidualVariances(NamedTuple):
    # k.
    components: int
    # g λᵢᵃ for every coordinate, at the posterior mean of the heritability.
    signal: np.ndarray
    # tᵢ, and for the first k their own variance over σ², if that is larger.
    total: np.ndarray
    # Twice the log of the Bayes factor against g = 0.
    evidence: float


def fit_variances(
    eigenvalues: np.ndarray, squares: np.ndarray, degrees_of_freedom: np.ndarray
) -> ResidualVariances:
    """The arguments hold λᵢ, rᵢ² and the degrees of freedom of each coordinate."""
    most = min(_MOST_COMPONENTS, int(_LARGEST_COMPONENT_SHARE * np.count_nonzero(eigenvalues)))
    counts = np.unique(np.geomspace(1, most + 1, 16).round().astype(int)) - 1

    def beyond_k(values: np.ndarray) -> np.ndarray:
        """(..., counts): the sums over i > k."""
        return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1][..., counts]

    tail_size = beyond_k(degrees_of_freedom)
    head_size = np.maximum(tail_size[0] - tail_size, np.finfo(float).eps)
    head_variance = np.r_[0, np.cumsum(squares)][counts] / head_size
    # Deviances are −2 log likelihoods, with the variances σ² at their maxima.
    head_deviance = head_size * np.log(np.maximum(head_variance, np.finfo(float).tiny))
    head_deviance += _COMPONENTS_COST * (counts > 0)
    null_deviance = head_deviance + tail_size * np.log(beyond_k(squares) / tail_size)

    fits = []
    for power, cost in _POWER_COSTS.items():
        shape = eigenvalues**power
        shape /= np.average(shape, weights=degrees_of_freedom)
        totals = 1 + _RATIOS[:, None] * shape
        # All of these are (ratios, counts).
        noise = beyond_k(squares / totals) / tail_size
        deviance = beyond_k(degrees_of_freedom * np.log(totals)) + tail_size * np.log(noise)
        deviance += head_deviance + cost
        tail_shape = beyond_k(degrees_of_freedom * shape) / tail_size
        heritability = 1 - 1 / (1 + _RATIOS[:, None] * tail_shape)
        # The uniform prior, on a grid that is even in log g.
        prior = heritability * (1 - heritability)
        posterior = prior / prior.sum(axis=0) * np.exp((deviance.min(axis=0) - deviance) / 2)
        marginal_deviance = deviance.min(axis=0) - 2 * np.log(posterior.sum(axis=0))

        best = marginal_deviance.argmin()
        mean = np.average(heritability[:, best], weights=posterior[:, best])
        signal = mean / (1 - mean) * shape / tail_shape[best]
        fits.append((marginal_deviance[best], best, signal))

    deviance, best, signal = min(fits, key=lambda fit: fit[0])
    evidence = float(null_deviance.min() - deviance)
    if evidence < 0:
        best = max(best, null_deviance.argmin())
    k = int(counts[best])
    total = 1 + signal
    noise = np.sum(squares[k:] / total[k:]) / tail_size[best]
    total[:k] = np.maximum(total[:k], head_variance[best] / noise)
    return ResidualVariances(k, signal, total, evidence)
