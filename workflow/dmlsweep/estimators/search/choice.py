"""Among nested fits, the largest whose cost in variance the bias that it removes pays for.

What explains the treatment alone is an instrument. It removes no bias, and where it nearly
rebuilds the treatment, it leaves the effect to a handful of rows.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.regression import theta_effects
from dmlsweep.estimators.search.equations import price
from dmlsweep.inference.variance import Effect, covariance

# This factor of variance is accepted on no evidence: biases too small to show still add up.
HARMLESS = 1.1


class Choice(NamedTuple):
    span: Span
    effects: list[Effect]
    # The variance of the outcome's errors.
    noise: float
    # The share of the treatment's remaining variance that only the rejected terms explain.
    passed_over: float = 0.0


def chosen(data: Data, base: Span, additions: Iterable[np.ndarray]) -> Choice:
    """`base`, or `base` with one of the `additions`, which are blocks of lines of growing size."""
    best = _fitted(data, base)
    for lines in filter(len, additions):
        try:
            larger = _fitted(data, base.extended(lines.T))
        except InfeasibleError:
            best = best._replace(passed_over=1.0)
            continue
        if _pays(best, larger, data):
            best = larger
        else:
            best = best._replace(passed_over=_lost(best.effects[0], larger.effects[0]))
    return best


def _fitted(data: Data, span: Span) -> Choice:
    if data.groups is not None:
        # A group's own effect gives it its own multiple of what predicts the treatment.
        lines = contrasts.treatments(data)
        if data.instruments is not None:
            lines = np.vstack([lines, data.instruments.T])
        predicted = lines - span.unscaled(span.residual(lines))
        span = span.extended(contrasts.by_group(predicted, data).T)
    effects = theta_effects(data, span)
    slopes = np.array([effect.estimate for effect in effects if effect.key.group is None])
    errors = span.residual(data.y - slopes @ contrasts.treatments(data))
    return Choice(span, effects, errors @ errors / max(data.n - span.rank - len(slopes), 1))


def _lost(lean: Effect, full: Effect) -> float:
    """The share of the treatment's variance beside the leaner fit that the fuller one explains."""
    return max(1 - (lean.loadings @ lean.loadings) / (full.loadings @ full.loadings), 0.0)


def _pays(smaller: Choice, larger: Choice, data: Data) -> bool:
    """Hausman's statistic for the shift in the estimates, against the price of their variance."""
    # The jackknife counts the rows that terms use up twice.
    balance, rows_left = 0.0, (data.n - larger.span.rank) / (data.n - smaller.span.rank)
    for lean, full in zip(smaller.effects, larger.effects, strict=True):
        before, after = covariance([lean, full], data.clusters).diagonal()
        spread = max(after * _lost(lean, full), after - before)
        if lean.key.group is None and min(before, spread, smaller.noise) > 0:
            balance += (full.estimate - lean.estimate) ** 2 / spread
            # The jackknife sees leverage, but with few clusters it can be small by luck.
            classical = larger.noise / smaller.noise / (1 - _lost(lean, full))
            balance -= price(max(after / before * rows_left, classical) / HARMLESS)
    return balance >= 0
