"""The one variance routine: from influence values to standard errors and degrees of freedom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmlsweep.core.estimate import Estimate, Key, Ratio
from dmlsweep.errors import InfeasibleError


@dataclass(frozen=True, eq=False)
class Effect:
    """What a model gives for one estimate. Its error is about the sum of `influence`."""

    key: Key
    estimate: float
    influence: np.ndarray
    # How much each row's own error moves the estimate.
    loadings: np.ndarray
    # Further fields of the Estimate.
    details: dict[str, Any] = field(default_factory=dict)
    further_variance: float = 0.0
    # The numerator and the denominator of a ratio.
    parts: tuple["Effect", ...] = ()

    def over(self, denominator: "Effect") -> "Effect":
        """The ratio to another effect, as of an instrument's on Y to its own on D."""
        if denominator.estimate == 0:
            raise InfeasibleError("the instrument does not move the treatment at all")
        ratio = self.estimate / denominator.estimate
        influence = (self.influence - ratio * denominator.influence) / denominator.estimate
        return replace(self, estimate=ratio, influence=influence, parts=(self, denominator))

    def scaled_error(self, factor: float) -> "Effect":
        parts = tuple(part.scaled_error(factor) for part in self.parts)
        return replace(self, influence=factor * self.influence, parts=parts)

    def detailed(self, **details: Any) -> "Effect":
        return replace(self, details=self.details | details)


Freedom = Callable[[Effect, np.ndarray], float]


def all_clusters(effect: Effect, clusters: np.ndarray) -> float:
    """G − 1, counting the clusters that the effect draws on."""
    return max(np.count_nonzero(np.bincount(clusters, effect.loadings != 0)) - 1.0, 1.0)


def effective_clusters(effect: Effect, clusters: np.ndarray) -> float:
    """G* − 1, for the effective number G* of Carter, Schnepel and Steigerwald (2017)."""
    sizes = np.bincount(clusters, effect.loadings**2)
    return max(float(sizes.sum() ** 2 / (sizes @ sizes)) - 1, 1.0)


def covariance(effects: Sequence[Effect], clusters: np.ndarray | None) -> np.ndarray:
    sums = np.array(
        [e.influence if clusters is None else np.bincount(clusters, e.influence) for e in effects]
    )
    return sums @ sums.T


def with_errors(
    effects: Sequence[Effect], clusters: np.ndarray | None, freedom: Freedom
) -> list[Estimate]:
    """Each effect with its standard error, and with what joint tests need."""
    by_group: dict[Key, np.ndarray] = {}
    for family in families([effect.key for effect in effects]):
        members = [effects[index] for index in family]
        by_group.update(zip((e.key for e in members), covariance(members, clusters), strict=True))
    return [
        Estimate(
            float(effect.estimate),
            float(np.sqrt(covariance([effect], clusters).item() + effect.further_variance)),
            degrees_of_freedom=np.inf if clusters is None else freedom(effect, clusters),
            ratio=_ratio(effect, clusters),
            group_covariances=by_group.get(effect.key),
            **effect.key._asdict(),
            **effect.details,
        )
        for effect in effects
    ]


def families(keys: Sequence[Key]) -> list[list[int]]:
    """The places of the keys that differ only in their group."""
    found: dict[Key, list[int]] = {}
    for index, key in enumerate(keys):
        if key.group is not None:
            found.setdefault(key._replace(group=None), []).append(index)
    return list(found.values())


def _ratio(effect: Effect, clusters: np.ndarray | None) -> Ratio | None:
    if not effect.parts:
        return None
    return Ratio(np.array([p.estimate for p in effect.parts]), covariance(effect.parts, clusters))
