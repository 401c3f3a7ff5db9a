"""Among nested fits, the largest whose cost in variance is paid for by the bias that it removes.

What explains the treatment alone is an instrument. It removes no bias, and where it nearly
determines the treatment, it leaves the effect to a handful of rows. The evidence of bias is the χ²
of Hausman (1978): the squared shift between two fits' estimates, over its variance.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dsl_plus.theta.equations import extend_span, required_chi_square
from dmlsweep.estimators.linear.coefficients import treatment_coefficients
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import covariance

# This factor of variance is accepted on no evidence: biases too small to show still add up.
HARMLESS = 1.1
# Of a rejected shift's χ², this much is put down to noise, as Akaike's criterion would.
_NOISE_CHI_SQUARE = 2
# The allowance for squared bias is at most this many times the variance. More is mostly noise.
_LARGEST_ALLOWANCE = 2
# A rejected fit is reported from this χ² on, if it explains this share of the treatment's residual.
_REPORTED_CHI_SQUARE = 4
_REPORTED_SHARE = 0.5


class NestedFit(NamedTuple):
    span: Span
    # (k, n): those that it adds to the base.
    terms: np.ndarray
    effects: list[Effect]
    # The variance of the outcome's errors.
    noise: float
    # The effects of the largest fit, if that was passed over.
    rejected: list[Effect] | None = None


class _Shift(NamedTuple):
    """From a smaller fit's estimate to a larger one's."""

    size: float
    variance_before: float
    variance_after: float
    # The variance of the shift, if neither estimate is biased.
    variance: float
    # The partial R² of the treatment on the added terms.
    partial_r_squared: float

    @classmethod
    def between(cls, smaller: Effect, larger: Effect, data: Data) -> "_Shift":
        before, after = covariance([smaller, larger], data.clustering).diagonal()
        # For the treatment's residual v, the squared linear weights sum to 1 / Σv².
        of_smaller, of_larger = smaller.linear_weights, larger.linear_weights
        r_squared = max(1 - (of_smaller @ of_smaller) / (of_larger @ of_larger), 0.0)
        variance = max(after * r_squared, after - before)
        return cls(larger.estimate - smaller.estimate, before, after, variance, r_squared)

    @property
    def chi_square(self) -> float:
        return self.size**2 / self.variance if self.variance else 0.0


def choose_fit(data: Data, base: Span, additions: Iterable[np.ndarray]) -> NestedFit:
    """`base`, or `base` with one of the `additions`, which are (k, n) terms of growing k."""
    best = _fit_with_terms(data, base, np.empty((0, data.n)))
    for terms in filter(len, additions):
        try:
            larger = _fit_with_terms(data, base, terms)
            is_better = _is_worth_its_variance(best, larger, data)
        except InfeasibleError:
            continue
        best = larger if is_better else best._replace(rejected=larger.effects)
        # Free a rejected span before the next is built.
        del larger
    return best


def _fit_with_terms(data: Data, base: Span, terms: np.ndarray) -> NestedFit:
    span = extend_span(base, terms)
    if data.groups is not None:
        # A group's own effect gives it its own multiple of what predicts the treatment.
        columns = contrasts.treatments(data)
        if data.instruments is not None:
            columns = np.vstack([columns, data.instruments.T])
        predicted = columns - span.unscaled(span.residual(columns))
        span = span.extended(contrasts.interacted_with_groups(predicted, data).T)
    return _fit(data, span, terms)


def _fit(data: Data, span: Span, terms: np.ndarray) -> NestedFit:
    effects = treatment_coefficients(data, span)
    slopes = np.array([effect.estimate for effect in effects if effect.key.group is None])
    errors = span.residual(data.y - slopes @ contrasts.treatments(data))
    noise = errors @ errors / max(data.n - span.rank - len(slopes), 1)
    return NestedFit(span, terms, effects, noise)


def _is_worth_its_variance(smaller: NestedFit, larger: NestedFit, data: Data) -> bool:
    """With instruments, their own effects on Y and on D are judged, not the ratio of those.

    Confounding makes a useless instrument look strong, and so the smaller fit's ratio precise.
    """
    if data.instruments is None:
        return _net_evidence(smaller, larger, data) >= 0
    for z, response in product(data.instruments.T, (data.y, data.d)):
        reduced_form = replace(data, y=response, d=z, instruments=None, groups=None)
        fits = [_fit(reduced_form, each.span, each.terms) for each in (smaller, larger)]
        if _net_evidence(fits[0], fits[1], reduced_form) >= 0:
            return True
    return False


def _net_evidence(smaller: NestedFit, larger: NestedFit, data: Data) -> float:
    """The shift's χ², less the χ² that the rise in variance calls for, summed over the arms."""
    # The jackknife counts the degrees of freedom that terms use up twice.
    degrees_ratio = (data.n - larger.span.rank) / (data.n - smaller.span.rank)
    evidence = 0.0
    for before, after in zip(smaller.effects, larger.effects, strict=True):
        shift = _Shift.between(before, after, data)
        has_noise = min(shift.variance_before, shift.variance_after, smaller.noise) > 0
        if before.key.group is None and has_noise:
            # The jackknife sees leverage, but with few clusters it can be small by luck.
            by_jackknife = shift.variance_after / shift.variance_before * degrees_ratio
            classical = larger.noise / smaller.noise / (1 - shift.partial_r_squared)
            inflation = max(by_jackknife, classical)
            evidence += shift.chi_square - required_chi_square(inflation / HARMLESS)
    return evidence


def with_bias_allowance(effect: Effect, rejected: Effect, data: Data, is_nonlinear: bool) -> Effect:
    """Widen the SE for the bias that the `rejected`, larger fit might have removed.

    The variance V becomes V·(1 + b), where b is the larger of two allowances for bias² / V:

    - What the shift shows: (χ² − 2)·Var(shift) / V, up to 2.
    - If the outcome `is_nonlinear`, the partial R² of the treatment on the rejected terms. A search
      that found nonlinear terms in the outcome has probably missed weaker ones. An omitted term
      biases θ̂ by bias² = V·t²·R² / (1 − R²), for the t statistic that it would have in the outcome
      (Cinelli and Hazlett, 2020). Take one that would have t² = 1 but for its correlation with
      the treatment. It has t² = 1 − R², and gives bias² = V·R².
    """
    shift = _Shift.between(effect, rejected, data)
    if not shift.variance_before:
        return effect
    shown = (shift.chi_square - _NOISE_CHI_SQUARE) * shift.variance / shift.variance_before
    unseen = shift.partial_r_squared if is_nonlinear else 0.0
    widened = effect.with_se_times(np.sqrt(1 + max(min(shown, _LARGEST_ALLOWANCE), unseen)))
    if shift.chi_square < _REPORTED_CHI_SQUARE or shift.partial_r_squared < _REPORTED_SHARE:
        return widened
    role = "treatment" if data.instruments is None else "instrument"
    warning = (
        f"shapes of the controls explain {shift.partial_r_squared:.0%} of what is left of the "
        f"{role}, but were left out, as the outcome shows too little sign of them; if they do "
        f"confound, the estimate is {rejected.estimate:.3g} "
        f"(SE {np.sqrt(shift.variance_after):.2g})"
    )
    return widened.with_details(warnings=(*effect.details.get("warnings", ()), warning))
