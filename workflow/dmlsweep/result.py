"""What an estimator returns."""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of θ and its standard error. The other fields are optional detail.

    Mappings and residuals are keyed by nuisance: "outcome" or "treatment".
    """

    estimate: float
    se: float
    score: str = "none"
    # Each learner's stacking weight, averaged over fits, and the fits in which it was heaviest.
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    best_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    learner_failures: tuple[str, ...] = ()
    # Y − l̂(X) and D − m̂(X), out of fold, with one row per split and one column per observation.
    residuals: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    split_estimates: tuple[float, ...] = ()
    # The names of the controls that a lasso chose.
    selected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The same fit under each further score that was asked for.
    other_scores: tuple["Estimate", ...] = ()

    @property
    def ci(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        half_width = NormalDist().inv_cdf(0.975) * self.se
        return self.estimate - half_width, self.estimate + half_width

    @property
    def p_value(self) -> float:
        """Two-sided, against θ = 0."""
        return 2 * NormalDist().cdf(-abs(self.estimate) / self.se)
