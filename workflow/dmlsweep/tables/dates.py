"""Convert dates to days since 1970, so that a date is a control like any other quantity."""

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError

_OPTIONAL_TIME = r"(?:[T ]\s*[0-9]{1,2}:[0-9:.+Z-]+(?: ?[AaPp][Mm])?)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_DAY_OR_MONTH = "[0-9]{1,2}"
_MONTH_NAME = r"[A-Za-z]{3,9}\.?"

# 2024-01-31
_YEAR_FIRST = rf"[0-9]{{4}}[-/.]{_DAY_OR_MONTH}[-/.]{_DAY_OR_MONTH}{_OPTIONAL_TIME}"
# 31.01.2024 or 1/31/24. The groups are the first number, the separator and the second number.
_YEAR_LAST = rf"({_DAY_OR_MONTH})([-/.])({_DAY_OR_MONTH})[-/.]{_YEAR}{_OPTIONAL_TIME}"
# 31jan2024 or January 31, 2024
_WITH_MONTH_NAME = (
    rf"(?:{_DAY_OR_MONTH}[ -]?{_MONTH_NAME}[ -]?{_YEAR}"
    rf"|{_MONTH_NAME} {_DAY_OR_MONTH},? [0-9]{{4}}){_OPTIONAL_TIME}"
)


def to_days(cells: pd.Series) -> np.ndarray:
    """(n,): pandas' time stamps as days since 1970, or its durations as days."""
    if cells.dtype.kind == "M":
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    return (cells / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def parse_days(text: pd.Series) -> np.ndarray:
    """(n,): written dates as days since 1970, with NaN where a cell is no date."""
    days = np.full(len(text), np.nan)
    for pattern, parse in (
        (_YEAR_FIRST, _parse_iso),
        (_YEAR_LAST, _parse_year_last),
        (_WITH_MONTH_NAME, _parse_each_cell),
    ):
        rows = text.str.fullmatch(pattern).to_numpy(bool)
        if rows.any():
            days[rows] = to_days(parse(text[rows]))
    return days


def _parse_iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")


def _parse_each_cell(text: pd.Series, day_first: bool = False) -> pd.Series:
    return pd.to_datetime(text, format="mixed", dayfirst=day_first, utc=True, errors="coerce")


def _parse_year_last(text: pd.Series) -> pd.Series:
    """Parse dates such as 01/02/2024, with one order of day and month for the whole column.

    A number above 12 shows the order. Without one, dates written with points are day first.
    """
    parts = text.str.extract(_YEAR_LAST)
    first = parts[0].astype(int)
    separators = parts[1]
    second = parts[2].astype(int)
    day_first = (first > 12).any()
    month_first = (second > 12).any()
    if day_first and month_first:
        raise _order_error(text[second > 12], "is month first, unlike other rows")
    order_is_known = day_first or month_first or (separators == ".").all()
    if not order_is_known and (first != second).any():
        raise _order_error(text[first != second], "could be day or month first")
    return _parse_each_cell(text, day_first=not month_first)


def _order_error(examples: pd.Series, problem: str) -> InputError:
    return InputError(
        f"column {examples.name!r} has the date {examples.iloc[0]!r} in row {examples.index[0]}, "
        f"which {problem}. Write dates as 2024-01-31, or exclude the column"
    )
