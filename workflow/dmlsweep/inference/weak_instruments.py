"""The first-stage F, and the confidence set that holds however weak one instrument is.

Let π_Y and π_D be the instrument's effects on the outcome and on the treatment, so that
θ = π_Y / π_D. The set of Anderson and Rubin (1949) holds each θ at which π̂_Y − θπ̂_D lies within
the critical number of its SEs of zero. That test never divides by π̂_D, which may be near zero.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.core.estimate import ANDERSON_RUBIN, Estimate, Interval, critical_value
from dmlsweep.inference.draft import Draft, ReducedForm

# From this F on, the usual interval keeps its level (Lee, McCrary, Moreira and Porter, 2022).
_STRONG = 104.7


def with_anderson_rubin(draft: Draft) -> Draft:
    """Add the extra `first_stage_f`. Where that is small, the set replaces the interval."""
    form = draft.reduced_form
    if form is None:
        return draft
    (on_outcome, on_treatment), covariance = form
    with np.errstate(divide="ignore"):
        first_stage_f = float(on_treatment**2 / covariance[1, 1])
    draft = replace(draft, extras={**draft.extras, "first_stage_f": first_stage_f})
    if first_stage_f >= _STRONG:
        return draft

    critical = critical_value(draft.level, draft.degrees_of_freedom)
    ci, gap = _accepted_effects(form, critical)
    # At θ = 0 the test is that of π_Y = 0.
    at_zero = Estimate(on_outcome, np.sqrt(covariance[0, 0]), None, draft.degrees_of_freedom)
    methods = tuple(dict.fromkeys([ANDERSON_RUBIN, *draft.ci_methods]))
    draft = replace(draft, ci=ci, gap=gap, own_p_value=at_zero.p_value, ci_methods=methods)
    if not np.isfinite(ci).all():
        shape = "unbounded" if gap is None else "unbounded (two rays)"
        draft = draft.with_warnings(f"the confidence set is {shape}: the instrument is too weak")
    # A mean or median of several fits' ratios can lie outside the set of their pooled π̂.
    if not draft.covers(draft.estimate):
        draft = replace(draft, estimate=on_outcome / on_treatment)
    return draft


def _accepted_effects(form: ReducedForm, critical: float) -> tuple[Interval, Interval | None]:
    """The set as an interval and, if it is two rays, the gap between them.

    (π̂_Y − θπ̂_D)² ≤ critical² · Var(π̂_Y − θπ̂_D) is the quadratic inequality aθ² − 2bθ + c ≤ 0.
    """
    (c, b), (_, a) = np.outer(form.effects, form.effects) - critical**2 * form.covariance
    everything = (-np.inf, np.inf)
    if b**2 <= a * c and a <= 0:
        return everything, None
    with np.errstate(divide="ignore", invalid="ignore"):
        # This form of the roots avoids cancellation, and allows a = 0.
        q = b + np.copysign(np.sqrt(max(b**2 - a * c, 0)), b)
        lower, upper = sorted((float(q / a), float(c / q)))
    if a >= 0:
        return (lower, upper), None
    return everything, (lower, upper)
