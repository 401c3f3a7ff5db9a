"""What an estimator returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, isfinite, isnan
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.key import Key
from dmlsweep.errors import InputError

DEFAULT_LEVEL = 0.95

Interval = tuple[float, float]


def critical_value(level: float, degrees_of_freedom: float = inf) -> float:
    """How many standard errors a two-sided interval reaches to each side."""
    if degrees_of_freedom == inf:
        return NormalDist().inv_cdf(0.5 + level / 2)
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.5 + level / 2))


class Ratio(NamedTuple):
    """An instrument's effects on the outcome and on the treatment, and their covariance."""

    parts: np.ndarray
    covariance: np.ndarray


class _FromStandardError(tuple):
    """Marks a derived interval, so that `dataclasses.replace` derives it afresh."""


class _GivenOrDerived:
    """The interval that was given, or else the one that the standard error implies."""

    def __get__(self, fit: "Estimate | None", owner: type) -> Any:
        if fit is None:
            return None
        if fit.has_own_interval or fit.se is None:
            return vars(fit)["given_ci"]
        reach = critical_value(fit.level, fit.degrees_of_freedom) * fit.se
        return _FromStandardError((fit.estimate - reach, fit.estimate + reach))

    def __set__(self, fit: "Estimate", ci: Any) -> None:
        vars(fit)["given_ci"] = None if isinstance(ci, _FromStandardError | _GivenOrDerived) else ci


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate, with a standard error, an interval, both or neither.

    Mappings and residuals are keyed by nuisance, such as "outcome" or "treatment".
    """

    estimate: float
    se: float | None = None
    # (lower, upper), either of which may be infinite. By default, from `se`.
    ci: _GivenOrDerived = _GivenOrDerived()
    # Where finite, the default interval and the p-value use Student's t.
    degrees_of_freedom: float = inf
    estimand: str = "theta"
    # Further numbers, which a sweep stores and summarises.
    extras: Mapping[str, float] = field(default_factory=dict)
    # The names of the treatment's arm and of the group that the estimate is for.
    arm: str | None = None
    group: str | None = None
    score: str = "none"
    level: float = DEFAULT_LEVEL
    # The open stretch within `ci` that is no part of the confidence set, if that is two rays.
    gap: Interval | None = None
    # Of an effect of zero, where the interval does not come from `se`.
    own_p_value: float | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    # Each learner's stacking weight, averaged over fits, and the fits in which it was heaviest.
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    best_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    learner_failures: tuple[str, ...] = ()
    # Those behind the estimate, with one row per split and one column per observation.
    residuals: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    # The share of each variance that those residuals no longer hold.
    r_squared: dict[str, float] = field(default_factory=dict)
    # The share of both residual variances that a hidden confounder must explain to make θ 0.
    robustness_value: float | None = None
    # Each row's chance of being treated, for an average effect.
    propensities: np.ndarray | None = field(default=None, repr=False)
    split_estimates: tuple[float, ...] = ()
    # The names of the controls that a lasso chose.
    selected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # What pooling and the joint tests need: the parts of an instrumental estimate, and the
    # covariance with the same effect in each group.
    ratio: Ratio | None = field(default=None, repr=False)
    group_covariances: np.ndarray | None = field(default=None, repr=False)
    # Until `fit` reports it, where the interval rests on the larger error of the jackknife.
    sandwich_se: float | None = field(default=None, repr=False)
    # Why the data cannot tell this effect, if they cannot. `fit` then refuses it.
    unidentified: str | None = field(default=None, repr=False)
    # The same fit's further scores, estimands, arms and groups, from `dmlsweep.estimate`.
    others: tuple["Estimate", ...] = field(default=(), repr=False)

    @property
    def key(self) -> Key:
        return Key(self.score, self.estimand, self.arm, self.group)

    @property
    def has_own_interval(self) -> bool:
        return vars(self)["given_ci"] is not None

    @property
    def other_scores(self) -> tuple["Estimate", ...]:
        """The same effect under each further score that was asked for."""
        return tuple(other for other in self.others if other.key[1:] == self.key[1:])

    @property
    def p_value(self) -> float | None:
        """Two-sided, against an effect of zero. None where only an interval is known."""
        if self.has_own_interval or self.se is None:
            return self.own_p_value
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.divide(abs(self.estimate), self.se)
        return float(2 * stdtr(self.degrees_of_freedom, -statistic))

    def covers(self, value: float) -> bool:
        """Whether the confidence set holds `value`."""
        in_gap = self.gap is not None and self.gap[0] < value < self.gap[1]
        return self.ci is not None and self.ci[0] <= value <= self.ci[1] and not in_gap

    def check(self) -> None:
        """Refuse what could be neither shown nor stored."""
        finite_se = self.se is None or (_is_finite(self.se) and self.se >= 0)
        if not (_is_finite(self.estimate) and finite_se):
            raise InputError(f"the estimate is {self.estimate} and its standard error {self.se}")
        if not (_is_number(self.degrees_of_freedom) and self.degrees_of_freedom > 0):
            raise InputError(f"degrees_of_freedom must be above 0, not {self.degrees_of_freedom}")
        for name, bounds in (("ci", vars(self)["given_ci"]), ("gap", self.gap)):
            if bounds is not None and not _is_interval(bounds):
                raise InputError(f"{name} must be two numbers, the lower first, not {bounds!r}")
        if self.gap is not None and not self.has_own_interval:
            raise InputError("a gap needs the ci that it lies in")
        for name, text in zip(Key._fields, self.key, strict=True):
            if not (isinstance(text, str) and text) and (text, name) not in _UNNAMED:
                raise InputError(f"{name} must be some text, not {text!r}")
        if not isinstance(self.extras, Mapping):
            raise InputError(f"extras must map names to numbers, not {self.extras!r}")
        for name, value in self.extras.items():
            if not (isinstance(name, str) and _is_real(value)):
                raise InputError(f"extras must map names to numbers, not {name!r} to {value!r}")


_UNNAMED = ((None, "arm"), (None, "group"))


def _is_real(value: Any) -> bool:
    if type(value) is float:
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
