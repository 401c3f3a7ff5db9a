"""Search all rows for terms that explain the treatment, or the outcome given the treatment.

A learner that is tuned to predict shrinks its fit, and what it leaves of a confounder in both
residuals is bias. Least squares on a term leaves nothing of it, so a term that either equation
reveals is removed from both. This is double selection, carried over to nonlinear terms.
"""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.estimators.regression import treatment_residual
from dmlsweep.estimators.search.candidates import Term, candidates
from dmlsweep.estimators.views import View
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.rigorous import Selector

_MOST_ROUNDS = 6
_MOST_TERMS = 120
# A term that is this nearly spanned by the others adds only rounding error.
_SPANNED = 1e-4
# The least χ² for entry by both equations, for entry by the treatment alone, and for staying.
_JOINT_FLOOR, _TREATMENT_FLOOR, _TO_STAY = 9, 5, 4
_MOST_DENSE_COLUMNS, _FEWEST_SPARE_ROWS = 2000, 15
_FEWEST_IN_A_TAIL = 3
_ROWS_AT_ONCE = 8192


def _matrix(terms: Sequence[Term], n: int) -> np.ndarray:
    return np.array([term.values for term in terms], np.float32).reshape(-1, n)


def _residuals(data: Data, span: Span) -> np.ndarray:
    """Of the treatment, and of the outcome given the treatment."""
    v, u = treatment_residual(data.d, span), span.residual(data.y)
    return np.array([v, u - (u @ v) / (v @ v) * v])


def _lasso_columns(data: Data, controls: Controls) -> list[int]:
    selector = Selector(controls.columns, {}, np.random.default_rng(0))
    supports = selector.select(data.d).support, selector.select(data.y, data.d).support
    chosen = np.union1d(*supports).tolist()
    return chosen if len(chosen) < data.n / 2 else []


def _is_dense(data: Data, few: Span, every: Span) -> bool:
    """Whether the columns beyond a few, too weak to find one by one, together matter to both.

    They must also cost little precision, or move the estimate by more than they cost.
    """
    freedom = data.n - 2 - np.array([few.rank - 1, every.rank - 1])
    residuals = np.array([_residuals(data, few), _residuals(data, every)])
    before, after = squares = np.square(residuals).sum(axis=2)
    added, left = freedom[0] - freedom[1], freedom[1]
    if added < 1 or np.any(before <= after) or not after.all():
        return False
    # The log of an F statistic is close to normal.
    z = np.log((before - after) / added / (after / left)) / np.sqrt(2 / added + 2 / left)
    shift = np.diff(residuals[:, 0] @ (data.y - data.y.mean()) / squares[:, 0])[0]
    lean, full = squares[:, 1] / freedom / squares[:, 0]
    worthwhile = full < 1.5 * lean or shift**2 > full - lean
    return bool(z.min() > 1.5 and z.sum() / np.sqrt(2) > 3 and worthwhile)


def _thresholds(rivals: np.ndarray, n: int, found: int) -> tuple[np.ndarray, np.ndarray]:
    """The χ² that a term needs in both equations together, or in the treatment's alone.

    Each lets a few terms of noise through: more when rows are many, and more when real terms
    are, as in false-discovery control. The treatment's is the laxer, since a choice that never
    saw the outcome costs precision but leaves the standard error valid.
    """
    by_rows, by_terms = min(n, 2000) / 7500, np.clip(found - 2, 0, 12) / 100
    joint = 2 * np.log(rivals / (by_rows + by_terms))
    # One degree of freedom has about a sixth of the tail that two have.
    alone = 2 * np.log(rivals / 6 / (2 * by_rows + 6 * by_terms))
    return np.maximum(joint, _JOINT_FLOOR), np.maximum(alone, _TREATMENT_FLOOR)


def _inflation(lines: np.ndarray, errors: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """How much heteroskedasticity and clustering widen each line's χ².

    The first counts by its square root: in full, it would hide every heavy-tailed term.
    """
    squares = np.square(lines)
    spread = np.maximum(squares @ np.square(errors, dtype=np.float32), 1e-30)
    factor = np.sqrt(
        np.maximum(spread / np.maximum(squares.sum(axis=1), _SPANNED) / errors.var(), 1)
    )
    if clusters is None:
        return factor
    by_cluster = np.array([np.square(np.bincount(clusters, line * errors)).sum() for line in lines])
    return factor * np.maximum(by_cluster / spread, 1)


def _forward(
    data: Data, pool: list[Term], span: Span, residuals: np.ndarray, found: int, room: int
) -> list[Term]:
    """Add the best term while it passes a threshold, by elimination on one Gram matrix."""
    lines, axes = (
        span.centred(_matrix(pool, data.n)).astype(np.float32),
        span.basis.astype(np.float32),
    )
    lines /= np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-3)
    lines -= (lines @ axes) @ axes.T
    inflation = [_inflation(lines, errors, data.clusters) for errors in residuals]
    gram = np.zeros((len(pool) + 2, len(pool) + 2))
    for start in range(0, data.n, _ROWS_AT_ONCE):
        part = np.vstack([block[:, start : start + _ROWS_AT_ONCE] for block in (lines, residuals)])
        gram += part @ part.T
    units = data.n if data.clusters is None else data.clusters.max() + 1
    joint, alone = _thresholds(np.array([term.rivals for term in pool]), units, found)
    chosen: list[Term] = []
    while len(chosen) < room and min(np.diag(gram)[-2:]) > 1e-9:
        lengths, (vv, uv), (with_v, with_u) = np.diag(gram)[:-2], gram[-2, -2:], gram[-2:, :-2]
        beyond_v = np.maximum(lengths - with_v**2 / vv, 1e-12) * max(
            gram[-1, -1] - uv**2 / vv, 1e-12
        )
        shares = (
            with_v**2 / (np.maximum(lengths, 1e-12) * vv),
            (with_u - uv / vv * with_v) ** 2 / beyond_v,
        )
        freedom = data.n - span.rank - len(chosen) - 1
        of_d, of_y = -freedom * np.log1p(-np.minimum(shares, 1 - 1e-9)) / inflation
        margin = np.where(lengths > _SPANNED, np.maximum(of_d + of_y - joint, of_d - alone), -1)
        best = margin.argmax()
        if margin[best] <= 0:
            break
        chosen.append(pool[best]._replace(values=pool[best].values.copy()))
        gram -= np.outer(gram[best], gram[best] / gram[best, best])
    return chosen


def _products(data: Data, terms: Sequence[Term], fixed: Span) -> np.ndarray:
    """The Gram matrix of the terms, D and Y, each of length one once `fixed` is taken out."""
    lines = fixed.residual(np.vstack([_matrix(terms, data.n), data.d, data.y]))
    lines /= np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-300)
    return lines @ lines.T


def _z_scores(gram: np.ndarray, kept: list[int], freedom: int) -> np.ndarray:
    """Of each kept term beside the others: for the treatment, and for the outcome given it."""
    inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + 1e-10 * np.eye(len(kept)))
    slopes = gram[-2:, kept] @ inverse
    (vv, uv), (_, uu) = gram[-2:, -2:] - slopes @ gram[kept, -2:]
    slopes[1] -= uv / vv * slopes[0]
    variances = np.maximum([vv, uu - uv**2 / vv], 1e-12) / (freedom - len(kept))
    return slopes / np.sqrt(np.outer(variances, np.diag(inverse)))


def _backward(data: Data, fixed: Span, terms: list[Term]) -> list[Term]:
    """Drop the terms that later ones have made idle. `fixed` spans the terms that always stay."""
    gram, kept = _products(data, terms, fixed), list(range(len(terms)))
    while kept:
        evidence = np.square(_z_scores(gram, kept, data.n - fixed.rank + 1)).sum(axis=0)
        if evidence.min() > _TO_STAY:
            break
        del kept[evidence.argmin()]
    return [terms[index] for index in kept]


def _has_tail(data: Data, model: list[Term], p: int) -> bool:
    """Whether columns too weak to find would bias the estimate by more than they cost to include.

    Where effects tail off, those just too weak confound about as much as those just strong enough.
    """
    if len(model) < _FEWEST_IN_A_TAIL:
        return False
    z = _z_scores(_products(data, model, Span.constant(data.n)), list(range(len(model))), data.n)
    evidence, threshold = np.square(z).sum(axis=0), _thresholds(np.array(p), data.n, 0)[0]
    linear = np.array([len(term.columns) == 1 and not term.curved for term in model])
    weak = linear & (evidence > _TO_STAY) & (evidence < 3 * threshold)
    bias = z[0, weak] @ z[1, weak] / data.n
    return bool(weak.sum() >= _FEWEST_IN_A_TAIL and bias**2 > p / (data.n - p) / data.n)


def _search(
    data: Data, controls: Controls, fixed: Span, anchors: list[Term]
) -> tuple[Span, list[Term]]:
    """Add terms to `fixed`, which spans the `anchors` and perhaps many other columns."""
    most, basis, terms = min(_MOST_TERMS, (data.n - fixed.rank + 1) // 5), fixed, list[Term]()
    for _ in range(_MOST_ROUNDS):
        (v, u), model = _residuals(data, basis), anchors + terms
        if u.std() <= 1e-6 * data.y.std():
            break
        residuals = np.array([v / v.std(), u / u.std()])
        fits = np.array([data.d - v, data.y - (data.y - data.y.mean()) @ v / (v @ v) * data.d - u])
        own = basis.basis[:, fixed.basis.shape[1] * (fixed.basis.shape[1] > len(anchors)) :]
        pool = candidates(controls, model, residuals, own, fits if basis.basis.size else fits[:0])
        added = _forward(data, pool, basis, residuals, len(model), most - len(terms))
        if not added:
            break
        terms = _backward(data, fixed, terms + added)
        basis = fixed.extended(_matrix(terms, data.n).T)
    return basis, anchors + terms


def confounding_terms(data: Data, controls: Controls, view: View) -> Span:
    """The terms found, with any fixed effects."""
    # The lasso and the tests for many weak columns count rows, not clusters. Left to themselves
    # among many columns that describe whole clusters, they would fit each cluster exactly.
    linear = [] if view.identify_clusters else _lasso_columns(data, controls)
    rows = data.n - view.fixed.rank + 1
    room = min(_MOST_DENSE_COLUMNS, 0.9 * rows, rows - _FEWEST_SPARE_ROWS)
    room_for_all = not view.identify_clusters and len(linear) < controls.p <= room
    anchors = [Term(controls.columns[j], (j,)) for j in linear]

    few = view.fixed.extended(controls.columns[linear].T)
    every = view.fixed.extended(controls.columns.T) if room_for_all else few
    if not (room_for_all and _is_dense(data, few, every)):
        basis, model = _search(data, controls, few, anchors)
        if not (room_for_all and _has_tail(data, model, controls.p)):
            return basis
    return _search(data, controls, every, anchors)[0]
