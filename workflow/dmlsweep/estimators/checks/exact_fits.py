"""Find the controls from which a column follows exactly, such as a second copy of the treatment.

`targets` are the (k, n) columns that must not follow from the controls. Every data set of a sweep
is checked, so each test first clears what it can on a part of the rows or of the columns.
"""

from collections.abc import Iterator
from math import lgamma, log

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import all_unit_columns
from dmlsweep.estimators import contrasts

# A residual that holds less than this share of a variance is rounding error.
_ROUNDING = 1e-9
# A linear combination is sought among this many controls, the most correlated with the target.
_MOST_CANDIDATES = 300
# Fewer in a panel, where the fixed effects must first be swept out of each.
_MOST_CANDIDATES_IN_PANELS = 20
# What holds in all rows holds in a sample, so nearly every table is cleared on this many.
_SAMPLE_ROWS = 500
# This many values of x stay in the processor's cache.
_BLOCK_VALUES = 100_000
# A first screen of all controls looks at this many rows.
_SCREENING_ROWS = 16
# With this many distinct values a column is a quantity, not a grouping.
_MANY_VALUES = 50
# Two columns in the same order count only if that has less than one chance in this many.
_ODDS_AGAINST_LUCK = 1e6


def determining_controls(data: Data, targets: np.ndarray) -> Iterator[list[str]]:
    """For each target, the controls that fix it: by their levels, their order or a weighted sum."""
    sample: slice | np.ndarray = slice(None)
    if data.n > 2 * _SAMPLE_ROWS:
        ranks = np.linspace(0, data.n - 1, _SAMPLE_ROWS).astype(int)
        sample = np.unique(np.argsort(targets)[:, ranks])
    shortlists = _exact_shortlists(targets[:, sample], data.x[sample])
    categories = list(_categories(data))
    for target, candidates in zip(targets, shortlists, strict=True):
        names = [
            name for name, rows, codes in categories if is_constant_within(target[rows], codes)
        ]
        if not names:
            columns = _monotone_column(target, data.x, sample)
            if not columns and len(candidates):
                (columns,) = _exact_combinations(target[None], data.x, candidates)
            names = list(map(data.control_name, columns))
        yield names


def columns_determining_with_fixed_effects(data: Data) -> list[int] | None:
    """The columns of x that, with the absorbed effects, give a treatment exactly.

    The list is empty if the effects do so alone, and None stands for no exact fit.
    """
    span = Span.of_fixed_effects(data)
    treatments = contrasts.treatments(data)
    residuals = span.residual(treatments)
    count = _candidate_count(_MOST_CANDIDATES_IN_PANELS, data.n - span.rank)
    shortlists = _most_correlated(data.x, residuals, count)
    for treatment, residual, candidates in zip(treatments, residuals, shortlists, strict=True):
        if residual.var() <= _ROUNDING * treatment.var():
            return []
        within = span.residual(all_unit_columns(data.x[:, candidates]).T).T
        varying = np.flatnonzero(np.einsum("ij,ij->j", within, within) > _ROUNDING)
        if columns := _exact_combinations(residual[None], within, varying)[0]:
            return candidates[columns].tolist()
    return None


def _exact_shortlists(targets: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    """For each target, its most correlated columns of x if they fit it exactly, and else none."""
    count = _candidate_count(_MOST_CANDIDATES, len(x))
    shortlists = _most_correlated(x, targets, count)
    if x.shape[1] <= count:
        # All targets have the same candidates, so one regression serves.
        fits = _exact_combinations(targets, x, shortlists[0])
    else:
        fits = []
        for target, candidates in zip(targets, shortlists, strict=True):
            fits += _exact_combinations(target[None], x, candidates)
    return [each if fit else each[:0] for each, fit in zip(shortlists, fits, strict=True)]


def _candidate_count(most: int, rows: int) -> int:
    """Under half the rows: with nearly as many columns as rows, anything is fitted exactly."""
    return min(most, max(rows // 2 - 2, 0))


def _most_correlated(x: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """(k, count): column numbers of x for each target."""
    if x.shape[1] <= count:
        return np.tile(np.arange(x.shape[1]), (len(targets), 1))
    # A ranking needs few digits, and in the precision of x it is several times faster.
    unit_targets = all_unit_columns(targets.T).astype(x.dtype)
    found = np.empty((x.shape[1], len(targets)))
    with np.errstate(all="ignore"):
        for block in blocks(x.shape[1], _BLOCK_VALUES // len(x)):
            columns = x[:, block] - x[0, block]
            columns -= np.ones(len(x), x.dtype) @ columns / len(x)
            lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
            lengths[np.isinf(lengths)] = np.nan
            found[block] = columns.T @ unit_targets / lengths[:, None]
    # These columns are constant, have missing values, or are too large or too small to square.
    undefined = np.flatnonzero(~np.isfinite(found).all(axis=1))
    for block in blocks(len(undefined), _BLOCK_VALUES // len(x)):
        found[undefined[block]] = correlations(x[:, undefined[block]], targets.T)
    return np.argsort(-np.abs(found.T))[:, :count]


def _categories(data: Data) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each control with several dummies: its name, the rows that have a level, and their levels."""
    if data.source is None:
        return
    for name, columns in data.control_columns():
        if columns.stop - columns.start > 1:
            levels, rows = np.nonzero(data.x[:, columns].T == 1)
            yield name, rows, levels


def _monotone_column(target: np.ndarray, x: np.ndarray, sample: slice | np.ndarray) -> list[int]:
    """A column of which the target is a monotone function: its logarithm, or a cut-off score."""
    # Such a column separates the rows with the lowest targets from those with the highest.
    rows = np.arange(len(target))[sample]
    rows = rows[np.argsort(target[rows])]
    lowest, highest = rows[:_SCREENING_ROWS], rows[-_SCREENING_ROWS:]
    middle = (target[rows[0]] + target[rows[-1]]) / 2
    low = x[lowest[target[lowest] <= middle]]
    high = x[highest[target[highest] > middle]]
    rising = np.fmax.reduce(low) < np.fmin.reduce(high)
    falling = np.fmin.reduce(low) > np.fmax.reduce(high)
    for j in np.flatnonzero(rising | falling):
        column = x[:, j] if rising[j] else -x[:, j]
        if not (_rises_with(target[sample], column[sample]) and _rises_with(target, column)):
            continue
        # The target's values have n! / Π(count!) orders, one of which matches by luck.
        counts = np.unique(target[~np.isnan(column)], return_counts=True)[1]
        log_orders = lgamma(counts.sum() + 1) - sum(map(lgamma, counts + 1))
        is_coarse_grouping = len(np.unique(column)) < min(len(counts), _MANY_VALUES)
        if not is_coarse_grouping and log_orders > log(_ODDS_AGAINST_LUCK * x.shape[1]):
            return [int(j)]
    return []


def _rises_with(target: np.ndarray, column: np.ndarray) -> bool:
    """Whether the target never falls as the column rises, where the column is not missing."""
    order = np.lexsort((target, column))[: np.sum(~np.isnan(column))]
    target_steps, column_steps = np.diff(target[order]), np.diff(column[order])
    if np.any(target_steps < 0):
        return False
    # A rounded copy of a quantity has ties that the quantity lacks.
    ties_allowed = np.count_nonzero(target_steps) >= _MANY_VALUES
    return bool(ties_allowed or np.all(column_steps[target_steps > 0] > 0))


def _exact_combinations(
    targets: np.ndarray, x: np.ndarray, candidates: np.ndarray
) -> list[list[int]]:
    """For each target, the candidates in a linear combination that equals it, heaviest first."""
    combinations: list[list[int]] = [[] for _ in targets]
    columns = x[:, candidates]
    complete = ~np.isnan(columns).any(axis=1)
    if complete.sum() < 2 * len(candidates) or len(candidates) == 0:
        return combinations
    if not complete.all():
        columns, targets = columns[complete], targets[:, complete]
    # A target that is constant in these rows becomes zero, and so gets no columns.
    columns, responses = all_unit_columns(columns), all_unit_columns(targets.T)
    # Just enough to solve for collinear candidates.
    ridge = 1e-11 * np.eye(len(candidates))
    coefficients = np.linalg.solve(columns.T @ columns + ridge, columns.T @ responses)
    unexplained = np.square(responses - columns @ coefficients).sum(axis=0)
    for index in np.flatnonzero(unexplained <= _ROUNDING):
        sizes = np.abs(coefficients[:, index])
        combinations[index] = [int(candidates[j]) for j in np.argsort(-sizes) if sizes[j] > 1e-3]
    return combinations
