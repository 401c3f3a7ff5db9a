"""The result that users get from an estimator, and that their own estimators return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, isfinite, isnan
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from dmlsweep.core.estimands import THETA
from dmlsweep.core.key import KEY_COLUMNS, LEVEL_COLUMNS, NO_SCORE, Key
from dmlsweep.errors import InputError

DEFAULT_LEVEL = 0.95
# The values of `Estimate.ci_methods`.
ANDERSON_RUBIN = "anderson-rubin"
CLUSTER_JACKKNIFE = "cluster-jackknife"

Interval = tuple[float, float]


def critical_value(level: float, degrees_of_freedom: float = inf) -> float:
    """The (1 + level) / 2 quantile of Student's t, or of the normal distribution."""
    if degrees_of_freedom == inf:
        return NormalDist().inv_cdf(0.5 + level / 2)
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.5 + level / 2))


class _WaldInterval(tuple):
    """Marks an interval as derived from the SE, so that `dataclasses.replace` derives it afresh."""


class _IntervalField:
    """`Estimate.ci`: the interval that was passed, or else estimate ± critical value × SE."""

    def __get__(self, fit: "Estimate | None", owner: type) -> Any:
        if fit is None:
            return None
        if fit.has_own_interval or fit.se is None:
            return vars(fit)["own_ci"]
        half_width = critical_value(fit.level, fit.degrees_of_freedom) * fit.se
        return _WaldInterval((fit.estimate - half_width, fit.estimate + half_width))

    def __set__(self, fit: "Estimate", ci: Any) -> None:
        vars(fit)["own_ci"] = None if isinstance(ci, _WaldInterval | _IntervalField) else ci


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimated effect, with a standard error, an interval, both or neither.

    `dmlsweep.estimate` returns one. A plug-in estimator makes one from the parameters below.

    Parameters
    ----------
    estimate : float
        The estimated effect.
    se : float, optional
        Its standard error.
    ci : (float, float), optional
        The confidence interval, whose ends may be infinite. By default it follows from `se`.
    degrees_of_freedom : float, default inf
        Where finite, the default interval and the p-value use Student's t.
    estimand : str, default "theta"
        What is estimated, and so which truth a study compares it with. Any name will do.
    extras : mapping of str to float, optional
        Further numbers, which a sweep stores and summarises.
    arm, group : str, optional
        The treatment's arm, and the group of rows, that the estimate is for.
    score : str, default "none"
        Tells apart several estimates of one and the same effect.
    level : float, default 0.95
        The confidence level.
    gap : (float, float), optional
        Where the confidence set is two rays, the open stretch of `ci` that lies between them.
    warnings : tuple of str, optional
        What a reader must know before relying on the estimate.

    Attributes
    ----------
    others : tuple of Estimate
        The same fit's further scores, estimands, arms and groups.
    ci_methods : tuple of str
        What replaced estimate ± t × `se`, if anything: "anderson-rubin", "cluster-jackknife".
    robustness_value : float or None
        The share of both residual variances that a hidden confounder must explain to make θ 0.
    split_estimates : tuple of float
        The estimate from each repeated sample split.
    propensities : ndarray of shape (n,) or None
        For a cross-fitted average, each row's probability of the treatment or of the arm.
    residuals : dict of ndarray of shape (splits, n)
        For a cross-fitted θ. This and the next four are keyed by nuisance, such as "outcome".
    r_squared : dict of float
        The share of the variance that was partialled out.
    weights : dict of dict of float
        Each learner's stacking weight, averaged over folds and splits.
    best_counts : dict of dict of int
        In how many stacks each learner was the heaviest.
    selected : dict of tuple of str
        The names of the controls that a lasso selected.
    learner_failures : tuple of str
        The learners that failed within a stack, and why.

    Examples
    --------
    >>> from dmlsweep import Estimate
    >>> fit = Estimate(1.0, se=0.5)
    >>> [round(end, 2) for end in fit.ci], round(fit.p_value, 3)
    ([0.02, 1.98], 0.046)
    """

    estimate: float
    se: float | None = None
    ci: _IntervalField = _IntervalField()
    degrees_of_freedom: float = inf
    estimand: str = THETA.name
    extras: Mapping[str, float] = field(default_factory=dict)
    arm: str | None = None
    group: str | None = None
    score: str = NO_SCORE
    level: float = DEFAULT_LEVEL
    gap: Interval | None = None
    # The p-value that goes with an interval that does not follow from `se`.
    own_p_value: float | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()

    others: tuple["Estimate", ...] = field(default=(), repr=False)
    ci_methods: tuple[str, ...] = field(default=(), repr=False)
    robustness_value: float | None = field(default=None, repr=False)
    split_estimates: tuple[float, ...] = field(default=(), repr=False)
    propensities: np.ndarray | None = field(default=None, repr=False)
    residuals: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    r_squared: dict[str, float] = field(default_factory=dict, repr=False)
    weights: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    best_counts: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)
    selected: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    learner_failures: tuple[str, ...] = ()

    # Opaque here: lets `inference.draft` take up an estimate that a plug-in hands on.
    _draft: object = field(default=None, repr=False)

    @property
    def key(self) -> Key:
        """Its score, estimand, arm and group."""
        return Key._make(getattr(self, name) for name in KEY_COLUMNS)

    @property
    def has_own_interval(self) -> bool:
        """Whether `ci` was passed, and does not follow from `se`."""
        return vars(self)["own_ci"] is not None

    @property
    def other_scores(self) -> tuple["Estimate", ...]:
        """The same effect under each further score that was asked for."""
        return tuple(other for other in self.others if other.key.target == self.key.target)

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value of no effect, or None where only an interval is known."""
        if self.has_own_interval or self.se is None:
            return self.own_p_value
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.divide(abs(self.estimate), self.se)
        return float(2 * stdtr(self.degrees_of_freedom, -statistic))

    def covers(self, value: float) -> bool:
        """Say whether the confidence set holds a value.

        Parameters
        ----------
        value : float
            Such as the true effect.

        Returns
        -------
        bool
            True if it lies in `ci` and not in `gap`. False if there is no interval.

        Examples
        --------
        >>> from dmlsweep import Estimate
        >>> rays = Estimate(3.0, ci=(-float("inf"), float("inf")), gap=(-1.0, 2.0))
        >>> rays.covers(2.5), rays.covers(0.0)
        (True, False)
        """
        in_gap = self.gap is not None and self.gap[0] < value < self.gap[1]
        return self.ci is not None and self.ci[0] <= value <= self.ci[1] and not in_gap


def check_estimate(fit: Estimate) -> None:
    """Refuse what could be neither shown nor stored. A plug-in may have put anything in it."""
    finite_se = fit.se is None or (_is_finite(fit.se) and fit.se >= 0)
    if not (_is_finite(fit.estimate) and finite_se):
        raise InputError(f"the estimate is {fit.estimate} and its standard error {fit.se}")
    if not (_is_number(fit.degrees_of_freedom) and fit.degrees_of_freedom > 0):
        raise InputError(f"degrees_of_freedom must be above 0, not {fit.degrees_of_freedom}")
    for name, bounds in (("ci", vars(fit)["own_ci"]), ("gap", fit.gap)):
        if bounds is not None and not _is_interval(bounds):
            raise InputError(f"{name} must be two numbers, the lower first, not {bounds!r}")
    if fit.gap is not None and not fit.has_own_interval:
        raise InputError("a gap needs the ci that it lies in")
    for name in KEY_COLUMNS:
        text = getattr(fit, name)
        if text is None and name in LEVEL_COLUMNS:
            continue
        if not (isinstance(text, str) and text):
            raise InputError(f"{name} must be some text, not {text!r}")
    if not isinstance(fit.extras, Mapping):
        raise InputError(f"extras must map names to numbers, not {fit.extras!r}")
    for name, value in fit.extras.items():
        if not (isinstance(name, str) and _is_real(value)):
            raise InputError(f"extras must map names to numbers, not {name!r} to {value!r}")


def _is_real(value: Any) -> bool:
    if isinstance(value, float):
        return True
    if isinstance(value, np.ndarray | np.generic):
        return value.shape == () and value.dtype.kind in "biuf"
    return isinstance(value, Real)


def _is_number(value: Any) -> bool:
    return _is_real(value) and not isnan(value)


def _is_finite(value: Any) -> bool:
    return _is_real(value) and isfinite(value)


def _is_interval(bounds: Any) -> bool:
    try:
        lower, upper = bounds
    except (TypeError, ValueError):
        return False
    return _is_number(lower) and _is_number(upper) and lower <= upper
