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
from dmlsweep.estimators.dsl_plus.theta.equations import (
    Equations,
    Term,
    chance,
    extend_span,
    matrix,
    most_lines,
)
from dmlsweep.estimators.dsl_plus.theta.gaussian_process import Process, kernel
from dmlsweep.estimators.dsl_plus.theta.sample import MetricSample
from dmlsweep.estimators.dsl_plus.theta.screen import Screen
from dmlsweep.estimators.dsl_plus.theta.terms_fit import EXACT, TermsFit

# With fewer rows, a process would learn noise.
_FEWEST_ROWS = 100
# These bound the work and the memory.
_MOST_CURVES, _MOST_LANDMARKS, _ROWS_PER_LANDMARK = 14, 300, 5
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


class Smooth(NamedTuple):
    # One eigenfunction to a line: those that the outcome itself calls for, and all.
    of_the_outcome: np.ndarray
    of_either: np.ndarray


def smooth(screen: Screen, fit: TermsFit, theta: float, anchors: Sequence[int]) -> Smooth:
    """For what the terms of `fit` leave, if there is any sign of more than they can express."""
    equations, linear, n = fit.equations, fit.base, fit.base.n
    blocks = [Smooth(matrix([], n), matrix([], n))]
    found = extend_span(linear, matrix(fit.terms, n))
    if min(n - found.rank, equations.clustering.count * _ROWS_PER_TERM) < _FEWEST_ROWS:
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
    most = min(_MOST_CURVES, most_lines(n) // _LANDMARKS_OF_A_CURVE)
    if bent := _columns(fit.terms, by_term * single, notable)[:most]:
        joint = extend_span(linear, matrix(fit.terms, n)[~single])
        own = [term for term, alone in zip(fit.terms, single, strict=True) if alone]
        rival = _evidence(equations, joint, found, own)
        processes = _curves(equations, screen.controls.columns[bent], targets, joint, found)
        blocks.append(_leading(*processes, rival, room))
        found, room = extend_span(found, blocks[-1].of_either), room - len(blocks[-1].of_either)
        del processes, joint

    sample = MetricSample(screen, equations, linear, anchors)
    paired = sample.pair(found.unscaled(equations.fitted(found)[1]))
    leads, hinted = [*paired, *_columns(fit.terms, by_term, 0)], bool(paired) or bar > notable
    if room and (placed := sample.points(leads, targets, hinted)):
        processes = _surface(equations, placed.points, sample.rows, targets, linear, found)
        blocks.append(_leading(*processes, bar, room, placed.parameters))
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
    lines = (process.mixes[:, : wanted(process).max()].T @ process.lines).astype(np.float32)
    is_own = rest.evidence[1] - 2 * learned > _SHOWS_IN_OUTCOME
    return Smooth(lines[: wanted(process)[1] * is_own], lines)


def _curves(
    equations: Equations, columns: np.ndarray, targets: np.ndarray, before: Span, after: Span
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
    return Process(*shared, before, equations), Process(*shared, after, equations)


def _surface(
    equations: Equations,
    points: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    before: Span,
    after: Span,
) -> tuple[Process, Process]:
    landmarks = rows[: min(_MOST_LANDMARKS, after.n // _ROWS_PER_LANDMARK, most_lines(after.n))]

    def process(zoom: float, span: Span) -> Process:
        lines = kernel(zoom * points[landmarks], zoom * points)
        return Process(lines[:, landmarks], lines, targets, span, equations)

    rest = process(_ZOOMS[0], after)
    for zoom in _ZOOMS[1:]:
        if (finer := process(zoom, after)).evidence.sum() <= rest.evidence.sum():
            break
        rest = finer
    del finer
    return process(_ZOOMS[0], before), rest
