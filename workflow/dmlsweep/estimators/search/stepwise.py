"""Add the terms that either equation reveals, and drop those that turn out idle.

A learner that is tuned to predict shrinks its fit, and what it leaves of a confounder in both
residuals is bias. Least squares on a term leaves nothing of it. This is double selection, carried
over to nonlinear terms.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from dmlsweep.core.span import Span
from dmlsweep.estimators.search.candidates import Round
from dmlsweep.estimators.search.cuts import Cutter
from dmlsweep.estimators.search.equations import Equations, Term, matrix, price
from dmlsweep.learners.controls import Controls

_MOST_ROUNDS, _MOST_TERMS, _ROWS_PER_TERM = 6, 120, 5
# Candidates are judged about this many values at a time, which bounds the memory.
_VALUES_AT_ONCE = 30_000_000
# A term of which the others leave a smaller share adds only rounding error.
_SPANNED = 1e-4
# Terms that leave a smaller share of a variance fit exactly, to single precision.
EXACT = 1e-9
# The least χ² for entry by both equations, for entry by the treatment alone, and for staying.
_JOINT_FLOOR, _TREATMENT_FLOOR, _TO_STAY = 9, 5, 4
# The least χ² by which a term counts as the outcome's own, which chance gives once in a hundred.
_OUTCOME_FLOOR = 6.6


class RebuiltError(Exception):
    """These terms leave nothing of the treatment. The last one completed it."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms


def search(
    equations: Equations,
    controls: Controls,
    fixed: Span,
    base: Span,
    anchors: list[Term],
    all_linear: bool,
) -> list[Term]:
    """Terms to add to `base`, which spans `fixed`, the `anchors` and perhaps all other columns."""
    most = min(_MOST_TERMS, (equations.n - base.rank + 1) // _ROWS_PER_TERM)
    cutter, span, terms = Cutter(controls.columns), base, list[Term]()
    whole = np.square(base.centred(np.array([equations.d, equations.y]))).sum(axis=1)
    for number in range(_MOST_ROUNDS):
        theta, residuals = equations.fitted(span)
        if residuals[1] @ residuals[1] <= EXACT**1.5 * whole[1]:
            break
        # Without the fixed effects, which add up: a curve of their sum would rebuild a policy.
        targets = np.array([equations.d, equations.y - theta * equations.d])
        fits = span.unscaled(fixed.residual(targets) - residuals)
        residuals /= residuals.std(axis=1, keepdims=True)
        offers = Round(controls, cutter, anchors + terms, residuals, span.root)
        pool = chain(
            () if all_linear else offers.plain,
            offers.bends(),
            offers.links(fits) if span.rank > fixed.rank else (),
            offers.products(),
            offers.triples() if number < 2 else (),
            offers.steps(),
        )
        found = len(anchors) + len(terms)
        added = _forward(equations, pool, span, residuals, found, most - len(terms))
        if not added:
            break
        grown = Fit(equations, base, terms + added)
        if grown.treatment_left() * np.square(base.residual(equations.d)).sum() <= EXACT * whole[0]:
            raise RebuiltError(terms + added)
        terms = grown.without_idle()
        if any(term.cuts for term in terms):
            terms = Fit(equations, base, terms).with_knots_moved(cutter)
        span = base.extended(matrix(terms, equations.n).T)
        if np.square(span.residual(equations.d)).sum() <= EXACT * whole[0]:
            raise RebuiltError(terms)
    return terms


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


class _Contest:
    """Some candidates, and their products with the residuals as winners are taken out."""

    def __init__(
        self, equations: Equations, pool: list[Term], span: Span, residuals: np.ndarray, found: int
    ) -> None:
        lines = span.centred(matrix(pool, span.n)).astype(np.float32)
        lines /= np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-3)
        axes = span.basis.astype(np.float32)
        lines -= (lines @ axes) @ axes.T
        self.lines, self.residuals, self.freedom = lines, residuals.copy(), span.n - span.rank - 1
        self.inflation = [equations.inflation(lines, errors) for errors in residuals]
        self.lengths = np.einsum("ji,ji->j", lines, lines).astype(float)
        self.taken = np.empty((0, span.n))
        rivals = np.array([term.rivals for term in pool])
        self.joint, self.alone = _thresholds(rivals, equations.units, found)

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
        margins = np.maximum(of_d + of_y - self.joint, of_d - self.alone)
        return np.where(self.lengths > _SPANNED, margins, -np.inf)

    def take(self, winner: int) -> None:
        axis = self.lines[winner] - (self.taken @ self.lines[winner]) @ self.taken
        axis /= np.linalg.norm(axis)
        self.taken = np.vstack([self.taken, axis])
        self.lengths -= np.square(self.lines @ axis.astype(np.float32))
        self.residuals -= np.outer(self.residuals @ axis, axis)


def _forward(
    equations: Equations,
    offers: Iterable[Term],
    span: Span,
    residuals: np.ndarray,
    found: int,
    room: int,
) -> list[Term]:
    """Add the best term while it passes a threshold."""
    size, offers = max(_VALUES_AT_ONCE // span.n, 16), iter(offers)
    pool = _owned(islice(offers, size))
    if not pool:
        return []
    while further := _owned(islice(offers, size // 2)):
        margins = _Contest(equations, pool, span, residuals, found).margins()
        pool = [pool[k] for k in np.argsort(-margins, kind="stable")[: size // 2]] + further
    contest, chosen = _Contest(equations, pool, span, residuals, found), list[Term]()
    while len(chosen) < room and (margins := contest.margins()).max() > 0:
        # Of candidates that span the same, rounding must not decide which wins.
        winner = int(np.argmax(margins >= (1 - _SPANNED) * margins.max()))
        chosen.append(pool[winner])
        contest.take(winner)
    return chosen


def _owned(terms: Iterator[Term]) -> list[Term]:
    """A line of a larger block would keep all of it in memory."""
    return [term._replace(values=term.values.copy()) for term in terms]


class Fit:
    """Least squares of both equations on some terms beside `base`."""

    def __init__(self, equations: Equations, base: Span, terms: Sequence[Term]) -> None:
        self.equations, self.base, self.terms = equations, base, list(terms)
        self.lines = base.residual(np.vstack([matrix(terms, base.n), equations.d, equations.y]))
        self.norms = np.maximum(np.linalg.norm(self.lines, axis=1), 1e-300)
        self.lines /= self.norms[:, None]
        self.gram = self.lines @ self.lines.T

    def _solved(self, kept: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The slopes, their scales, both sums of squares, and both residuals' coefficients."""
        inverse = np.linalg.inv(self.gram[np.ix_(kept, kept)] + 1e-12 * np.eye(len(kept)))
        slopes = self.gram[-2:, kept] @ inverse
        (vv, uv), (_, uu) = self.gram[-2:, -2:] - slopes @ self.gram[kept, -2:]
        vv = max(vv, 1e-15)
        given = np.array([[1, 0], [-uv / vv, 1]])
        squares = np.maximum([vv, uu - uv**2 / vv], 1e-15)
        return given @ slopes, np.diag(inverse), squares, given

    def shares(self, kept: list[int] | None = None) -> np.ndarray:
        """By what share each term's loss would raise either equation's sum of squares.

        The outcome's holds θ fixed.
        """
        slopes, scales, squares, _ = self._solved(self._all if kept is None else kept)
        return slopes**2 / np.outer(squares, scales)

    @property
    def _all(self) -> list[int]:
        return list(range(len(self.terms)))

    def treatment_left(self) -> float:
        return self._solved(self._all)[2][0]

    def _freedom(self, kept: list[int]) -> int:
        return self.base.n - self.base.rank - len(kept)

    def without_idle(self) -> list[Term]:
        kept = self._all
        while kept:
            of_d, of_y = self.shares(kept)
            evidence = self._freedom(kept) * (of_d + of_y / (1 + of_d))
            if evidence.min() > _TO_STAY:
                break
            del kept[_first_lowest(evidence)]
        return [self.terms[k] for k in kept]

    def of_the_outcome(self) -> list[Term]:
        """Those whose evidence in the outcome pays for what they take from the treatment."""
        kept = self._all
        if not kept:
            return []
        inflation = self.equations.inflation(self.lines[:-2], self._residuals()[1])
        while kept:
            of_d, of_y = self.shares(kept)
            evidence = self._freedom(kept) * of_y / (1 + of_d) / inflation[kept]
            margins = evidence - np.maximum(price(1 + of_d), _OUTCOME_FLOOR)
            if margins.min() > 0:
                break
            del kept[_first_lowest(margins)]
        return [self.terms[k] for k in kept]

    def _residuals(self) -> np.ndarray:
        slopes, _, _, given = self._solved(self._all)
        return given @ self.lines[-2:] - slopes @ self.lines[:-2]

    def with_knots_moved(self, cutter: Cutter) -> list[Term]:
        slopes, _, squares, _ = self._solved(self._all)
        scale = np.sqrt(squares)[:, None]
        residuals, slopes = self._residuals() / scale, slopes / scale / self.norms[:-2]
        return [
            cutter.moved(term, own, residuals, self.base.root)
            for term, own in zip(self.terms, slopes.T, strict=True)
        ]


def _first_lowest(values: np.ndarray) -> int:
    return int(values.argmin())
