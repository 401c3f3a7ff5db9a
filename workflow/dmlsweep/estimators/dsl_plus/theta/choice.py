"""Among nested fits, the largest whose cost in variance the bias that it removes pays for.

What explains the treatment alone is an instrument. It removes no bias, and where it nearly
rebuilds the treatment, it leaves the effect to a handful of rows.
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
from dmlsweep.estimators.dsl_plus.theta.equations import beside, price
from dmlsweep.estimators.linear.final_stage import theta_effects
from dmlsweep.inference.variance import Effect, covariance

# This factor of variance is accepted on no evidence: biases too small to show still add up.
HARMLESS = 1.1
# Of a rejected shift's χ², this much is put down to chance, as Akaike's criterion would. The rest
# counts as squared bias, up to this many times the variance: past that it is mostly noise.
_BY_CHANCE, _MOST_BIAS = 2, 2
# A rejected fit is reported from this χ², if it explains this share of the treatment's rest.
_WORTH_SAYING, _LARGE_SHARE = 4, 0.5


class NestedFit(NamedTuple):
    span: Span
    # Those that it adds to the base.
    lines: np.ndarray
    effects: list[Effect]
    # The variance of the outcome's errors.
    noise: float
    # The effects of the largest fit, if that was passed over and had any.
    rejected: list[Effect] | None = None


class _Shift(NamedTuple):
    """From a leaner fit's estimate to a fuller one's."""

    size: float
    # Of the two estimates, and of their difference if neither is biased.
    before: float
    after: float
    spread: float
    # The share of the treatment's variance beside the leaner fit that the fuller one explains.
    lost: float

    @classmethod
    def of(cls, lean: Effect, full: Effect, data: Data) -> "_Shift":
        before, after = covariance([lean, full], data.clusters).diagonal()
        of_lean, of_full = lean.linear_weights, full.linear_weights
        lost = max(1 - (of_lean @ of_lean) / (of_full @ of_full), 0.0)
        spread = max(after * lost, after - before)
        return cls(full.estimate - lean.estimate, before, after, spread, lost)

    @property
    def hausman(self) -> float:
        return self.size**2 / self.spread if self.spread else 0.0


def chosen(data: Data, base: Span, additions: Iterable[np.ndarray]) -> NestedFit:
    """`base`, or `base` with one of the `additions`, which are blocks of lines of growing size."""
    best = _fitted(data, base, np.empty((0, data.n)))
    for lines in filter(len, additions):
        try:
            larger = _fitted(data, base, lines)
            pays = _pays_somewhere(best, larger, data)
        except InfeasibleError:
            continue
        best = larger if pays else best._replace(rejected=larger.effects)
        del larger
    return best


def _fitted(data: Data, base: Span, added: np.ndarray) -> NestedFit:
    span = beside(base, added)
    lines = contrasts.treatments(data)
    if data.groups is not None:
        # A group's own effect gives it its own multiple of what predicts the treatment.
        if data.instruments is not None:
            lines = np.vstack([lines, data.instruments.T])
        predicted = lines - span.unscaled(span.residual(lines))
        span = span.extended(contrasts.by_group(predicted, data).T)
    return _beside(data, span, added)


def _beside(data: Data, span: Span, added: np.ndarray) -> NestedFit:
    effects = theta_effects(data, span)
    slopes = np.array([effect.estimate for effect in effects if effect.key.group is None])
    errors = span.residual(data.y - slopes @ contrasts.treatments(data))
    return NestedFit(
        span, added, effects, errors @ errors / max(data.n - span.rank - len(slopes), 1)
    )


def _pays_somewhere(smaller: NestedFit, larger: NestedFit, data: Data) -> bool:
    """With instruments, their own effects on Y and on D are judged, not the ratio of those.

    Confounding makes a useless instrument look strong, and so the leaner fit's ratio precise.
    """
    if data.instruments is None:
        return _pays(smaller, larger, data)
    for z, response in product(data.instruments.T, (data.y, data.d)):
        form = replace(data, y=response, d=z, instruments=None, groups=None)
        lean, full = (_beside(form, each.span, each.lines) for each in (smaller, larger))
        if _pays(lean, full, form):
            return True
    return False


def _pays(smaller: NestedFit, larger: NestedFit, data: Data) -> bool:
    # The jackknife counts the rows that terms use up twice.
    balance, rows_left = 0.0, (data.n - larger.span.rank) / (data.n - smaller.span.rank)
    for lean, full in zip(smaller.effects, larger.effects, strict=True):
        shift = _Shift.of(lean, full, data)
        if lean.key.group is None and min(shift.before, shift.after, smaller.noise) > 0:
            # The jackknife sees leverage, but with few clusters it can be small by luck.
            classical = larger.noise / smaller.noise / (1 - shift.lost)
            inflation = max(shift.after / shift.before * rows_left, classical)
            balance += shift.hausman - price(inflation / HARMLESS)
    return balance >= 0


def with_doubt(lean: Effect, rejected: Effect, data: Data, has_shapes: bool) -> Effect:
    """With an error that allows for the bias that the `rejected` fit might have removed.

    An outcome that `has_shapes` which could be found has some that could not. One with a χ² of 1,
    along what was passed over, biases by the share lost times the variance.
    """
    shift = _Shift.of(lean, rejected, data)
    if not shift.before:
        return lean
    shown = min((shift.hausman - _BY_CHANCE) * shift.spread / shift.before, _MOST_BIAS)
    widened = lean.scaled_error(np.sqrt(1 + max(shown, shift.lost * has_shapes)))
    if shift.hausman < _WORTH_SAYING or shift.lost < _LARGE_SHARE:
        return widened
    role = "treatment" if data.instruments is None else "instrument"
    warning = (
        f"shapes of the controls explain {shift.lost:.0%} of what is left of the {role}, but were "
        "left out, as the outcome shows too little sign of them; if they do confound, the "
        f"estimate is {rejected.estimate:.3g} (SE {np.sqrt(shift.after):.2g})"
    )
    return widened.detailed(warnings=(*lean.details.get("warnings", ()), warning))
