"""Average effects by augmented inverse-probability weighting (Robins, Rotnitzky and Zhao, 1994).

Let μ̂ₐ(X) predict the outcome in arm a, and êₐ(X) be that arm's propensity. With each row's share sᵢ
of the target population, and its residual rᵢ = Yᵢ − μ̂(Xᵢ) in its own arm,

    τ̂ = Σ sᵢ (μ̂₁ − μ̂₀) + Σ wᵢrᵢ.

For the ATE, wᵢ is 1 / (n ê₁) in the treated arm and −1 / (n ê₀) in the untreated. For the ATT it is
1 / n₁ and −ê₁ / (n₁ê₀). τ̂ is consistent if either μ̂ or ê is. The weights are capped:
no row stands for more than min(m^−power, 50 / m) of the target, where m counts the rows of its arm
or of the target, whichever are fewer. The influence values and the variance are

    ψᵢ = wᵢrᵢ + sᵢ (μ̂₁ − μ̂₀ − τ̂),    Var(τ̂) = Σ ψᵢ² + B + E,

with ψ first summed within any clusters. Only dsl-plus, which fits several spline models of the
outcome, has the other two terms. By the law of total variance, B is the variance of τ̂ between those
models, plus that of any adjustment for dense confounding. E allows for extrapolation where overlap
is poor enough for a warning. It is the sum over both arms of (¾Δ)², where Δ is how far μ̂ is carried
past the arm's own rows; `overlap.extrapolation_variance` derives it.

With clusters, each row is also weighted by c = (the mean number of clusters in a fold) / (the
number in its own fold), so that all folds count equally. The variance of Chiang, Kato, Ma and
Sasaki (2022) has c once, not squared, so ψ is divided by √c.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks import overlap
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits
from dmlsweep.estimators.options import AIPW_SCORE, CrossFitOptions
from dmlsweep.inference import moments
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import covariance
from dmlsweep.learners.target import Target

# Keeps an inverse propensity finite until it is capped.
_LEAST_PROPENSITY = 1e-12
# No row weighs more than this many times an even share. Forests vote exactly 0 or 1, and with equal
# arms this is the usual bound of 0.01 on a propensity.
_LARGEST_RELATIVE_WEIGHT = 50
# Keeps the jackknife finite if one cluster holds the whole target.
_LEAST_SHARE_LEFT = 1e-9


class OutcomeErrors(NamedTuple):
    """An estimate's error from the outcome's noise is about Σ linear_weights · residuals."""

    linear_weights: np.ndarray
    residuals: np.ndarray
    # B.
    between_models: float = 0.0


class OutcomeFit(Protocol):
    """μ̂ for one column."""

    @property
    def y(self) -> np.ndarray:
        """(n,)."""

    @property
    def means(self) -> np.ndarray:
        """(arms, n): its predicted value in each arm."""

    def errors_of(self, arm: int, shares: np.ndarray, weights: np.ndarray, /) -> OutcomeErrors:
        """For this arm's τ̂ with these s and w.

        The linear weights are ∂τ̂/∂Yᵢ. That is w if μ̂ is out of fold, but if μ̂ is fitted on all
        rows then Yᵢ also moves τ̂ through μ̂.
        """


@dataclass(frozen=True, eq=False)
class Averaging:
    """τ̂ for any contrast and outcome, given one split's propensities."""

    data: Data
    controls: LearnerControls
    options: CrossFitOptions
    folds: Folds
    # (n,): each row's arm.
    arm: np.ndarray
    # (arms, n).
    propensities: np.ndarray
    # The power in the cap, unless `weight_cap` is set. A half is the rule of Ionides (2008).
    cap_power: float = 0.5
    # Whether μ̂ continues its trends past an arm's rows, as E assumes. Trees level off there.
    extrapolates: bool = True

    def effect(self, contrast: contrasts.Contrast, outcome: OutcomeFit) -> Effect:
        data, options, estimand = self.data, self.options, contrast.key.record
        if not all((contrast.rows & (self.arm == arm)).any() for arm in (0, contrast.arm)):
            raise InfeasibleError(f"group {contrast.key.group!r} has no rows in one of the arms")
        in_target = self.arm == contrast.arm if estimand.of_treated else np.ones(data.n, bool)
        row_weights = contrast.rows * data.row_weights

        # Each row's weight over the target's total, within its fold if the folds are averaged.
        jackknife = options.variance == "jackknife"
        fold_weights = np.ones(data.n) if jackknife else self.folds.cluster_weights(data.clustering)
        folds = self.folds.labels if options.pooling == "average" else None
        (scale,) = moments.linear_weights(
            (row_weights * fold_weights)[None], in_target[None], folds
        )
        shares = scale * in_target
        untreated = self._inverse_propensities(0, contrast, in_target)
        treated = self._inverse_propensities(contrast.arm, contrast, in_target)
        weights = scale * (treated - untreated)

        residuals = outcome.y - outcome.means[self.arm, np.arange(data.n)]
        row_effects = outcome.means[contrast.arm] - outcome.means[0]
        estimate = shares @ row_effects + weights @ residuals

        errors = outcome.errors_of(contrast.arm, shares, weights)
        influence = errors.linear_weights * errors.residuals
        # For the rows at hand, only their outcomes' noise counts.
        if not estimand.in_sample:
            influence += shares * (row_effects - estimate)
        influence = influence / np.sqrt(fold_weights)
        influence, jackknife_influence = self._with_cluster_jackknife(influence, shares)

        details, allowance = self._overlap(contrast, in_target, errors.linear_weights, outcome)
        details["propensities"] = self.propensities[contrast.arm]
        effect = Effect(
            contrast.key,
            estimate,
            influence,
            errors.linear_weights,
            details,
            jackknife_influence=jackknife_influence,
        )
        variance = covariance([effect], data.clustering).item()
        if variance == 0:
            return effect
        # B and E enter by scaling ψ, so that ratios and joint tests carry them too.
        return effect.with_se_times(np.sqrt(1 + (errors.between_models + allowance) / variance))

    def _inverse_propensities(
        self, arm: int, contrast: contrasts.Contrast, in_target: np.ndarray
    ) -> np.ndarray:
        """(n,): how many of the target's rows each row of this arm stands for, capped."""
        in_arm = self.arm == arm
        of_treated = contrast.key.record.of_treated
        if of_treated and arm == contrast.arm:
            return in_arm.astype(float)
        target_propensity = self.propensities[contrast.arm] if of_treated else 1
        ratios = in_arm * target_propensity / np.maximum(self.propensities[arm], _LEAST_PROPENSITY)
        largest_share = self.options.weight_cap
        if largest_share is None:
            count = min(in_arm.sum(), in_target.sum())
            largest_share = min(count**-self.cap_power, _LARGEST_RELATIVE_WEIGHT / count)
        return np.minimum(ratios, in_target.sum() * largest_share)

    def _with_cluster_jackknife(
        self, influence: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The influence values for the SE and, if they differ, those for intervals.

        Leaving out a cluster that holds a share h of the target moves a mean by Σψ / (1 − h).
        """
        clustering = self.data.clustering
        if not clustering.is_clustered:
            return influence, None
        left_out = influence / np.maximum(
            1 - clustering.sums(shares)[clustering.codes], _LEAST_SHARE_LEFT
        )
        if self.options.variance == "jackknife":
            return left_out * np.sqrt(1 - 1 / clustering.count), None
        return influence, left_out

    def _overlap(
        self,
        contrast: contrasts.Contrast,
        in_target: np.ndarray,
        linear_weights: np.ndarray,
        outcome: OutcomeFit,
    ) -> tuple[dict[str, Any], float]:
        """The Effect's details on overlap, and E."""
        row_weights = contrast.rows * self.data.row_weights
        shares = row_weights * in_target / (row_weights @ in_target)
        untreated, treated = (
            overlap.Arm(self.arm == arm, self.propensities[arm], row_weights, linear_weights)
            for arm in (0, contrast.arm)
        )
        details = overlap.assess(
            contrast.key.record,
            shares,
            untreated,
            treated,
            self.controls.for_treatment,
            self.data.clustering,
            with_allowance=self.extrapolates,
        )
        allowance = 0.0
        # A refused split counts too, as it is pooled if most of the splits answer.
        if self.extrapolates and ("warnings" in details or "unidentified" in details):
            allowance += overlap.extrapolation_variance(shares, untreated, outcome.means[0])
            allowance += overlap.extrapolation_variance(
                shares, treated, outcome.means[contrast.arm]
            )
        return details, allowance


def propensities_of_all_arms(predicted: np.ndarray) -> np.ndarray:
    """(arms, n) that sum to one, from a prediction for each arm, or for the second of two."""
    if len(predicted) == 1:
        return np.vstack([1 - predicted, predicted])
    return predicted / np.maximum(predicted.sum(axis=0), _LEAST_PROPENSITY)


class ArmModels(Protocol):
    """Where ê and μ̂ come from: the method's learners, or the spline search of dsl-plus."""

    @property
    def nuisances(self) -> Mapping[Any, Nuisance]: ...

    def fitted(self, fits: NuisanceFits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]:
        """ê, ready for averaging, and μ̂ for each column by its role."""


# Makes them from the data, controls and options, each row's arm, the role of the arms ("treatment"
# or "instrument"), and the columns to predict within each arm, by their roles.
ArmFitter = Callable[
    [Data, LearnerControls, CrossFitOptions, np.ndarray, str, Mapping[str, np.ndarray]], ArmModels
]


class _OutOfFoldFit(NamedTuple):
    y: np.ndarray
    means: np.ndarray
    arm: np.ndarray

    def errors_of(self, arm: int, shares: np.ndarray, weights: np.ndarray, /) -> OutcomeErrors:
        return OutcomeErrors(weights, self.y - self.means[self.arm, np.arange(len(self.y))])


class LearnedArms:
    """ê and μ̂ from the method's learners, out of fold, with a separate μ̂ in each arm."""

    def __init__(
        self,
        data: Data,
        controls: LearnerControls,
        options: CrossFitOptions,
        arm: np.ndarray,
        arm_role: str,
        columns: Mapping[str, np.ndarray],
    ) -> None:
        self.data, self.controls, self.options = data, controls, options
        self.arm = arm
        self.columns = columns
        self.arms = range(arm.max() + 1)
        # Of two arms, one's propensity gives the other's.
        self.predicted_arms = self.arms[1:] if len(self.arms) == 2 else self.arms
        self.nuisances: dict[Any, Nuisance] = {}
        for k in self.predicted_arms:
            in_arm = Target.standardised((arm == k).astype(float))
            self.nuisances["propensity", k] = Nuisance(
                arm_role, in_arm, controls.for_role(arm_role), options.library(arm_role)
            )
        for role, column in columns.items():
            target = Target.standardised(column)
            for k in self.arms:
                self.nuisances[role, k] = Nuisance(
                    role, target, controls.for_role(role), options.library(role), rows=arm == k
                )

    def fitted(self, fits: NuisanceFits, folds: Folds) -> tuple[Averaging, dict[str, OutcomeFit]]:
        predicted = np.clip([fits["propensity", k].predictions for k in self.predicted_arms], 0, 1)
        propensities = propensities_of_all_arms(predicted)
        averaging = Averaging(
            self.data,
            self.controls,
            self.options,
            folds,
            self.arm,
            propensities,
            extrapolates=False,
        )
        outcomes: dict[str, OutcomeFit] = {}
        for role, column in self.columns.items():
            means = np.array([fits[role, k].predictions for k in self.arms])
            outcomes[role] = _OutOfFoldFit(column, means, self.arm)
        return averaging, outcomes


class AipwModel:
    """The averages of each arm against the baseline, overall and in each group."""

    def __init__(
        self,
        data: Data,
        controls: LearnerControls,
        options: CrossFitOptions,
        estimands: Sequence[Estimand],
        arm_fitter: ArmFitter,
    ) -> None:
        arm = contrasts.arm_codes(data)
        self.arm_models = arm_fitter(data, controls, options, arm, "treatment", {"outcome": data.y})
        self.nuisances = self.arm_models.nuisances
        self.contrasts = list(contrasts.all_contrasts(data, estimands, AIPW_SCORE))

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        averaging, outcomes = self.arm_models.fitted(fits, folds)
        return [averaging.effect(contrast, outcomes["outcome"]) for contrast in self.contrasts]
