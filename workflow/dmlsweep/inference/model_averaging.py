"""One estimate from two models, where the data do not say which is right."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import covariance


def averaged_with(
    effect: Effect, alternative: Effect, probability: float, clustering: Clustering
) -> Effect:
    """The mean and the variance of a mixture of two estimates (Hoeting et al., 1999).

    With the probability P for the alternative, and the variances V₀ and V₁,

        θ̂ = (1 − P) θ̂₀ + P θ̂₁,    Var(θ̂) = (1 − P) [V₀ + (θ̂ − θ̂₀)²] + P [V₁ + (θ̂ − θ̂₁)²].

    A ratio must stay that of its reduced form, so it keeps θ̂ = θ̂₀, with the same formula for the
    variance. The influence values are the first effect's, rescaled.
    """
    probabilities = np.array([1 - probability, probability])
    estimates = np.array([effect.estimate, alternative.estimate])
    variances = covariance([effect, alternative], clustering).diagonal()
    if variances[0] == 0:
        return effect
    estimate = effect.estimate if effect.reduced_form else float(probabilities @ estimates)
    variance = probabilities @ (variances + (estimate - estimates) ** 2)
    return replace(effect, estimate=estimate).with_se_times(np.sqrt(variance / variances[0]))
