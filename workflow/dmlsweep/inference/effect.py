"""What every model returns: an estimate θ̂ and its influence values ψ, with θ̂ − θ ≈ Σ ψᵢ.

Variances, covariances and ratios all follow from ψ, so no model computes a standard error itself.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmlsweep.core.key import Key
from dmlsweep.errors import InfeasibleError


@dataclass(frozen=True, eq=False)
class Effect:
    key: Key
    estimate: float
    # (n,): ψ, already divided by n.
    influence: np.ndarray
    # (n,): the derivative of the estimate by each row's outcome, with the nuisances held fixed.
    linear_weights: np.ndarray
    # Further fields of the Draft, by name.
    details: dict[str, Any] = field(default_factory=dict)
    # Added to the variance that ψ gives.
    extra_variance: float = 0.0
    # Of an instrumental estimate: the instrument's effects on the outcome and on the treatment.
    reduced_form: tuple["Effect", ...] = ()
    # (n,): the cluster jackknife's ψ, where `influence` is the sandwich's.
    jackknife_influence: np.ndarray | None = None

    @property
    def influence_for_tests(self) -> np.ndarray:
        """The ψ behind intervals and p-values."""
        return self.influence if self.jackknife_influence is None else self.jackknife_influence

    def divided_by(self, first_stage: "Effect") -> "Effect":
        """The ratio r = a / b, whose ψ is (ψ_a − r·ψ_b) / b by the delta method."""
        if self.details.get("unidentified") and not self.influence.any():
            return self
        if first_stage.estimate == 0:
            raise InfeasibleError("the instrument does not move the treatment at all")
        ratio = self.estimate / first_stage.estimate
        linearised = self.minus(ratio, first_stage).with_se_times(1 / first_stage.estimate)
        return replace(linearised, estimate=ratio, reduced_form=(self, first_stage))

    def minus(self, multiple: float, other: "Effect") -> "Effect":
        """This effect less a fixed multiple of another."""
        jackknife = self.jackknife_influence
        if jackknife is not None:
            jackknife = jackknife - multiple * other.influence_for_tests
        return replace(
            self,
            estimate=self.estimate - multiple * other.estimate,
            influence=self.influence - multiple * other.influence,
            jackknife_influence=jackknife,
        )

    def with_se_times(self, factor: float) -> "Effect":
        """Scaling ψ carries the factor over to covariances, ratios and joint tests."""
        jackknife = self.jackknife_influence
        return replace(
            self,
            influence=factor * self.influence,
            reduced_form=tuple(part.with_se_times(factor) for part in self.reduced_form),
            jackknife_influence=None if jackknife is None else factor * jackknife,
        )

    def with_details(self, **details: Any) -> "Effect":
        return replace(self, details=self.details | details)
