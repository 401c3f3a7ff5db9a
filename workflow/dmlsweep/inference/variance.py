"""The one variance routine: from influence values ψ to standard errors and degrees of freedom.

Var(θ̂) = Σ_g (Σ_{i∈g} ψᵢ)², over clusters g. Without clusters that is Σ ψᵢ².
"""

from collections.abc import Callable, Sequence

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.key import Key
from dmlsweep.inference.draft import Draft, ReducedForm
from dmlsweep.inference.effect import Effect

DegreesOfFreedomRule = Callable[[Effect, Clustering], float]


def effective_degrees_of_freedom(effect: Effect, clustering: Clustering) -> float:
    """G* − 1, since an estimate may rest on a few clusters, treated rows or heavy weights.

    θ from independent rows has a normal interval.
    """
    if effect.key.record.is_coefficient and not clustering.is_clustered:
        return np.inf
    return clustering.degrees_of_freedom(effect.linear_weights)


def customary_degrees_of_freedom(effect: Effect, clustering: Clustering) -> float:
    """For θ on all rows G − 1, as regression packages report it. Otherwise the effective ones."""
    if clustering.is_clustered and effect.key.record.is_coefficient and effect.key.group is None:
        contributing = np.count_nonzero(clustering.sums(effect.linear_weights != 0))
        return max(contributing - 1.0, 1.0)
    return effective_degrees_of_freedom(effect, clustering)


def covariance(effects: Sequence[Effect], clustering: Clustering) -> np.ndarray:
    """(k, k), for k effects."""
    sums = np.array([clustering.sums(effect.influence_for_tests) for effect in effects])
    return sums @ sums.T


def with_standard_errors(
    effects: Sequence[Effect], clustering: Clustering, degrees_of_freedom: DegreesOfFreedomRule
) -> list[Draft]:
    group_covariances: dict[Key, np.ndarray] = {}
    for indexes in same_effect_by_group([effect.key for effect in effects]):
        members = [effects[index] for index in indexes]
        for member, row in zip(members, covariance(members, clustering), strict=True):
            group_covariances[member.key] = row

    drafts = []
    for effect in effects:
        se, sandwich_se = _standard_errors(effect, clustering)
        draft = Draft(
            float(effect.estimate),
            se,
            degrees_of_freedom=degrees_of_freedom(effect, clustering),
            sandwich_se=sandwich_se,
            reduced_form=_reduced_form(effect, clustering),
            group_covariances=group_covariances.get(effect.key),
            **effect.key._asdict(),
            **effect.details,
        )
        drafts.append(draft)
    return drafts


def same_effect_by_group(keys: Sequence[Key]) -> list[list[int]]:
    """The indexes of each set of keys that differ only in their group."""
    indexes: dict[Key, list[int]] = {}
    for index, key in enumerate(keys):
        if key.group is not None:
            indexes.setdefault(key._replace(group=None), []).append(index)
    return list(indexes.values())


def _standard_errors(effect: Effect, clustering: Clustering) -> tuple[float, float | None]:
    """The SE for intervals, and the sandwich's if the first may be the jackknife's."""

    def standard_error(influence: np.ndarray) -> float:
        sums = clustering.sums(influence)
        return float(np.sqrt(sums @ sums + effect.extra_variance))

    se = standard_error(effect.influence)
    if effect.jackknife_influence is None:
        return se, None
    return max(se, standard_error(effect.jackknife_influence)), se


def _reduced_form(effect: Effect, clustering: Clustering) -> ReducedForm | None:
    if not effect.reduced_form:
        return None
    estimates = np.array([part.estimate for part in effect.reduced_form])
    return ReducedForm(estimates, covariance(effect.reduced_form, clustering))
