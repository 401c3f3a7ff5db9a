"""Smooth functions of any shape: a sum of curves, and a surface over several columns.

Each is a Gaussian process, whose eigenfunctions enter least squares unshrunk and well past the
number that would predict best. Few parameters see the noise, so little of it is mistaken for
confounding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from dmlsweep.core.span import Span
from dmlsweep.estimators.search import hints, metric
from dmlsweep.estimators.search.candidates import scaled, screened
from dmlsweep.estimators.search.equations import Equations, Term, beside, chance, matrix, most_lines
from dmlsweep.estimators.search.process import Process, kernel
from dmlsweep.estimators.search.terms_fit import EXACT, TermsFit
from dmlsweep.learners.controls import Controls

# With fewer rows, or fewer for each column, the metric would learn noise.
_FEWEST_ROWS, _ROWS_PER_INPUT, _ROWS_PER_HINTED = 100, 40, 10
# These bound the work and the memory.
_MOST_INPUTS, _MOST_HINTED, _ROWS_TO_LEARN = 14, 50, 1500
_MOST_LANDMARKS, _ROWS_PER_LANDMARK = 300, 5
# An input levels off at this many SDs, lest an outlier lie far from every landmark.
_REACH = 4
# A curve's length scale in normal scores, and enough landmarks for it.
_CURVE_LENGTH, _LANDMARKS_OF_A_CURVE = 0.6, 11
# What the terms leave is finer than the whole, so shorter lengths are tried while they fit better.
_ZOOMS = (1, 2.5, 6)
# An eigenfunction enters if it is expected to hold this share of what noise puts in it.
_WORTH_A_TERM = 0.1
# At most one eigenfunction for this many rows, which costs a tenth of the standard error.
_ROWS_PER_TERM = 6
# The evidence by which a process shows at all, and by which it is the outcome's own.
_SHOWS, _SHOWS_IN_OUTCOME = 3, 15
# The evidence of a first guess at the metric from which learning it is worth while.
_WORTH_LEARNING = 8


class Smooth(NamedTuple):
    # One eigenfunction to a line: those that the outcome itself calls for, and all.
    of_the_outcome: np.ndarray
    of_either: np.ndarray


def smooth(controls: Controls, fit: TermsFit, theta: float, anchors: Sequence[int]) -> Smooth:
    """For what the terms of `fit` leave, if there is any sign of more than they can express."""
    equations, linear, n = fit.equations, fit.base, fit.base.n
    blocks = [Smooth(np.empty((0, n)), np.empty((0, n)))]
    found = beside(linear, matrix(fit.terms, n))
    if min(n - found.rank, equations.units * _ROWS_PER_TERM) < _FEWEST_ROWS:
        return blocks[0]
    residuals = equations.fitted(found)[1]
    if residuals[1].var() <= EXACT * equations.y.var():
        return blocks[0]
    targets = np.array([equations.d, equations.y - theta * equations.d])
    room = min((n - found.rank) // _ROWS_PER_TERM, most_lines(n))
    bar = _evidence(equations, linear, found, fit.terms)
    # A confounder with a χ² of √n in both equations together biases by half a standard error.
    notable, by_term = np.sqrt(n), n * np.log1p(fit.shares()).sum(axis=0)

    single = np.array([len(set(term.columns)) <= 1 for term in fit.terms], bool)
    if bent := _columns(fit.terms, by_term * single, notable)[
        : most_lines(n) // _LANDMARKS_OF_A_CURVE
    ]:
        joint = beside(linear, matrix(fit.terms, n)[~single])
        own = [term for term, alone in zip(fit.terms, single, strict=True) if alone]
        rival = _evidence(equations, joint, found, own)
        processes = _curves(controls.columns[bent[:_MOST_INPUTS]], targets, joint, found)
        blocks.append(_leading(*processes, rival, room))
        found, room = beside(found, blocks[-1].of_either), room - len(blocks[-1].of_either)

    sample = _Sample(controls, equations, linear, anchors)
    paired = sample.pair(found.unscaled(equations.fitted(found)[1]))
    leads, hinted = [*paired, *_columns(fit.terms, by_term, 0)], bool(paired) or bar > notable
    if room and (placed := sample.points(leads, targets, hinted)):
        processes = _surface(placed[0], sample.rows, targets, linear, found)
        blocks.append(_leading(*processes, bar, room, placed[1]))
    return Smooth(*map(np.vstack, zip(*blocks, strict=True)))


def _columns(terms: Sequence[Term], evidence: np.ndarray, least: float) -> list[int]:
    """Those whose terms hold more than the `least` evidence, the strongest first."""
    totals: dict[int, float] = {}
    for term, size in zip(terms, evidence, strict=True):
        for j in term.columns:
            totals[j] = totals.get(j, 0) + size
    return [j for j in sorted(totals, key=totals.__getitem__, reverse=True) if totals[j] > least]


def _evidence(equations: Equations, before: Span, after: Span, terms: Sequence[Term]) -> float:
    """What the terms explain, less what their choice among rivals would by chance."""
    squares = np.square([equations.fitted(span)[1] for span in (before, after)]).sum(axis=2)
    return equations.n * np.log(squares[0] / squares[1]).sum() - chance(terms)


def _leading(whole: Process, rest: Process, bar: float, room: int, learned: float = 0) -> Smooth:
    """The eigenfunctions for the `rest` that the terms leave, or else for the `whole`.

    Terms that merely imitate a smooth function take its most visible part, and hide the rest. The
    sign of that is a process that explains the whole better than their own evidence, the `bar`.
    Each parameter that was `learned` from the same rows is worth about one unit of evidence.
    """

    def wanted(process: Process) -> np.ndarray:
        counts = (process.variances[:, None] > _WORTH_A_TERM * process.ratios).sum(axis=0)
        # A confounder shows in both equations, and a metric that has learned noise in one.
        shared = np.sqrt(process.evidence.clip(0)).sum() ** 2 / 2
        return np.minimum(counts, room) * (process.evidence > _SHOWS) * (shared > learned)

    imitated = whole.evidence.sum() - learned > bar and wanted(whole).max() > wanted(rest).max()
    process = whole if imitated else rest
    lines = process.mixes[:, : wanted(process).max()].T @ process.lines
    return Smooth(
        lines[: wanted(process)[1] * (rest.evidence[1] - 2 * learned > _SHOWS_IN_OUTCOME)], lines
    )


def _curves(
    columns: np.ndarray, targets: np.ndarray, before: Span, after: Span
) -> tuple[Process, Process]:
    """Of normal scores, which spread a skewed column out."""
    blocks, among = [], []
    for column in columns:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        scores = ndtri((counts.cumsum() - counts / 2) / len(column))[:, None] / _CURVE_LENGTH
        landmarks = np.linspace(scores[0], scores[-1], _LANDMARKS_OF_A_CURVE)
        blocks.append(kernel(landmarks, scores)[:, places])
        among.append(kernel(landmarks, landmarks))
    shared = block_diag(*among), np.vstack(blocks), targets
    return Process(*shared, before), Process(*shared, after)


def _surface(
    points: np.ndarray, rows: np.ndarray, targets: np.ndarray, before: Span, after: Span
) -> tuple[Process, Process]:
    landmarks = rows[: min(_MOST_LANDMARKS, after.n // _ROWS_PER_LANDMARK, most_lines(after.n))]

    def process(zoom: float, span: Span) -> Process:
        lines = kernel(zoom * points[landmarks], zoom * points)
        return Process(lines[:, landmarks], lines, targets, span)

    rest = process(_ZOOMS[0], after)
    for zoom in _ZOOMS[1:]:
        if (finer := process(zoom, after)).evidence.sum() <= rest.evidence.sum():
            break
        rest = finer
    return process(_ZOOMS[0], before), rest


class _Sample:
    """Some rows in random order, and the screened columns: what the metric is learned from."""

    def __init__(
        self, controls: Controls, equations: Equations, linear: Span, anchors: Sequence[int]
    ) -> None:
        self.controls, self.linear, n = controls, linear, controls.n
        self.rows = np.random.default_rng(0).permutation(n)[:_ROWS_TO_LEARN]
        weights = linear.weights
        self.constant = Span.constant(
            len(self.rows), None if weights is None else weights[self.rows]
        )
        residuals = scaled(equations.fitted(linear)[1])
        self.top = screened(controls, residuals * linear.root, anchors)[:_MOST_HINTED]
        hinted = self.top[: len(self.rows) // _ROWS_PER_HINTED]
        self.residuals = linear.unscaled(residuals)[:, self.rows]
        slopes, self.is_bent = hints.bent_index(self._at_rows(hinted), self.residuals)
        self.others = hinted[np.argsort(-np.abs(slopes))] if self.is_bent else self.top

    def _at_rows(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        return self.controls.columns[np.ix_(columns, self.rows)].clip(-_REACH, _REACH)

    def pair(self, residuals: np.ndarray) -> list[int]:
        places = hints.pair(self._at_rows(self.top), residuals[:, self.rows], self.controls.p)
        return self.top[places].tolist()

    def points(
        self, leads: list[int], targets: np.ndarray, hinted: bool
    ) -> tuple[np.ndarray, float] | None:
        """All rows, placed so that near ones have like targets, unless nothing speaks for that."""
        inputs = list(dict.fromkeys([*leads, *self.others, *self.top]))[:_MOST_HINTED]
        x = self._at_rows(inputs).T.astype(float)
        first = x[:, : min(_MOST_INPUTS, self.controls.n // _ROWS_PER_INPUT)]
        centred = self.constant.residual(np.vstack([first.T, scaled(targets)[:, self.rows]])).T
        of_d, of_y = np.linalg.lstsq(centred[:, :-2], centred[:, -2:], rcond=1e-4)[0].T
        # A confounder's columns have slopes in both equations.
        shared = np.sign(of_d) * np.minimum(np.abs(of_d), np.abs(of_y))
        indexes = np.array([of_d, of_y, shared, hints.bent_index(first.T, self.residuals)[0]])
        marks = [np.isin(inputs[: len(shared)], leads), np.abs(shared) > np.abs(shared).max() / 3]
        plane = self.constant.extended(first)
        shown = self.linear.unscaled(self.linear.residual(targets))[:, self.rows]
        if not (hinted or self.is_bent):
            # The bent index was fitted to these residuals, so its evidence would be no proof.
            evidence = metric.start(first, np.array(marks[1:]), indexes[:-1], shown, plane)[1]
            if evidence < _WORTH_LEARNING:
                return None
        guess = metric.start(first, np.array(marks), indexes, shown, plane)[0]
        mapping = metric.learned(guess, x, shown, plane).astype(np.float32)
        points = mapping @ self.controls.columns[inputs].clip(-_REACH, _REACH)
        return points.T.astype(float), metric.parameters(mapping)
