"""Draw the missing controls from their distribution given the other controls, D and Y.

Chained equations, compatible with the outcome model as in Bartlett, Seaman, White and Carpenter
(2015): candidates come from a model of the control, and are weighed by how well they explain D and
Y. A regression of the control on D and Y would miss a confounder that acts through a curve.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.errors import InputError

MIN_OBSERVED = 20
_SWEEPS = 15
_CANDIDATES = 24
_NEWTON_STEPS = 10
# A control with no more values than this is only ever given one of them.
_FEW_VALUES = 10
_ROWS_PER_TERM = 8
_MAX_TERMS = 120


@dataclass(frozen=True)
class _Gap:
    """One control that has missing values."""

    columns: slice
    rows: np.ndarray
    # Its possible values, one per row, if they are few.
    levels: np.ndarray | None
    # The predictors: indices into the columns of x followed by their squares.
    terms: np.ndarray


def complete(data: Data, rng: np.random.Generator) -> Data:
    """One copy of `data` with its gaps filled. Units, signs and column order change nothing."""
    x = data.x.astype(float, order="F")
    incomplete = np.isnan(x).any(axis=0)
    spans = {name: span for name, span in sorted(data.control_columns()) if incomplete[span.start]}
    for name, span in spans.items():
        _start(x[:, span], name, rng)
    y, d = _standardised(np.column_stack([data.y, data.d])).T
    z = _standardised(x)
    gaps = [_gap(data, span, x, z) for span in spans.values()]
    for _ in range(_SWEEPS):
        for gap in gaps:
            x[gap.rows, gap.columns] = _redraw(gap, x[:, gap.columns], z, d, y, rng)
            z[:, gap.columns] = _standardised(x[:, gap.columns])
    return replace(data, x=x, imputations=0)


def _start(values: np.ndarray, name: str, rng: np.random.Generator) -> None:
    gaps = np.isnan(values[:, 0])
    observed = np.flatnonzero(~gaps)
    if len(observed) < MIN_OBSERVED:
        raise InputError(
            f"control {name!r} has {len(observed)} values, and imputing it needs {MIN_OBSERVED}"
        )
    values[gaps] = values[rng.choice(observed, gaps.sum())]


def _scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and scales, signed so that each column's first clear departure is upwards."""
    centres, scales = values.mean(axis=0), values.std(axis=0)
    first = np.argmax(np.abs(values - centres) > 0.01 * scales, axis=0)
    signs = np.sign(values[first, np.arange(values.shape[1])] - centres)
    return centres, np.where(scales * signs == 0, 1, scales * signs)


def _standardised(values: np.ndarray) -> np.ndarray:
    centres, scales = _scaling(values)
    return (values - centres) / scales


def _square(z: np.ndarray) -> np.ndarray:
    return np.minimum(z**2, 25)


def _gap(data: Data, span: slice, x: np.ndarray, z: np.ndarray) -> _Gap:
    """Choose the terms that go most closely with this control, the treatment or the outcome."""
    targets = np.column_stack([data.x[:, span], data.d, data.y])
    # Only what a square adds to its column counts, which for a dummy is nothing.
    squares = z**2 - 1 - z * np.mean(z**3, axis=0)
    squares[:, squares.std(axis=0) < 1e-6] = 0
    strength = np.abs([correlations(terms, targets) for terms in (z, squares)]).max(axis=2)
    strength[:, span] = 0
    strongest = np.argsort(-strength, axis=None)[: min(data.n // _ROWS_PER_TERM, _MAX_TERMS)]
    strongest = strongest[strength.flat[strongest] > 0]
    terms = np.union1d(strongest, strongest % data.p)

    values = x[:, span]
    first_seen = np.sort(np.unique(_keys(values), return_index=True)[1])
    few = values.shape[1] > 1 or len(first_seen) <= _FEW_VALUES
    rows = np.flatnonzero(np.isnan(data.x[:, span.start]))
    return _Gap(span, rows, values[first_seen] if few else None, terms)


def _keys(values: np.ndarray) -> np.ndarray:
    """One number per row that tells the levels of a control apart."""
    return values @ np.arange(1, values.shape[1] + 1)


def _redraw(
    gap: _Gap,
    values: np.ndarray,
    z: np.ndarray,
    d: np.ndarray,
    y: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """New values for the rows of one gap. `z` holds all the controls, standardised."""
    n, p = z.shape
    if gap.levels is None:
        centre, scale = _scaling(values)
        present = ((values - centre) / scale)[:, 0]
        knots = np.quantile(present, [0.25, 0.5, 0.75])
        own = _curve(present, knots)
    else:
        own = (_keys(values)[:, None] == _keys(gap.levels)).astype(float)
    others = [z[:, j] if j < p else _square(z[:, j - p]) for j in gap.terms]
    chain = _Chain(np.array([np.ones(n), *others, *own.T, d, y]).T)
    start, stop = 1 + len(others), 1 + len(others) + own.shape[1]

    if gap.levels is None:
        fitted = chain.columns[:, :start] @ chain.regress(start, 1, rng)[0][:, 0]
        drawn = fitted[gap.rows, None] + rng.choice(present - fitted, (len(gap.rows), _CANDIDATES))
        # The present value stays a candidate, which makes this a valid Markov step.
        candidates = np.column_stack([present[gap.rows], drawn])
        log_weights, candidate_terms = np.zeros(candidates.shape), _curve(candidates, knots)
    else:
        chances = chain.columns[gap.rows, :start] @ chain.regress(start, stop - start, rng)[0]
        log_weights = np.log(np.clip(chances, 0.02 * own.mean(axis=0) + 1e-9, 1))
        candidate_terms = np.eye(len(gap.levels))

    for place, target in enumerate((d, y), stop):
        binary = is_two_valued(target)
        if binary:
            coefficients = _logistic(chain.columns[:, :place], target > 0, rng)
        else:
            coefficients, variance = map(np.ravel, chain.regress(place, 1, rng))
        of_candidates = candidate_terms @ coefficients[start:stop]
        coefficients[start:stop] = 0
        index = (chain.columns[gap.rows, :place] @ coefficients)[:, None] + of_candidates
        if binary:
            log_weights -= np.logaddexp(0, -np.sign(target[gap.rows, None]) * index)
        else:
            log_weights -= (target[gap.rows, None] - index) ** 2 / (2 * variance)

    chosen = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
    if gap.levels is None:
        return centre + scale * np.take_along_axis(candidates, chosen[:, None], axis=1)
    return gap.levels[chosen]


def _curve(z: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.stack([z, _square(z), *(np.abs(z - knot) for knot in knots)], axis=-1)


class _Chain:
    """Regressions of columns on all the columns before them, from one Gram matrix."""

    def __init__(self, columns: np.ndarray) -> None:
        self.columns = columns
        self._gram = columns.T @ columns + 1e-6 * len(columns) * np.eye(columns.shape[1])

    def regress(
        self, first: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and error variances for `count` columns, drawn from their posterior."""
        n, targets = len(self.columns), slice(first, first + count)
        gram, products = self._gram[:first, :first], self._gram[:first, targets]
        explained = np.sum(products * np.linalg.solve(gram, products), axis=0)
        squares = self._gram.diagonal()[targets] - explained
        variances = squares / rng.chisquare(max(n - first, 2), count)
        # Refitting with fresh noise draws from the posterior, whatever the order of the terms.
        noise = np.sqrt(variances) * rng.standard_normal((n, count))
        return np.linalg.solve(gram, products + self.columns[:, :first].T @ noise), variances


def _logistic(terms: np.ndarray, events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Coefficients drawn from the approximate posterior of a logistic regression."""
    # A weak prior keeps the fit finite when the terms separate the two levels.
    prior = 0.1 * np.eye(terms.shape[1])
    coefficients = np.zeros(terms.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = 0.5 + 0.5 * np.tanh(0.5 * terms @ coefficients)
        weighted = terms * np.sqrt(chances * (1 - chances) + 1e-4)[:, None]
        curvature = weighted.T @ weighted + prior
        step = np.linalg.solve(curvature, (events - chances) @ terms - prior @ coefficients)
        coefficients += step
        # The step is now small beside the draw's own spread.
        if step @ curvature @ step < 1:
            break
    return coefficients + np.linalg.solve(curvature, rng.standard_normal(len(terms)) @ weighted)
