"""Recognise a panel's unit and period among the controls, so that they can be absorbed.

In a panel the treatment is a function of the unit and the period. A flexible learner that has both
as controls can predict it exactly, which leaves no variation from which to estimate the effect.
As additive fixed effects they leave the variation that a difference in differences uses.

A factor here is (n,) codes from 0, and a cell is a pair of levels of two factors.
"""

import numpy as np

from dmlsweep.core.levels import codes_of, crossed, is_constant_within
from dmlsweep.tables.coding.controls import CodedControls

# See `_cells_determine`. A Poisson count with this mean is zero in under 1% of tables.
_MIN_EXPECTED_CONFLICTS = 5
# To bound the search, the unit is sought among this many categories with the most levels,
_UNIT_CANDIDATES = 5
# and the period among this many.
_PERIOD_CANDIDATES = 50
# Most candidates fail within this many rows, which spares a pass over the whole table.
_SCREENING_ROWS = 2000


def find_unit_and_period(
    d: np.ndarray, absorbed: dict[str, np.ndarray], controls: CodedControls
) -> tuple[str, str] | None:
    """Name two columns whose cells determine the treatment d (n,), though neither does alone.

    Both are categorical controls, or one is the factor that is already absorbed. Failing that, the
    period may be a control of whole numbers, such as years, if no cell has more than one row.
    """
    if len(absorbed) > 1:
        return None
    factors = _candidate_factors(d, absorbed, controls)
    names = list(factors)[:_PERIOD_CANDIDATES]
    for i, unit in enumerate(names[:_UNIT_CANDIDATES]):
        for period in names[i + 1 :]:
            if _cells_determine(d, factors[unit], factors[period]):
                return unit, period
    if absorbed or not names:
        return None

    unit = names[0]
    row_numbers = np.arange(len(d))
    is_whole = np.all(controls.columns[:, :_SCREENING_ROWS] % 1 == 0, axis=1)
    for j in np.flatnonzero(is_whole)[:_PERIOD_CANDIDATES]:
        periods = codes_of(controls.columns[j])
        # The periods must be few, or any category and a running number would make a panel.
        if periods.max() < len(d) / 4 and _cells_determine(row_numbers, factors[unit], periods):
            return unit, controls.names[j]
    return None


def _candidate_factors(
    d: np.ndarray, absorbed: dict[str, np.ndarray], controls: CodedControls
) -> dict[str, np.ndarray]:
    """The factors within which d varies: absorbed ones, then complete categories, largest first."""
    complete = {
        controls.names[j]: category.codes
        for j, category in controls.categories().items()
        if category.codes.min() >= 0
    }
    factors = absorbed | {name: complete[name] for name in _most_levels_first(complete)}
    return {name: codes for name, codes in factors.items() if not is_constant_within(d, codes)}


def _most_levels_first(factors: dict[str, np.ndarray]) -> list[str]:
    return sorted(factors, key=lambda name: -factors[name].max())


def _cells_determine(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `values` are constant in each cell of two factors, and hardly so by accident.

    Call two rows a conflict if they share a cell but differ in value. There must be none, although
    three independent columns would be expected to give several:

        n²/2 · P(same level of first) · P(same level of second) · P(different values)
    """
    for rows in (slice(_SCREENING_ROWS), slice(None)):
        if not is_constant_within(values[rows], crossed(first[rows], second[rows])):
            return False
    same_cell = _match_probability(first) * _match_probability(second)
    expected_conflicts = len(values) ** 2 / 2 * same_cell * (1 - _match_probability(values))
    return expected_conflicts >= _MIN_EXPECTED_CONFLICTS


def _match_probability(values: np.ndarray) -> float:
    """The probability that two rows, drawn with replacement, have the same value."""
    _, counts = np.unique(values, return_counts=True)
    return float(np.sum((counts / len(values)) ** 2))


def period_level_controls(
    absorbed: dict[str, np.ndarray], controls: CodedControls
) -> dict[str, str]:
    """Find the controls that are constant within periods, each with the reason to leave it out.

    Any absorbed factor but the one with the most levels counts as a period. Its fixed effects
    already account for such a control. And with a control that is constant within units, a learner
    could again predict the treatment exactly.
    """
    reasons: dict[str, str] = {}
    for period in _most_levels_first(absorbed)[1:]:
        codes = absorbed[period]
        first_rows = slice(_SCREENING_ROWS)
        is_constant = is_constant_within(controls.columns[:, first_rows], codes[first_rows])
        candidates = np.flatnonzero(is_constant)
        is_constant[candidates] = is_constant_within(controls.columns[candidates], codes)
        for name in controls.names_where(is_constant):
            reasons[name] = f"absorbed by {period}"
    return reasons
