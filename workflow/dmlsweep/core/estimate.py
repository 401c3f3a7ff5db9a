"""What an estimator returns."""

from contextlib import suppress
from dataclasses import dataclass, field
from math import inf, isfinite
from statistics import NormalDist

import numpy as np

from dmlsweep.errors import InputError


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
    # Finite with clusters or imputations: the interval and the p-value then use Student's t.
    degrees_of_freedom: float = inf

    def check(self) -> None:
        """Refuse what gives no interval."""
        with suppress(TypeError):
            if isfinite(self.estimate) and isfinite(self.se) and self.se >= 0:
                return
        raise InputError(f"the estimate is {self.estimate} and its standard error {self.se}")

    @property
    def ci(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        if self.degrees_of_freedom == inf:
            quantile = NormalDist().inv_cdf(0.975)
        else:
            from scipy.special import stdtrit

            quantile = float(stdtrit(self.degrees_of_freedom, 0.975))
        return self.estimate - quantile * self.se, self.estimate + quantile * self.se

    @property
    def p_value(self) -> float:
        """Two-sided, against θ = 0."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.divide(abs(self.estimate), self.se)
        return float(2 * stdtr(self.degrees_of_freedom, -statistic))

    @property
    def robustness_value(self) -> float | None:
        """The share of both residual variances that a hidden confounder must explain to make θ 0.

        As in Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022). None without residuals.
        """
        if self.residuals.keys() != {"outcome", "treatment"}:
            return None
        u, v = (np.atleast_2d(self.residuals[name]) for name in ("outcome", "treatment"))
        thetas = np.array(self.split_estimates or [self.estimate])
        noise = np.mean((u - thetas[:, None] * v) ** 2, axis=1)
        # A confounder of strength r moves θ by at most r / √(1 − r) × √(noise / mean v²).
        with np.errstate(divide="ignore"):
            ratio = np.median(thetas * np.sqrt(np.mean(v**2, axis=1) / noise))
            return float(2 / (1 + np.sqrt(1 + 4 / ratio**2)))
