"""Effects that vary, averaged by augmented inverse-probability weighting (AIPW)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.key import Key
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks import overlap
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFit
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions
from dmlsweep.inference import moments
from dmlsweep.inference.variance import Effect, covariance
from dmlsweep.learners.target import Target

# Keeps a ratio of chances finite until it is capped.
_LEAST_CHANCE = 1e-12
# On large tables, the most times an even share that a row may weigh. Forests vote exactly 0 or 1,
# and with equal arms this is the usual bound of 0.01 on a chance.
_MOST_TIMES = 50

Fits = Mapping[Any, NuisanceFit]


class OutcomeErrors(NamedTuple):
    """An estimate's error from the outcome's noise is about Σ linear_weights · residuals."""

    linear_weights: np.ndarray
    residuals: np.ndarray
    # The variance from doubt about the form of the outcome's mean.
    between_models: float = 0.0


class OutcomeFit(Protocol):
    """A column, and its predictions with a line for each arm."""

    @property
    def y(self) -> np.ndarray: ...

    @property
    def means(self) -> np.ndarray: ...

    def errors_of(
        self, place: int, population: np.ndarray, linear_weights: np.ndarray
    ) -> OutcomeErrors:
        """Of arm `place`'s effect on the `population`, with `linear_weights` on the residuals."""


class _OutOfFold(NamedTuple):
    y: np.ndarray
    means: np.ndarray
    arm: np.ndarray

    def errors_of(
        self, place: int, population: np.ndarray, linear_weights: np.ndarray
    ) -> OutcomeErrors:
        return OutcomeErrors(linear_weights, self.y - self.means[self.arm, np.arange(len(self.y))])


@dataclass(frozen=True, eq=False)
class Averaging:
    """One split's averages over the rows, given each row's arm and its chance of each arm."""

    data: Data
    view: LearnerControls
    options: CrossFitOptions
    folds: Folds
    arm: np.ndarray
    chances: np.ndarray
    # Unless `weight_cap` is given, a row's share of its arm's weight is at most rows^−power.
    # A half is the rule of Ionides (2008).
    cap_power: float = 0.5

    def effect(self, key: Key, place: int, rows: np.ndarray, outcome: OutcomeFit) -> Effect:
        """Arm `place` against the baseline among `rows`."""
        data, among_treated = self.data, key.estimand in ("att", "sample-att")
        arms = self.arm == 0, self.arm == place
        if not all((arm & rows).any() for arm in arms):
            raise InfeasibleError(f"group {key.group!r} has no rows in one of the arms")
        target = arms[1] if among_treated else np.ones(data.n, bool)
        weights = rows * (1.0 if data.sample_weight is None else data.sample_weight)
        ratios = [self._ratios(k, place if among_treated else None, target) for k in (0, place)]
        residuals = outcome.y - outcome.means[self.arm, np.arange(data.n)]
        gains = outcome.means[place] - outcome.means[0]

        jackknife = self.options.variance == "jackknife"
        fold_weights = self.folds.cluster_weights(None if jackknife else data.clusters)
        blocks = self.folds.labels if self.options.pooling == "average" else None
        (shares,) = moments.linear_weights((weights * fold_weights)[None], target[None], blocks)
        population, linear_weights = shares * target, shares * (ratios[1] - ratios[0])
        estimate = population @ gains + linear_weights @ residuals
        errors = outcome.errors_of(place, population, linear_weights)
        influence = errors.linear_weights * errors.residuals
        # The rows at hand are what they are, so only their outcomes' noise counts.
        if key.estimand != "sample-att":
            influence += population * (gains - estimate)
        influence, left_out = influence / np.sqrt(fold_weights), None
        if data.clusters is not None:
            own = np.bincount(data.clusters, population)[data.clusters]
            left_out = influence / np.maximum(1 - own, 1e-9)
            if jackknife:
                influence, left_out = left_out * np.sqrt(1 - 1 / (data.clusters.max() + 1)), None

        details = overlap.describe(
            key.estimand,
            weights * target / (weights @ target),
            [
                overlap.Arm(self.arm == k, self.chances[k], weights, errors.linear_weights)
                for k in (0, place)
            ],
            self.view.for_treatment,
            data.clusters,
        )
        details["propensities"] = self.chances[place]
        effect = Effect(key, estimate, influence, errors.linear_weights, details, left_out=left_out)
        # As a factor, it carries over to ratios and to the tests between groups.
        variance = covariance([effect], data.clusters).item()
        return effect.scaled_error(np.sqrt(1 + errors.between_models / (variance or np.inf)))

    def _ratios(self, arm: int, standing_for: int | None, target: np.ndarray) -> np.ndarray:
        """How many of the target's rows each of the arm's stands for."""
        in_arm = self.arm == arm
        if standing_for == arm:
            return in_arm.astype(float)
        wanted = 1 if standing_for is None else self.chances[standing_for]
        ratios = in_arm * wanted / np.maximum(self.chances[arm], _LEAST_CHANCE)
        if self.options.weight_cap is not None:
            return np.minimum(ratios, target.sum() * self.options.weight_cap)
        count = min(in_arm.sum(), target.sum())
        return np.minimum(ratios, target.sum() * min(count**-self.cap_power, _MOST_TIMES / count))


def propensities_of_all_arms(chances: np.ndarray) -> np.ndarray:
    """Chances that sum to one, from those of each arm, or of the second of two."""
    if len(chances) == 1:
        return np.vstack([1 - chances, chances])
    return chances / np.maximum(chances.sum(axis=0), _LEAST_CHANCE)


class ByArm(Protocol):
    """Predicts the arms, and some columns within each arm."""

    @property
    def nuisances(self) -> Mapping[Any, Nuisance]: ...

    def fitted(self, fits: Fits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]: ...


# Takes each row's arm, the role of the arms, and the columns by their roles.
Predictor = Callable[
    [Data, LearnerControls, CrossFitOptions, np.ndarray, str, Mapping[str, np.ndarray]], ByArm
]


class LearnedArms:
    """By the method's learners, out of fold."""

    def __init__(
        self,
        data: Data,
        view: LearnerControls,
        options: CrossFitOptions,
        arm: np.ndarray,
        role: str,
        columns: Mapping[str, np.ndarray],
    ) -> None:
        self.data, self.view, self.options, self.arm = data, view, options, arm
        self.columns, self.arms = columns, range(arm.max() + 1)
        # Of two arms, one's chance gives the other's.
        self.events = self.arms[len(self.arms) == 2 :]
        self.nuisances: dict[Any, Nuisance] = {}
        for k in self.events:
            target, library = Target.standardised((arm == k).astype(float)), options.libraries[1]
            self.nuisances["chance", k] = Nuisance(role, target, view.for_treatment, library)
        for name, column in columns.items():
            controls = view.for_outcome if name == "outcome" else view.for_treatment
            target, library = Target.standardised(column), options.libraries[name != "outcome"]
            for k in self.arms:
                self.nuisances[name, k] = Nuisance(name, target, controls, library, arm == k)

    def fitted(self, fits: Fits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]:
        chances = propensities_of_all_arms(
            np.clip([fits["chance", k].predictions for k in self.events], 0, 1)
        )
        return Averaging(self.data, self.view, self.options, folds, self.arm, chances), {
            name: _OutOfFold(y, np.array([fits[name, k].predictions for k in self.arms]), self.arm)
            for name, y in self.columns.items()
        }


class AipwModel:
    """`ate`, `att` and `sample-att`: of each arm, against the baseline."""

    def __init__(
        self,
        data: Data,
        view: LearnerControls,
        options: CrossFitOptions,
        predictor: Predictor = LearnedArms,
    ) -> None:
        arm, columns = contrasts.arm_codes(data), {"outcome": data.y}
        self.data, self.by_arm = data, predictor(data, view, options, arm, "treatment", columns)
        self.estimands = [name for name in options.estimands if name in AVERAGES]
        self.nuisances = self.by_arm.nuisances

    def effects(self, fits: Fits, folds: Folds) -> list[Effect]:
        averaging, outcomes = self.by_arm.fitted(fits, folds)
        return [
            averaging.effect(Key("aipw", estimand, arm, group), place, rows, outcomes["outcome"])
            for estimand in self.estimands
            for group, rows in contrasts.populations(self.data).items()
            for place, arm in enumerate(contrasts.arm_names(self.data), 1)
        ]


class LateModel:
    """`late`: a binary instrument's average effect on Y, over its average effect on D."""

    def __init__(
        self,
        data: Data,
        view: LearnerControls,
        options: CrossFitOptions,
        predictor: Predictor = LearnedArms,
    ) -> None:
        arm = contrasts.arm_codes(contrasts.as_assigned(data))
        columns = {"outcome": data.y, "treatment": contrasts.arm_codes(data).astype(float)}
        self.data, self.by_arm = data, predictor(data, view, options, arm, "instrument", columns)
        self.nuisances = self.by_arm.nuisances

    def effects(self, fits: Fits, folds: Folds) -> list[Effect]:
        (averaging, outcomes), effects = self.by_arm.fitted(fits, folds), []
        for group, rows in contrasts.populations(self.data).items():
            key = Key("aipw", "late", None, group)
            on_outcome, on_treatment = (
                averaging.effect(key, 1, rows, o) for o in outcomes.values()
            )
            effects.append(on_outcome.over(on_treatment))
        return effects
