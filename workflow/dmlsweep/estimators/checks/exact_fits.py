"""Find the controls from which a column follows exactly, such as a second copy of the treatment.

`targets` are the (k, n) columns that must not follow from the controls.
"""

from collections.abc import Iterator
from math import lgamma, log

import numpy as np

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
# A first screen of all controls looks at this many rows.
_SCREENING_ROWS = 16
# With this many distinct values a column is a quantity, not a grouping.
_MANY_VALUES = 50
# Two columns in the same order count only if that has less than one chance in this many.
_ODDS_AGAINST_LUCK = 1e6


def rescaled_copies(data: Data, targets: np.ndarray) -> Iterator[list[str]]:
    """For each target, the controls that equal a + b·target. This check costs next to nothing."""
    rows = slice(_SCREENING_ROWS)
    for target in targets:
        # A copy's values at the target's two extremes fix a and b, and so predict its first rows.
        extremes = [target.argmin(), target.argmax()]
        low, high = data.x[extremes]
        fractions = (target[rows, None] - target[extremes[0]]) / np.ptp(target)
        errors = np.abs(low + fractions * (high - low) - data.x[rows]).max(axis=0)
        candidates = np.flatnonzero(errors < 1e-4 * np.abs(high - low))
        if len(candidates):
            r_squared = correlations(data.x[:, candidates], target[:, None])[:, 0] ** 2
            candidates = candidates[1 - r_squared < _ROUNDING]
        yield list(map(data.control_name, candidates.tolist()))


def determining_controls(data: Data, targets: np.ndarray) -> Iterator[list[str]]:
    """For each target, the controls that fix it: by their levels, their order or a weighted sum."""
    sample: slice | np.ndarray = slice(None)
    if data.n > 2 * _SAMPLE_ROWS:
        ranks = np.linspace(0, data.n - 1, _SAMPLE_ROWS).astype(int)
        sample = np.unique(np.argsort(targets)[:, ranks])
    x = data.x[sample]
    count = _candidate_count(_MOST_CANDIDATES, len(x))
    shortlists = _most_correlated(x, targets[:, sample], count)
    categories = list(_categories(data))
    for target, candidates in zip(targets, shortlists, strict=True):
        names = [
            name for name, rows, codes in categories if is_constant_within(target[rows], codes)
        ]
        if not names:
            columns = _monotone_column(target, data.x, sample)
            if not columns and _exact_combination(target[sample], x, candidates):
                columns = _exact_combination(target, data.x, candidates)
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
        if columns := _exact_combination(residual, within, varying):
            return candidates[columns].tolist()
    return None


def _candidate_count(most: int, rows: int) -> int:
    """Under half the rows: with nearly as many columns as rows, anything is fitted exactly."""
    return min(most, max(rows // 2 - 2, 0))


def _most_correlated(x: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """(k, count): column numbers of x for each target."""
    if x.shape[1] <= count:
        return np.tile(np.arange(x.shape[1]), (len(targets), 1))
    return np.argsort(-np.abs(correlations(x, targets.T)).T)[:, :count]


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


def _exact_combination(target: np.ndarray, x: np.ndarray, candidates: np.ndarray) -> list[int]:
    """The candidate columns of a linear combination that equals the target, the heaviest first."""
    columns = x[:, candidates]
    rows = np.flatnonzero(~np.isnan(columns).any(axis=1))
    if len(rows) < 2 * len(candidates) or len(candidates) == 0 or np.ptp(target[rows]) == 0:
        return []
    columns = all_unit_columns(columns[rows])
    response = all_unit_columns(target[rows, None])[:, 0]
    # Just enough to solve for collinear candidates.
    ridge = 1e-11 * np.eye(len(candidates))
    coefficients = np.linalg.solve(columns.T @ columns + ridge, response @ columns)
    if np.sum((response - columns @ coefficients) ** 2) > _ROUNDING:
        return []
    sizes = np.abs(coefficients)
    return [int(candidates[j]) for j in np.argsort(-sizes) if sizes[j] > 1e-3]
