"""Add the terms that either equation reveals, and drop those that turn out idle.

A learner that is tuned to predict shrinks its fit, and what it leaves of a confounder in both
residuals is bias. Least squares on a term leaves nothing of it. This is double selection, carried
over to nonlinear terms.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta.candidates import Round
from dmlsweep.estimators.dsl_plus.theta.cuts import Cutter
from dmlsweep.estimators.dsl_plus.theta.equations import (
    Equations,
    Term,
    extend_span,
    matrix,
    most_lines,
    required_chi_square,
)
from dmlsweep.estimators.dsl_plus.theta.screen import Screen
from dmlsweep.estimators.dsl_plus.theta.terms_fit import EXACT, TermsFit

_MOST_ROUNDS, _MOST_TERMS, _ROWS_PER_TERM = 8, 120, 5
# A term of which the others leave a smaller share adds only rounding error.
_SPANNED = 1e-4
# The least χ² for entry by the treatment alone, and by any test that sees the outcome.
_TREATMENT_FLOOR, _FLOOR = 5, 9
# How many terms of noise a round lets through: up to so many from this many rows on, and so many
# more as the model grows from few terms by many. The treatment's own test multiplies the two.
_FALSE_BY_ROWS, _MANY_ROWS = 0.27, 2000
_FALSE_BY_TERMS, _FEW_TERMS, _MANY_TERMS = 0.12, 2, 12
_LAXER = (2, 6)
# A χ² with one degree of freedom has about the tail that one with two has this much further out.
_ONE_FREEDOM_LESS = 3.6
# Products of three columns are sought while the residuals still change much.
_ROUNDS_WITH_TRIPLES = 2


class RebuiltError(Exception):
    """These terms leave nothing of the treatment."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms


@dataclass(frozen=True, eq=False)
class StepwiseSearch:
    equations: Equations
    screen: Screen
    # A constant or the fixed effects, and those with the `anchors` and perhaps all other columns.
    fixed: Span
    base: Span
    anchors: list[Term]
    # Whether further columns may enter linearly.
    with_columns: bool
    # Whether only the outcome's equation counts.
    outcome_only: bool = False

    def terms(self) -> list[Term]:
        equations, base = self.equations, self.base
        most = min(_MOST_TERMS, most_lines(base.n), (base.n - base.rank + 1) // _ROWS_PER_TERM)
        cutter, span, terms = Cutter(self.screen.controls.columns), base, list[Term]()
        for number in range(_MOST_ROUNDS):
            theta, residuals = equations.fitted(span)
            if residuals[1].var() <= EXACT**1.5 * equations.y.var():
                break
            residuals /= residuals.std(axis=1, keepdims=True)
            model, counted = self.anchors + terms, slice(int(self.outcome_only), None)
            offers = Round(self.screen, cutter, model, residuals[counted], span.root_weights)
            pool = chain(
                offers.plain if self.with_columns else (),
                offers.bends(),
                offers.links(self._linear_fits(terms, theta)[counted]),
                offers.products(),
                offers.triples() if number < _ROUNDS_WITH_TRIPLES else (),
                offers.steps(),
            )
            axes = span.basis.astype(np.float32)
            contest = partial(_Contest, self, span, axes, residuals, len(model))
            if not (added := _forward(contest, pool, span.n, most - len(terms))):
                break
            grown = self._fit(terms + added)
            terms = grown.of_the_outcome() if self.outcome_only else grown.without_idle()
            if any(term.cuts for term in terms):
                terms = self._fit(self._fit(terms).with_knots_moved(cutter, counted)).terms
            span = extend_span(base, matrix(terms, span.n))
        return terms

    def _linear_fits(self, terms: list[Term], theta: float) -> np.ndarray:
        """Without the fixed effects, which add up: a curve of their sum would rebuild a policy."""
        d, y = self.equations.d, self.equations.y
        linear = extend_span(self.base, matrix([term for term in terms if term.linear], len(d)))
        targets = np.array([d, y - theta * d])
        return linear.unscaled(self.fixed.residual(targets) - linear.residual(targets))

    def _fit(self, terms: list[Term]) -> TermsFit:
        fit = TermsFit(self.equations, self.base, terms)
        if fit.rebuilds_treatment():
            raise RebuiltError(terms)
        return fit


def _thresholds(rivals: np.ndarray, n: int, found: int) -> tuple[np.ndarray, ...]:
    """The χ² that a term needs in both equations, in the treatment's, or in the outcome's.

    Each lets a few terms of noise through: more when rows are many, and more when real terms
    are, as in false-discovery control. The treatment's is the laxest, since a choice that never
    saw the outcome costs precision but leaves the standard error valid.
    """
    by_rows = _FALSE_BY_ROWS * min(n / _MANY_ROWS, 1)
    by_terms = _FALSE_BY_TERMS * np.clip((found - _FEW_TERMS) / _MANY_TERMS, 0, 1)
    joint = 2 * np.log(rivals / (by_rows + by_terms))
    lax = 2 * np.log(rivals / np.dot(_LAXER, [by_rows, by_terms]))
    return (
        np.maximum(joint, _FLOOR),
        np.maximum(lax - _ONE_FREEDOM_LESS, _TREATMENT_FLOOR),
        np.maximum(joint - _ONE_FREEDOM_LESS, _FLOOR),
    )


class _Contest:
    """Some candidates, and their products with the residuals as winners are taken out."""

    def __init__(
        self,
        search: StepwiseSearch,
        span: Span,
        axes: np.ndarray,
        residuals: np.ndarray,
        found: int,
        pool: list[Term],
    ) -> None:
        equations, self.outcome_only = search.equations, search.outcome_only
        lines = matrix(pool, span.n)
        if span.swept is None and span.weights is None:
            lines -= lines.mean(axis=1, keepdims=True, dtype=float).astype(np.float32)
        else:
            lines = span.centred(lines).astype(np.float32)
        lines /= np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-3)
        lines -= (lines @ axes) @ axes.T
        self.lines, self.residuals, self.freedom = lines, residuals.copy(), span.n - span.rank - 1
        self.inflation = [equations.inflation(lines, errors) for errors in residuals]
        self.lengths = np.einsum("ji,ji->j", lines, lines).astype(float)
        self.taken = np.empty((0, span.n))
        rivals = np.array([term.rivals for term in pool])
        self.bars = _thresholds(rivals, equations.clustering.count, found)

    def margins(self) -> np.ndarray:
        """By how much each candidate's χ² passes a threshold."""
        (vv, uv), (_, uu) = self.residuals @ self.residuals.T
        if min(vv, uu) <= EXACT * self.freedom:
            return np.zeros(len(self.lines))
        with_v, with_u = self.residuals.astype(np.float32) @ self.lines.T
        lengths = np.maximum(self.lengths, _SPANNED)
        beyond_v = np.maximum(lengths - with_v**2 / vv, _SPANNED * lengths) * (uu - uv**2 / vv)
        shares = with_v**2 / (lengths * vv), (with_u - uv / vv * with_v) ** 2 / (beyond_v + EXACT)
        freedom = self.freedom - len(self.taken)
        of_d, of_y = -freedom * np.log1p(-np.minimum(shares, 1 - EXACT)) / self.inflation
        joint, for_d, for_y = self.bars
        if self.outcome_only:
            margins = of_y - np.maximum(
                for_y, required_chi_square(1 / np.maximum(1 - shares[0], EXACT))
            )
        else:
            margins = np.maximum(of_d + of_y - joint, of_d - for_d)
        return np.where(self.lengths > _SPANNED, margins, -np.inf)

    def take(self, winner: int) -> None:
        axis = self.lines[winner] - (self.taken @ self.lines[winner]) @ self.taken
        axis /= np.linalg.norm(axis)
        self.taken = np.vstack([self.taken, axis])
        self.lengths -= np.square(self.lines @ axis.astype(np.float32))
        self.residuals -= np.outer(self.residuals @ axis, axis)


def _forward(
    contest_of: Callable[[list[Term]], _Contest], offers: Iterator[Term], n: int, room: int
) -> list[Term]:
    """Add the best term while it passes a threshold."""
    size = most_lines(n)
    pool, scores = _owned(islice(offers, size)), None
    while further := _owned(islice(offers, size)):
        scores = contest_of(pool).margins() if scores is None else scores
        pool, scores = pool + further, np.r_[scores, contest_of(further).margins()]
        best = np.argsort(-scores, kind="stable")[:size]
        pool, scores = [pool[k] for k in best], scores[best]
    if not pool:
        return []
    contest, chosen = contest_of(pool), list[Term]()
    while len(chosen) < room and (margins := contest.margins()).max() > 0:
        # Of candidates that span the same, rounding must not decide which wins.
        winner = int(np.argmax(margins >= (1 - _SPANNED) * margins.max()))
        chosen.append(pool[winner])
        contest.take(winner)
    return chosen


def _owned(terms: Iterator[Term]) -> list[Term]:
    """A line of a larger block would keep all of it in memory."""
    return [term._replace(values=term.values.copy()) for term in terms]
