"""Dates, typed or written, as days since 1970."""

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError

_TIME = r"(?:[T ]\s*[0-9]{1,2}:[0-9:.+Z-]+(?: ?[AaPp][Mm])?)?"
_YEAR, _PART, _MONTH = r"(?:[0-9]{4}|[0-9]{2})", "[0-9]{1,2}", r"[A-Za-z]{3,9}\.?"
_YEAR_FIRST = rf"[0-9]{{4}}[-/.]{_PART}[-/.]{_PART}{_TIME}"
_YEAR_LAST = rf"({_PART})([-/.])({_PART})[-/.]({_YEAR})({_TIME})"
_WORDED = rf"(?:{_PART}[ -]?{_MONTH}[ -]?{_YEAR}|{_MONTH} {_PART},? [0-9]{{4}}){_TIME}"


def days(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind == "M":
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    return (cells / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def written(text: pd.Series) -> np.ndarray:
    """NaN where a cell is no date."""
    found = np.full(len(text), np.nan)
    for form, parse in ((_YEAR_FIRST, _iso), (_YEAR_LAST, _year_last), (_WORDED, _by_example)):
        if (rows := text.str.fullmatch(form).to_numpy(bool)).any():
            found[rows] = days(parse(text[rows]))
    return found


def _iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")


def _by_example(text: pd.Series, day_first: bool = False) -> pd.Series:
    return pd.to_datetime(text, format="mixed", dayfirst=day_first, utc=True, errors="coerce")


def _year_last(text: pd.Series) -> pd.Series:
    """A number above 12 shows the order of day and month. With points, the day comes first."""
    parts = text.str.extract(_YEAR_LAST)
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first, month_first = (first > 12).any(), (second > 12).any()
    unsure = not (day_first or month_first or (parts[1] == ".").all())
    if (day_first and month_first) or (unsure and (first != second).any()):
        example = text[(first != second) if unsure else second > 12]
        problem = "could be day or month first" if unsure else "is month first, unlike other rows"
        raise InputError(
            f"column {text.name!r} has the date {example.iloc[0]!r} in row {example.index[0]}, "
            f"which {problem}. Write dates as 2024-01-31, or exclude the column"
        )
    return _by_example(text, day_first=not month_first)
