"""Effects that vary, averaged by augmented inverse-probability weighting (AIPW)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Key
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts, overlap
from dmlsweep.estimators.folds import Folds
from dmlsweep.estimators.nuisance import Nuisance, NuisanceFit
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions
from dmlsweep.estimators.views import View
from dmlsweep.inference import moments
from dmlsweep.inference.variance import Effect
from dmlsweep.learners.target import Target

# Keeps a ratio of chances finite until it is capped.
_LEAST_CHANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Averaging:
    """One split's averages over the rows, given each row's arm and its chance of each arm."""

    data: Data
    view: View
    options: CrossFitOptions
    folds: Folds
    arm: np.ndarray
    chances: np.ndarray

    def effect(
        self, key: Key, place: int, rows: np.ndarray, y: np.ndarray, means: np.ndarray
    ) -> Effect:
        """Arm `place` against the baseline among `rows`. `means` predict `y` in each arm."""
        data, among_treated = self.data, key.estimand in ("att", "sample-att")
        arms = self.arm == 0, self.arm == place
        if not all((arm & rows).any() for arm in arms):
            raise InfeasibleError(f"group {key.group!r} has no rows in one of the arms")
        target = arms[1] if among_treated else np.ones(data.n, bool)
        weights = rows * (1.0 if data.sample_weight is None else data.sample_weight)
        ratios = [self._ratios(k, place if among_treated else None, target) for k in (0, place)]
        errors = y - means[self.arm, np.arange(data.n)]
        corrections = (ratios[1] - ratios[0]) * errors
        gains = target * (means[place] - means[0])

        jackknife = self.options.variance == "jackknife"
        fold_weights = self.folds.cluster_weights(None if jackknife else data.clusters)
        blocks = self.folds.labels if self.options.pooling == "average" else None
        (shares,) = moments.loadings((weights * fold_weights)[None], target[None], blocks)
        estimate = shares @ (gains + corrections)
        # The rows at hand are what they are, so only their outcomes' noise counts.
        spread = 0 if key.estimand == "sample-att" else gains - estimate * target
        influence = shares * (corrections + spread) / np.sqrt(fold_weights)
        if data.clusters is not None and jackknife:
            own = np.bincount(data.clusters, shares * target)[data.clusters]
            influence *= np.sqrt(1 - 1 / (data.clusters.max() + 1)) / np.maximum(1 - own, 1e-9)

        lacking = [overlap.without_counterparts(self.chances[k], self.arm == k) for k in (0, place)]
        details = overlap.describe(
            key.estimand,
            weights * target / (weights @ target),
            (weights * ratios[0], weights * ratios[1]),
            (weights * arms[0], weights * arms[1]),
            (lacking[0], lacking[1]),
            self.view.for_treatment,
        )
        details["propensities"] = self.chances[place]
        return Effect(key, estimate, influence, shares * (ratios[1] - ratios[0]), details)

    def _ratios(self, arm: int, standing_for: int | None, target: np.ndarray) -> np.ndarray:
        """How many of the target's rows each of the arm's stands for."""
        in_arm = self.arm == arm
        if standing_for == arm:
            return in_arm.astype(float)
        wanted = 1 if standing_for is None else self.chances[standing_for]
        ratios = in_arm * wanted / np.maximum(self.chances[arm], _LEAST_CHANCE)
        rows = min(in_arm.sum(), target.sum())
        return np.minimum(ratios, target.sum() * overlap.weight_cap(rows, self.options.weight_cap))


class _ByArm:
    """The nuisances of some columns within each arm, and of the arms themselves."""

    def __init__(self, data: Data, view: View, options: CrossFitOptions, arm: np.ndarray) -> None:
        self.data, self.view, self.options, self.arm = data, view, options, arm
        self.count = int(arm.max()) + 1
        self.nuisances: dict[Any, Nuisance] = {}

    def _want_means(self, role: str, column: np.ndarray, arms: range) -> None:
        controls = self.view.for_outcome if role == "outcome" else self.view.for_treatment
        target, library = Target.standardised(column), self.options.libraries[role != "outcome"]
        for k in arms:
            self.nuisances[role, k] = Nuisance(role, target, controls, library, self.arm == k)

    def _want_chances(self, role: str) -> None:
        # Of two arms, one's chance gives the other's.
        for k in range(self.count == 2, self.count):
            target = Target.standardised((self.arm == k).astype(float))
            library = self.options.libraries[1]
            self.nuisances["chance", k] = Nuisance(role, target, self.view.for_treatment, library)

    def _means(self, role: str, fits: Mapping[Any, NuisanceFit]) -> np.ndarray:
        """An arm that was not fitted cancels from the estimates that did not ask for it."""
        return np.array([fits.get((role, k), fits[role, 0]).predictions for k in range(self.count)])

    def _averaging(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> Averaging:
        wanted = range(self.count == 2, self.count)
        chances = np.clip([fits["chance", k].predictions for k in wanted], 0, 1)
        if self.count == 2:
            chances = np.vstack([1 - chances, chances])
        else:
            chances /= np.maximum(chances.sum(axis=0), _LEAST_CHANCE)
        return Averaging(self.data, self.view, self.options, folds, self.arm, chances)


class Interactive(_ByArm):
    """`ate`, `att` and `sample-att`: of each arm, against the baseline."""

    def __init__(self, data: Data, view: View, options: CrossFitOptions) -> None:
        super().__init__(data, view, options, contrasts.arm_codes(data))
        self.estimands = [name for name in options.estimands if name in AVERAGES]
        # The propensity comes first, so that its seed is the same for every estimand.
        self._want_chances("treatment")
        self._want_means("outcome", data.y, range(self.count))

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        averaging, means = self._averaging(fits, folds), self._means("outcome", fits)
        return [
            averaging.effect(Key("aipw", estimand, arm, group), place, rows, self.data.y, means)
            for estimand in self.estimands
            for group, rows in contrasts.populations(self.data).items()
            for place, arm in enumerate(contrasts.arm_names(self.data), 1)
        ]


class Compliers(_ByArm):
    """`late`: a binary instrument's average effect on Y, over its average effect on D."""

    def __init__(self, data: Data, view: View, options: CrossFitOptions) -> None:
        assigned = contrasts.as_assigned(data)
        super().__init__(data, view, options, contrasts.arm_codes(assigned))
        self.columns = {"outcome": data.y, "treatment": contrasts.arm_codes(data).astype(float)}
        self._want_chances("instrument")
        for role, column in self.columns.items():
            self._want_means(role, column, range(2))

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        averaging, effects = self._averaging(fits, folds), []
        for group, rows in contrasts.populations(self.data).items():
            key = Key("aipw", "late", None, group)
            on_outcome, on_treatment = (
                averaging.effect(key, 1, rows, column, self._means(role, fits))
                for role, column in self.columns.items()
            )
            effects.append(on_outcome.over(on_treatment))
        return effects
