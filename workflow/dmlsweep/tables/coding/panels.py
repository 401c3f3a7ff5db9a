"""Which columns are fixed effects, to be absorbed, although they came as controls."""

import numpy as np

from dmlsweep.core.levels import codes_of, crossed, is_constant_within
from dmlsweep.tables.coding.controls import CodedControls

# Two columns are a panel's if unrelated ones would have put this many pairs of rows with
# different treatments into one cell. Chance then leaves none in under 1% of tables.
_BEYOND_CHANCE = 5
# A panel's unit or period is among this many categories with the most levels.
_MOST_UNITS, _MOST_PERIODS = 5, 50
_FIRST_ROWS = 2000


def unit_and_period(
    d: np.ndarray, absorbed: dict[str, np.ndarray], controls: CodedControls
) -> list[str]:
    """Two columns whose cells fix the treatment, and of which a categorical control is one.

    A learner could rebuild the treatment from their interaction. Where they have one row to a
    cell, the second may hold numbers, such as years.
    """
    if len(absorbed) > 1:
        return []
    found = {
        controls.names[place]: column.codes
        for place, column in controls.categories().items()
        if column.codes.min() >= 0
    }
    factors = absorbed | dict(sorted(found.items(), key=lambda item: -item[1].max()))
    factors = {name: codes for name, codes in factors.items() if not is_constant_within(d, codes)}
    names = list(factors)[:_MOST_PERIODS]
    for place, unit in enumerate(names[:_MOST_UNITS]):
        for period in names[place + 1 :]:
            if _cells_fix(d, factors[unit], factors[period]):
                return [unit, period]
    if absorbed or not names:
        return []
    unit = names[0]
    whole = np.all(controls.lines[:, :_FIRST_ROWS] % 1 == 0, axis=1)
    for place in np.flatnonzero(whole)[:_MOST_PERIODS]:
        periods = codes_of(controls.lines[place])
        # The periods are few, or any category with a row number would be a panel.
        if periods.max() < len(d) / 4 and _cells_fix(np.arange(len(d)), factors[unit], periods):
            return [unit, controls.names[place]]
    return []


def _cells_fix(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    for rows in (slice(_FIRST_ROWS), slice(None)):
        if not is_constant_within(values[rows], crossed(first[rows], second[rows])):
            return False
    same_cell = _chance_alike(first) * _chance_alike(second)
    return len(values) ** 2 / 2 * same_cell * (1 - _chance_alike(values)) >= _BEYOND_CHANCE


def _chance_alike(values: np.ndarray) -> float:
    """That two rows drawn at random have the same value."""
    return float(np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2))


def covered(absorbed: dict[str, np.ndarray], controls: CodedControls) -> dict[str, str]:
    """The controls that vary only between periods, and the column whose effects hold them.

    Beside a control that varies only between units, they too could rebuild the treatment.
    """
    found: dict[str, str] = {}
    for name in sorted(absorbed, key=lambda name: -absorbed[name].max())[1:]:
        codes = absorbed[name]
        holds = is_constant_within(controls.lines[:, :_FIRST_ROWS], codes[:_FIRST_ROWS])
        holds[holds] = is_constant_within(controls.lines[holds], codes)
        found |= dict.fromkeys(controls.where(holds), f"absorbed by {name}")
    return found
