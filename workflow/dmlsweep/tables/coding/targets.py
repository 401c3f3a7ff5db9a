"""Code the outcome, the treatment or an instrument: as a quantity, as 0 and 1, or as arms."""

from typing import Literal

import numpy as np
import pandas as pd

from dmlsweep.core.data import MAX_ARMS
from dmlsweep.errors import InputError
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.cells import tidy
from dmlsweep.tables.columns import Column

TargetRole = Literal["outcome", "treatment", "instrument"]

# A treatment with no more whole values than this may be meant as arms.
_MAX_LIKELY_ARMS = 10
# In a shorter table the last value may well be the sum of the others by accident.
_MIN_ROWS_FOR_TOTAL = 10
# Enough for the user to recognise the column in a message.
_MAX_LEVELS_SHOWN = 8


def refuse_total_row(y: Column, name: str, last_row: object) -> None:
    """Refuse a spreadsheet's row of totals, which would be an extreme outlier."""
    if isinstance(y, Categories) or len(y) < _MIN_ROWS_FOR_TOTAL:
        return
    above = np.nan_to_num(y[:-1])
    if abs(y[-1]) > np.abs(above).max() and np.isclose(y[-1], above.sum(), rtol=1e-4, atol=0):
        raise InputError(f"row {last_row} holds the total of {name!r}; delete that row")


def as_numbers(
    column: Column, role: TargetRole, name: str, positive_level: object
) -> tuple[np.ndarray, tuple[str, str] | None]:
    """Return the column as (n,) numbers, and its low and high level if it has just two.

    Two levels become 0 and 1. `positive_level` is the one that the user wants coded 1, or None.
    """
    if isinstance(column, Categories):
        categories = column
    elif positive_level is None and len(np.unique(column)) > 2:
        return column, None
    else:
        categories = Categories.from_numbers(pd.Series(column))

    levels = categories.levels
    _refuse_constant(levels, role, name)
    if len(levels) > 2:
        if role == "treatment":
            advice = "To set each against one, name that with --baseline (baseline= in Python)"
        elif positive_level is None:
            advice = "It must be a quantity or have two"
        else:
            advice = "Naming one needs two"
        raise InputError(
            f"the {role} {name!r} has {len(levels):,} levels ({_list_levels(levels)}). {advice}"
        )

    if positive_level is None:
        positive = categories.positive_code()
    else:
        positive = _find_level(levels, positive_level, name)
    low_and_high = (levels[1 - positive], levels[positive])
    # A numeric outcome keeps its units.
    if role == "outcome" and positive_level is None and isinstance(column, np.ndarray):
        return column, low_and_high
    return (categories.codes == positive).astype(float), low_and_high


def as_arms(column: Categories, name: str, baseline: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's index among the arms (n,), and the arms' names, the baseline's first."""
    levels = column.levels
    _refuse_constant(levels, "treatment", name)
    if len(levels) > MAX_ARMS:
        raise InputError(
            f"the treatment {name!r} has {len(levels):,} arms; the limit is {MAX_ARMS}. "
            "Without a baseline, numbers are a dose"
        )
    baseline_code = _find_level(levels, baseline, name)
    other_codes = [code for code in range(len(levels)) if code != baseline_code]
    order = [baseline_code, *other_codes]
    arm_of_code = np.argsort(order)
    return arm_of_code[column.codes].astype(float), tuple(levels[code] for code in order)


def dose_note(d: np.ndarray, name: str) -> str | None:
    """Tell the user that a treatment of a few whole numbers is taken as a dose, and not as arms."""
    values = np.unique(d)
    if not 2 < len(values) <= _MAX_LIKELY_ARMS or np.any(values % 1 != 0):
        return None
    return (
        f"The treatment {name!r} has the values {', '.join(map(tidy, values.tolist()))}, which are "
        "taken as a dose: the effect is per unit. If they are codes for arms, name the one to "
        "compare with by --baseline."
    )


def _refuse_constant(levels: tuple[str, ...], role: TargetRole, name: str) -> None:
    if len(levels) == 1:
        raise InputError(f"the {role} {name!r} is constant: it is {levels[0]!r} in every row used")


def _find_level(levels: tuple[str, ...], wanted: object, name: str) -> int:
    """Return the index of the level that the user named. An exact match comes first."""
    text = tidy(wanted)
    if text in levels:
        return levels.index(text)
    text = text.casefold()
    # True is stored as 1, and 1 may be typed as 1.0.
    spellings = (text, {"true": "1", "false": "0"}.get(text), text.removesuffix(".0"))
    for code, level in enumerate(levels):
        if level.casefold() in spellings:
            return code
    raise InputError(f"{name!r} has no level {wanted!r}, only {_list_levels(levels)}")


def _list_levels(levels: tuple[str, ...]) -> str:
    listed = ", ".join(map(repr, levels[:_MAX_LEVELS_SHOWN]))
    if len(levels) > _MAX_LEVELS_SHOWN:
        listed += ", …"
    return listed
