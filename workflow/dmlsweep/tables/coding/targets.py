"""The outcome and the treatment as numbers: quantities, two levels, or arms."""

import numpy as np
import pandas as pd

from dmlsweep.core.data import MAX_ARMS
from dmlsweep.errors import InputError
from dmlsweep.tables.columns import Categories, Column, numbered, tidy

# A treatment with no more whole values than this may be meant as arms.
_FEW_CODES = 10


def refuse_total_row(y: Column, name: str, last_row: object) -> None:
    if isinstance(y, Categories) or len(y) < 10:
        return
    above = np.nan_to_num(y[:-1])
    if abs(y[-1]) > np.abs(above).max() and np.isclose(y[-1], above.sum(), rtol=1e-4, atol=0):
        raise InputError(f"row {last_row} holds the total of {name!r}; delete that row")


def as_numbers(
    column: Column, role: str, name: str, chosen: object
) -> tuple[np.ndarray, tuple[str, str] | None]:
    """The "treatment", "outcome" or "instrument" as numbers, and its low and high level, if two."""
    if isinstance(column, np.ndarray):
        if chosen is None and len(np.unique(column)) > 2:
            return column, None
        coded = numbered(pd.Series(column))
    else:
        coded = column
    levels = coded.levels
    _refuse_constant(levels, role, name)
    if len(levels) > 2:
        way_on = "It must be a quantity or have two" if chosen is None else "Naming one needs two"
        if role == "treatment":
            way_on = "To set each against one, name that with --baseline (baseline= in Python)"
        raise InputError(
            f"the {role} {name!r} has {len(levels):,} levels ({_listed(levels)}). {way_on}"
        )
    positive = coded.positive() if chosen is None else _level(levels, chosen, name)
    pair = levels[1 - positive], levels[positive]
    # A numeric outcome keeps its units.
    if role == "outcome" and chosen is None and isinstance(column, np.ndarray):
        return column, pair
    return (coded.codes == positive).astype(float), pair


def as_arms(column: Categories, name: str, baseline: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's place among the arms, and their names, with the baseline first."""
    levels = column.levels
    _refuse_constant(levels, "treatment", name)
    if len(levels) > MAX_ARMS:
        raise InputError(
            f"the treatment {name!r} has {len(levels):,} arms; the limit is {MAX_ARMS}. "
            "Without a baseline, numbers are a dose"
        )
    order = [first := _level(levels, baseline, name), *range(first), *range(first + 1, len(levels))]
    return np.argsort(order)[column.codes].astype(float), tuple(levels[code] for code in order)


def dose_note(d: np.ndarray, name: str) -> list[str]:
    values = np.unique(d)
    if not 2 < len(values) <= _FEW_CODES or np.any(values % 1):
        return []
    return [
        f"The treatment {name!r} has the values {', '.join(map(tidy, values.tolist()))}, which are "
        "taken as a dose: the effect is per unit. If they are codes for arms, name the one to "
        "compare with by --baseline."
    ]


def _refuse_constant(levels: tuple[str, ...], role: str, name: str) -> None:
    if len(levels) == 1:
        raise InputError(f"the {role} {name!r} is constant: it is {levels[0]!r} in every row used")


def _level(levels: tuple[str, ...], chosen: object, name: str) -> int:
    if (text := tidy(chosen)) in levels:
        return levels.index(text)
    text = text.casefold()
    # True is stored as 1, and 1 may be typed as 1.0.
    spellings = (text, {"true": "1", "false": "0"}.get(text), text.removesuffix(".0"))
    for code, level in enumerate(levels):
        if level.casefold() in spellings:
            return code
    raise InputError(f"{name!r} has no level {chosen!r}, only {_listed(levels)}")


def _listed(levels: tuple[str, ...]) -> str:
    return ", ".join(map(repr, levels[:8])) + ", …" * (len(levels) > 8)
