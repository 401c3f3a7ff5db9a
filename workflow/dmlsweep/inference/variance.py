"""The one variance routine: from influence values to standard errors and degrees of freedom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmlsweep.core.estimate import Estimate, Ratio
from dmlsweep.core.key import Key
from dmlsweep.errors import InfeasibleError


@dataclass(frozen=True, eq=False)
class Effect:
    """What a model gives for one estimate. Its error is about the sum of `influence`."""

    key: Key
    estimate: float
    influence: np.ndarray
    # How much each row's own error moves the estimate.
    linear_weights: np.ndarray
    # Further fields of the Estimate.
    details: dict[str, Any] = field(default_factory=dict)
    further_variance: float = 0.0
    # The numerator and the denominator of a ratio.
    parts: tuple["Effect", ...] = ()
    # With clusters, the jackknife's influence values, where `influence` are the sandwich's.
    left_out: np.ndarray | None = None

    def over(self, denominator: "Effect") -> "Effect":
        """The ratio to another effect, as of an instrument's on Y to its own on D."""
        if self.details.get("unidentified") and not self.influence.any():
            return self
        if denominator.estimate == 0:
            raise InfeasibleError("the instrument does not move the treatment at all")
        ratio = self.estimate / denominator.estimate
        rest = self.less(ratio, denominator).scaled_error(1 / denominator.estimate)
        return replace(rest, estimate=ratio, parts=(self, denominator))

    def less(self, multiple: float, other: "Effect") -> "Effect":
        left_out = None if self.left_out is None else self.left_out - multiple * other.for_tests
        return replace(
            self,
            estimate=self.estimate - multiple * other.estimate,
            influence=self.influence - multiple * other.influence,
            left_out=left_out,
        )

    @property
    def for_tests(self) -> np.ndarray:
        """The influence values behind intervals and p-values."""
        return self.influence if self.left_out is None else self.left_out

    def scaled_error(self, factor: float) -> "Effect":
        parts = tuple(part.scaled_error(factor) for part in self.parts)
        left_out = None if self.left_out is None else factor * self.left_out
        return replace(self, influence=factor * self.influence, parts=parts, left_out=left_out)

    def detailed(self, **details: Any) -> "Effect":
        return replace(self, details=self.details | details)


Freedom = Callable[[Effect, np.ndarray], float]


def as_in_least_squares(effect: Effect, clusters: np.ndarray) -> float:
    """The customary G − 1 for θ. A group's effect or an average may rest on a few clusters."""
    if effect.key.estimand != "theta" or effect.key.group is not None:
        return effective_clusters(effect, clusters)
    return max(np.count_nonzero(np.bincount(clusters, effect.linear_weights != 0)) - 1.0, 1.0)


def effective_clusters(effect: Effect, clusters: np.ndarray) -> float:
    """G* − 1, for the effective number G* of Carter, Schnepel and Steigerwald (2017)."""
    sizes = np.bincount(clusters, effect.linear_weights**2)
    return max(float(sizes.sum() ** 2 / (sizes @ sizes)) - 1, 1.0)


def _of_rows(effect: Effect) -> float:
    """An average may rest on a few treated rows, or on a few heavy weights."""
    if effect.key.estimand == "theta":
        return np.inf
    return effective_clusters(effect, np.arange(len(effect.linear_weights)))


def covariance(effects: Sequence[Effect], clusters: np.ndarray | None) -> np.ndarray:
    sums = np.array([_summed(effect.for_tests, clusters) for effect in effects])
    return sums @ sums.T


def _summed(influence: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    return influence if clusters is None else np.bincount(clusters, influence)


def _errors(effect: Effect, clusters: np.ndarray | None) -> dict[str, Any]:
    def error(influence: np.ndarray) -> float:
        sums = _summed(influence, clusters)
        return float(np.sqrt(sums @ sums + effect.further_variance))

    se = error(effect.influence)
    if effect.left_out is None:
        return {"se": se}
    return {"se": max(se, error(effect.left_out)), "sandwich_se": se}


def with_sandwich_error(fit: Estimate) -> Estimate:
    """Report the sandwich's error, which was asked for, beside the jackknife's interval."""
    if fit.sandwich_se is None:
        return fit
    return replace(fit, se=fit.sandwich_se, ci=tuple(fit.ci), own_p_value=fit.p_value)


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
            **_errors(effect, clusters),
            degrees_of_freedom=_of_rows(effect) if clusters is None else freedom(effect, clusters),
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
