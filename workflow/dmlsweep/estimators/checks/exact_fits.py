"""Find the controls from which a column follows exactly."""

from collections.abc import Iterator
from math import lgamma, log

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import all_unit_columns
from dmlsweep.estimators import contrasts

# The share of a variance that counts as rounding error.
_ROUNDING = 1e-9
_MAX_SUSPECTS, _MAX_SUSPECTS_IN_PANELS = 300, 20
_SAMPLE_ROWS = 500
_END_ROWS = 16
_MANY_VALUES = 50


def copies(data: Data, lines: np.ndarray) -> Iterator[list[str]]:
    """For each line, a control that repeats it in other units. A few rows clear nearly all."""
    for line in lines:
        ends, rows = [line.argmin(), line.argmax()], slice(_END_ROWS)
        low, high = data.x[ends]
        shares = (line[rows, None] - line[ends[0]]) / np.ptp(line)
        misses = np.abs(low + shares * (high - low) - data.x[rows]).max(axis=0)
        suspects = np.flatnonzero(misses < 1e-4 * np.abs(high - low))
        if len(suspects):
            left = 1 - correlations(data.x[:, suspects], line[:, None])[:, 0] ** 2
            suspects = suspects[left < _ROUNDING]
        yield list(map(data.control_name, suspects.tolist()))


def culprits(data: Data, lines: np.ndarray) -> Iterator[list[str]]:
    """For each line, the controls that fix it: by their levels, their order or a weighted sum."""
    # What holds in all rows holds in a sample, so nearly every table is cleared on the sample.
    sample: slice | np.ndarray = slice(None)
    if data.n > 2 * _SAMPLE_ROWS:
        ranks = np.linspace(0, data.n - 1, _SAMPLE_ROWS).astype(int)
        sample = np.unique(np.argsort(lines)[:, ranks])
    x = data.x[sample]
    # With nearly as many columns as rows, anything is reproduced.
    most = min(_MAX_SUSPECTS, max(len(x) // 2 - 2, 0))
    categories = list(_categories(data))
    for line, among in zip(lines, _suspects(x, lines[:, sample], most), strict=True):
        found = [name for name, rows, codes in categories if is_constant_within(line[rows], codes)]
        if not found:
            columns = _ordered_like(line, data.x, sample)
            if not columns and _summing_to(line[sample], x, among):
                columns = _summing_to(line, data.x, among)
            found = list(map(data.control_name, columns))
        yield found


def beside_absorbed(data: Data) -> list[list[int]]:
    """For each treatment that the absorbed effects help to fix, the columns that they need."""
    found: list[list[int]] = []
    span, lines = Span.of(data), contrasts.treatments(data)
    rests = span.residual(lines)
    most = min(_MAX_SUSPECTS_IN_PANELS, max((data.n - span.rank) // 2 - 2, 0))
    for line, rest, among in zip(lines, rests, _suspects(data.x, rests, most), strict=True):
        within = span.residual(all_unit_columns(data.x[:, among]).T).T
        varies = np.flatnonzero(np.einsum("ij,ij->j", within, within) > _ROUNDING)
        if rest.var() <= _ROUNDING * line.var():
            found.append([])
        elif columns := _summing_to(rest, within, varies):
            found.append(among[columns].tolist())
    return found


def _suspects(x: np.ndarray, lines: np.ndarray, most: int) -> np.ndarray:
    if x.shape[1] <= most:
        return np.tile(np.arange(x.shape[1]), (len(lines), 1))
    return np.argsort(-np.abs(correlations(x, lines.T)).T)[:, :most]


def _categories(data: Data) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each control with several dummies: its name, the rows that have a level, and their levels."""
    for name, columns in data.control_columns() if data.source else ():
        if columns.stop - columns.start > 1:
            levels, rows = np.nonzero(data.x[:, columns].T == 1)
            yield name, rows, levels


def _ordered_like(target: np.ndarray, x: np.ndarray, sample: slice | np.ndarray) -> list[int]:
    """A column in the target's order: its logarithm, say, or a score that decides it."""
    rows = np.arange(len(target))[sample]
    rows = rows[np.argsort(target[rows])]
    low, high = rows[:_END_ROWS], rows[-_END_ROWS:]
    middle = (target[low[0]] + target[high[-1]]) / 2
    low, high = x[low[target[low] <= middle]], x[high[target[high] > middle]]
    rising = np.fmax.reduce(low) < np.fmin.reduce(high)
    falling = np.fmin.reduce(low) > np.fmax.reduce(high)
    for j in np.flatnonzero(rising | falling):
        sign = 1 if rising[j] else -1
        if all(_in_order(target[r], sign * x[r, j]) for r in (sample, slice(None))):
            counts = np.unique(target[~np.isnan(x[:, j])], return_counts=True)[1]
            log_orders = lgamma(counts.sum() + 1) - sum(map(lgamma, counts + 1))
            # A coarse grouping is no copy, and among few rows the order may be chance.
            fine = len(np.unique(x[:, j])) >= min(len(counts), _MANY_VALUES)
            if fine and log_orders > log(1e6 * x.shape[1]):
                return [int(j)]
    return []


def _in_order(target: np.ndarray, column: np.ndarray) -> bool:
    order = np.lexsort((target, column))[: np.sum(~np.isnan(column))]
    steps, rises = np.diff(target[order]), np.diff(column[order])
    # A rounded copy of a quantity has ties that the quantity lacks.
    ties_allowed = np.count_nonzero(steps) >= _MANY_VALUES
    return bool(np.all(steps >= 0) and (ties_allowed or np.all(rises[steps > 0] > 0)))


def _summing_to(target: np.ndarray, x: np.ndarray, suspects: np.ndarray) -> list[int]:
    """The columns of a linear combination that equals the target."""
    columns = x[:, suspects]
    complete = ~np.isnan(columns).any(axis=1)
    rows = np.flatnonzero(complete)
    if len(rows) < 2 * len(suspects) or len(suspects) == 0 or np.ptp(target[rows]) == 0:
        return []
    columns, wanted = (
        all_unit_columns(columns[rows]),
        all_unit_columns(target[rows, None])[:, 0],
    )
    ridge = 1e-11 * np.eye(len(suspects))
    coefficients = np.linalg.solve(columns.T @ columns + ridge, wanted @ columns)
    if np.sum((wanted - columns @ coefficients) ** 2) > _ROUNDING:
        return []
    sizes = np.abs(coefficients)
    return [int(suspects[j]) for j in np.argsort(-sizes) if sizes[j] > 1e-3]
