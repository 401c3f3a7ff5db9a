"""The first-stage F, and the confidence set that holds however weak one instrument is."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.estimate import Estimate, Interval, Ratio, critical_value

# From this F on, the usual interval keeps its level (Lee, McCrary, Moreira and Porter, 2022).
STRONG = 104.7


def with_anderson_rubin(fit: Estimate) -> Estimate:
    """Where the one instrument is weak, the interval becomes the Anderson–Rubin set."""
    if fit.ratio is None:
        return fit
    (on_outcome, on_treatment), covariance = ratio = fit.ratio
    with np.errstate(divide="ignore"):
        strength = float(on_treatment**2 / covariance[1, 1])
    fit = replace(fit, extras={**fit.extras, "first_stage_f": strength})
    if strength >= STRONG:
        return fit
    ci, gap = _accepted(ratio, critical_value(fit.level, fit.degrees_of_freedom))
    # An effect of zero is one in which the instrument does not move the outcome.
    direct = Estimate(on_outcome, np.sqrt(covariance[0, 0]), None, fit.degrees_of_freedom)
    fit = replace(fit, ci=ci, gap=gap, own_p_value=direct.p_value)
    # A mean or median of several fits' ratios can stray from the set, which their parts give.
    return fit if fit.covers(fit.estimate) else replace(fit, estimate=on_outcome / on_treatment)


def has_anderson_rubin_set(fit: Estimate) -> bool:
    return fit.ratio is not None and fit.extras["first_stage_f"] < STRONG


def _accepted(ratio: Ratio, critical: float) -> tuple[Interval, Interval | None]:
    """The θ at which numerator − θ·denominator is within `critical` SEs of zero (Fieller)."""
    (c, b), (_, a) = np.outer(ratio.parts, ratio.parts) - critical**2 * ratio.covariance
    # The set is where aθ² − 2bθ + c ≤ 0.
    if b**2 <= a * c and a <= 0:
        return (-np.inf, np.inf), None
    with np.errstate(divide="ignore", invalid="ignore"):
        far = b + np.copysign(np.sqrt(max(b**2 - a * c, 0)), b)
        lower, upper = sorted((float(far / a), float(c / far)))
    return ((lower, upper), None) if a >= 0 else ((-np.inf, np.inf), (lower, upper))
