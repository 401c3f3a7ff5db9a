"""Search all rows for what confounds the treatment: columns, terms made of them, smooth shapes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dsl_plus.dense.mixed_model import NEGLIGIBLE_PROBABILITY, DenseFit
from dmlsweep.estimators.dsl_plus.theta.choice import HARMLESS
from dmlsweep.estimators.dsl_plus.theta.equations import Equations, Term, extend_span, matrix
from dmlsweep.estimators.dsl_plus.theta.linear_columns import LinearColumns
from dmlsweep.estimators.dsl_plus.theta.screen import Screen
from dmlsweep.estimators.dsl_plus.theta.smooth import smooth
from dmlsweep.estimators.dsl_plus.theta.stepwise import RebuiltError, StepwiseSearch
from dmlsweep.estimators.dsl_plus.theta.terms_fit import TermsFit

# A treatment that is an exact function of this few controls is refused. A term is part of that
# function if its loss would multiply the rounding error's square by this much.
_FEW_CULPRITS, _CULPABLE = 3, 1e3
# With this many rows at each of its values, only the true rule sorts a treatment without a miss.
_ROWS_BEYOND_LUCK = 100


class LinearPart(NamedTuple):
    """The fixed effects and the linear columns, under the sparse model or under the dense one."""

    span: Span
    # The probability of that model.
    probability: float = 1.0
    # How many columns it holds that were not chosen one by one.
    unselected: int = 0


class Confounders(NamedTuple):
    # One or two, the likelier first. The terms were searched for beside that one.
    linear_parts: list[LinearPart]
    # (k, n): the terms that the outcome needs, and all that either equation revealed.
    of_the_outcome: np.ndarray
    of_either: np.ndarray


def find_confounders(data: Data, learner_controls: LearnerControls) -> Confounders:
    columns = LinearColumns(data, learner_controls)
    selected: set[int] = set()
    dense_fits = []
    needed, revealed = [], []
    for equations in _pairs(data, columns.fixed_effects):
        search, terms, dense = _searched(data, equations, columns)
        if dense is not None:
            dense_fits.append(dense)
        plain = [term for term in terms if term.linear]
        anchors = [term.columns[0] for term in search.anchors + plain]
        selected.update(anchors)
        base = extend_span(search.base, matrix(plain, data.n))
        fit = TermsFit(search.equations, base, [term for term in terms if not term.linear])
        own = matrix(_of_the_outcome(data, search, fit), data.n)
        theta = search.equations.fitted(extend_span(base, own))[0]
        shapes = smooth(search.screen, fit, theta, anchors)
        needed += [own, shapes.of_the_outcome]
        revealed += [own, matrix(fit.terms, data.n), shapes.of_either]
    parts = _linear_parts(columns, sorted(selected), dense_fits)
    return Confounders(parts, _distinct(needed), _distinct(revealed))


def _linear_parts(
    columns: LinearColumns, selected: list[int], dense_fits: list[DenseFit]
) -> list[LinearPart]:
    """The dense model is least squares on all columns where they fit, and else the mixed model."""
    fixed_effects = columns.fixed_effects
    probability = max((fit.probability for fit in dense_fits), default=float(columns.all_are_free))
    regressors = np.vstack(
        [columns.controls.columns[selected], *(fit.components for fit in dense_fits)]
    )
    parts = []
    if probability < 1 - NEGLIGIBLE_PROBABILITY:
        parts.append(LinearPart(extend_span(fixed_effects, regressors), 1 - probability))
    if probability > NEGLIGIBLE_PROBABILITY and columns.all_fit:
        span = columns.span_of_all
        parts.append(LinearPart(span, probability, span.rank - fixed_effects.rank))
    elif probability > NEGLIGIBLE_PROBABILITY:
        whitened = replace(fixed_effects, whitening=dense_fits[0].whitening)
        regressors = np.vstack([regressors, *(fit.predicted_treatment for fit in dense_fits)])
        parts.append(LinearPart(extend_span(whitened, regressors), probability))
    return sorted(parts, key=lambda part: -part.probability)


def _distinct(blocks: list[np.ndarray]) -> np.ndarray:
    lines = {line.tobytes(): line for block in blocks for line in block}
    return np.reshape(list(lines.values()), (-1, blocks[0].shape[1]))


def _pairs(data: Data, fixed: Span) -> Iterator[Equations]:
    """Each effect that must be unconfounded."""
    if data.instruments is not None:
        for z in data.instruments.T:
            for response in (data.y, data.d):
                yield Equations(response, z, data.clustering)
    elif data.arms is None:
        yield Equations(data.y, data.d, data.clustering)
    else:
        # The other arms leave the outcome by rough slopes. As regressors they would enter the
        # fits whose curves are searched, and those curves would rebuild the arms.
        arms = contrasts.treatments(data)
        slopes = np.linalg.lstsq(fixed.residual(arms).T, fixed.residual(data.y))[0]
        for arm, slope in zip(arms, slopes, strict=True):
            yield Equations(data.y - slopes @ arms + slope * arm, arm, data.clustering)


def _searched(
    data: Data, equations: Equations, columns: LinearColumns
) -> tuple[StepwiseSearch, list[Term], DenseFit | None]:
    """Search under the likelier of the sparse and the dense model."""
    selected = columns.selected(equations)
    dense = columns.dense_fit(equations, selected, matrix([], data.n))
    search = _new_search(equations, columns, selected, dense)
    terms = _terms(data, search)
    nonlinear = matrix([term for term in terms if not term.linear], data.n)
    if len(nonlinear) and not (dense and dense.is_likely):
        # With the nonlinear terms out of the errors, weak columns are easier to see.
        again = columns.dense_fit(equations, selected, nonlinear)
        if again and (not dense or again.probability > dense.probability):
            dense = again
            if dense.is_likely:
                search = _new_search(equations, columns, selected, dense)
                terms = _terms(data, search)
    return search, terms, dense


def _new_search(
    equations: Equations, columns: LinearColumns, selected: list[int], dense: DenseFit | None
) -> StepwiseSearch:
    is_dense = columns.all_are_free or (dense is not None and dense.is_likely)
    has_all = is_dense and columns.all_fit
    if dense is not None and is_dense and not has_all:
        # A dense part would pass for any number of terms.
        equations = equations._replace(d=dense.net_treatment, y=dense.net_outcome)
        selected = []
    if has_all:
        base = columns.span_of_all
    elif dense is None:
        base = columns.span_of(selected)
    else:
        selected = sorted({*selected, *dense.columns})
        base = extend_span(columns.span_of(selected), dense.components)
    anchors = [Term(columns.controls.columns[j], (j,), linear=True) for j in selected]
    screen = Screen(columns.controls)
    return StepwiseSearch(
        equations, screen, columns.fixed_effects, base, anchors, with_columns=not has_all
    )


def _of_the_outcome(data: Data, search: StepwiseSearch, fit: TermsFit) -> list[Term]:
    """Sought afresh if need be, as terms chosen for the treatment make poor stand-ins for them."""
    kept = TermsFit(fit.equations, fit.base, fit.of_the_outcome())
    if kept.treatment_left() < HARMLESS * fit.treatment_left():
        return kept.terms
    fresh = _terms(data, replace(search, base=fit.base, with_columns=False, outcome_only=True))
    return min(TermsFit(fit.equations, fit.base, fresh), kept, key=TermsFit.outcome_loss).terms


def _terms(data: Data, search: StepwiseSearch) -> list[Term]:
    """Refuse a treatment that is a plain function of a few controls, or else stop short of it.

    Many terms rebuild a panel's treatment from its units and periods, which are meant to add up.
    """
    try:
        return search.terms()
    except RebuiltError as rebuilt:
        terms = rebuilt.terms
    shares = TermsFit(search.equations, search.base, terms).shares()[0]
    culprits = [term for term, share in zip(terms, shares, strict=True) if share > _CULPABLE]
    involved = sorted({j for term in culprits for j in term.columns})
    plain = all(term.columns for term in culprits) and 0 < len(involved) <= _FEW_CULPRITS
    if plain and search.fixed.rank == 1 and data.arms is None and not _by_luck(search, culprits):
        places = np.abs(correlations(data.x, search.screen.controls.columns[involved].T)).argmax(
            axis=0
        )
        names = ", ".join(repr(data.control_name(j)) for j in sorted(places))
        role = "treatment" if data.instruments is None else "instrument"
        raise InfeasibleError(
            f"the controls reproduce the {role}, which leaves nothing to estimate: it follows "
            f"from {names}. Leave out such controls or, if they are a panel's groups and "
            "periods, absorb them (--absorb)"
        )
    while terms and TermsFit(search.equations, search.base, terms).rebuilds_treatment():
        terms = terms[:-1]
    return terms


def _by_luck(search: StepwiseSearch, culprits: list[Term]) -> bool:
    """In few rows, several terms or freely placed knots can sort a treatment with two values."""
    d, columns = search.equations.d, search.screen.controls.columns
    if not is_two_valued(d) or np.unique(d, return_counts=True)[1].min() >= _ROWS_BEYOND_LUCK:
        return False
    knots = sum(not is_two_valued(columns[cut.column]) for term in culprits for cut in term.cuts)
    return max(knots, sum(not term.linear for term in culprits)) > 1
