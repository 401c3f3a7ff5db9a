"""Search all rows for what confounds the treatment: columns, terms made of them, and a surface."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.search.candidates import scaled, screened
from dmlsweep.estimators.search.choice import chosen
from dmlsweep.estimators.search.equations import Equations, Term, matrix
from dmlsweep.estimators.search.linear import Columns, rest_matters
from dmlsweep.estimators.search.stepwise import EXACT, Fit, RebuiltError, search
from dmlsweep.estimators.search.surface import Surface, surface
from dmlsweep.estimators.views import View
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import strongest

# A surface over more columns, or on fewer rows, could not be learned.
_MOST_INPUTS, _FEWEST_ROWS_FOR_SURFACE = 10, 60
# About the χ² of a term that the search takes from pure noise.
_CHANCE_PER_TERM = 10


class Found(NamedTuple):
    # The fixed effects and the linear columns, which always stay.
    base: Span
    # How many columns it holds that were not chosen one by one.
    unselected: int
    # Lines of values: those that the outcome needs, and all that either equation revealed.
    of_the_outcome: np.ndarray
    of_either: np.ndarray


def confounding_terms(data: Data, controls: Controls, view: View) -> Span:
    """The terms that are worth their cost, with any fixed effects."""
    found = find(data, controls, view)
    return chosen(data, found.base, [found.of_the_outcome, found.of_either]).span


def find(data: Data, controls: Controls, view: View) -> Found:
    columns, linear, dense = Columns(data, controls, view), set[int](), False
    needed, revealed = [], []
    for equations, others in _pairs(data):
        anchors = columns.selected(equations)
        base, terms, all_linear = _terms(data, equations, columns, anchors, others)
        dense |= all_linear
        linear.update(anchors, (term.columns[0] for term in terms if term.linear))
        plain = [term for term in terms if term.linear]
        shaped = [term for term in terms if not term.linear]
        base = _with(base, matrix(plain, data.n))
        fit = Fit(equations, base, shaped)
        own, lines = matrix(fit.of_the_outcome(), data.n), matrix(shaped, data.n)
        smooth, count = _surface(equations, controls, fit, own, anchors)
        needed += [own, smooth[:count]]
        revealed += [lines, smooth]
    base = columns.every if dense else _with(view.fixed, controls.columns[sorted(linear)])
    unselected = (base.rank - view.fixed.rank) * dense
    return Found(base, unselected, np.vstack(needed), np.vstack(revealed))


def _with(span: Span, lines: np.ndarray) -> Span:
    return span.extended(lines.T) if len(lines) else span


def _pairs(data: Data) -> Iterator[tuple[Equations, np.ndarray]]:
    """Each effect that must be unconfounded, and the other arms that it is estimated beside."""
    if data.instruments is not None:
        for z in data.instruments.T:
            for response in (data.y, data.d):
                yield Equations(response, z, data.clusters), np.empty((0, data.n))
        return
    arms = contrasts.treatments(data)
    for place, arm in enumerate(arms):
        yield Equations(data.y, arm, data.clusters), np.delete(arms, place, axis=0)


def _terms(
    data: Data, equations: Equations, columns: Columns, selected: list[int], others: np.ndarray
) -> tuple[Span, list[Term], bool]:
    """The linear part, the terms beyond it, and whether that part holds all columns."""
    controls = columns.controls
    anchors = [Term(controls.columns[j], (j,), linear=True) for j in selected]

    def beyond(base: Span, all_linear: bool) -> list[Term]:
        try:
            return search(equations, controls, columns.fixed, base, anchors, all_linear)
        except RebuiltError as rebuilt:
            return _short_of_rebuilding(data, equations, columns, base, rebuilt.terms)

    def rest_is_needed(few: Span, lines: np.ndarray) -> bool:
        if not columns.all_fit or len(lines) + columns.every.rank + 2 >= data.n:
            return False
        try:
            return rest_matters(equations, few, _with(columns.every, lines))
        except InfeasibleError:
            return False

    if not columns.all_are_free:
        few = _with(columns.fixed, np.vstack([others, matrix(anchors, data.n)]))
        if not rest_is_needed(few, others):
            terms = beyond(few, False)
            # With the shapes out of the errors, weak columns are easier to see.
            lines = matrix([term for term in terms if not term.linear], data.n)
            if not (len(lines) and rest_is_needed(_with(few, lines), np.vstack([others, lines]))):
                return few, terms, False
    every = _with(columns.every, others)
    return every, beyond(every, True), True


def _short_of_rebuilding(
    data: Data, equations: Equations, columns: Columns, base: Span, terms: list[Term]
) -> list[Term]:
    """Refuse a treatment that is a plain function of a few controls, or else stop short of it.

    Many terms rebuild a panel's treatment from its units and periods, which are meant to add up.
    """
    fit = Fit(equations, base, terms)
    culprits = [term for term, share in zip(terms, fit.shares()[0], strict=True) if share > 1e3]
    involved = sorted({j for term in culprits for j in term.columns})
    plain = all(term.columns for term in culprits) and 0 < len(involved) <= 3
    if plain and columns.fixed.rank == 1 and data.arms is None:
        places = np.abs(correlations(data.x, columns.controls.columns[involved].T)).argmax(axis=0)
        names = ", ".join(repr(data.control_name(j)) for j in sorted(places))
        role = "treatment" if data.instruments is None else "instrument"
        raise InfeasibleError(
            f"the controls reproduce the {role}, which leaves nothing to estimate: it follows "
            f"from {names}. Leave out such controls or, if they are a panel's groups and "
            "periods, absorb them (--absorb)"
        )
    while Fit(equations, base, terms).treatment_left() < 1e-6:
        terms = terms[:-1]
    return terms


def _surface(
    equations: Equations, controls: Controls, fit: Fit, own: np.ndarray, anchors: list[int]
) -> Surface:
    """Over the columns of the terms found, if those hint at more than they could express."""
    n, linear, nothing = equations.n, fit.base, Surface(np.empty((0, equations.n)), 0)
    if not fit.terms or linear.n - linear.rank < _FEWEST_ROWS_FOR_SURFACE:
        return nothing
    found = _with(linear, matrix(fit.terms, n))
    residuals = equations.fitted(linear)[1]
    before, after = np.square([residuals, equations.fitted(found)[1]]).sum(axis=2)
    if after[1] <= EXACT * before[1]:
        return nothing
    # A confounder with a χ² of √n in both equations together biases by half a standard error.
    if n * np.log(before / after).sum() - _CHANCE_PER_TERM * len(fit.terms) < np.sqrt(n):
        return nothing
    evidence = np.zeros(controls.p)
    for term, share in zip(fit.terms, fit.shares().sum(axis=0), strict=True):
        evidence[list(term.columns)] += share
    leads = strongest(evidence, np.count_nonzero(evidence) or 1)
    others = screened(controls, scaled(residuals) * linear.root, anchors)
    inputs = list(dict.fromkeys([*leads[evidence[leads] > 0], *others]))[:_MOST_INPUTS]
    theta = equations.fitted(_with(linear, own))[0]
    targets = np.array([equations.d, equations.y - theta * equations.d])
    return surface(controls.columns[inputs], evidence[inputs] > 0, targets, linear, found)
