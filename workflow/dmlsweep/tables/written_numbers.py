"""Numbers written as text, with a point or a comma as their decimal mark.

The other of the two may set off thousands, so "1,234" is a number under both marks, and "1,5" only
under the comma.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

DECIMAL_MARKS = (".", ",")
# What may set off thousands under each decimal mark: the other mark, a space or an apostrophe.
_THOUSANDS = {".": "[, \u00a0\u202f']", ",": "[. \u00a0\u202f']"}


def _number_pattern(mark: str) -> str:
    grouped_digits = f"[1-9][0-9]{{0,2}}({_THOUSANDS[mark]}[0-9]{{3}})+"
    with_whole_part = f"([0-9]+|{grouped_digits})([{mark}][0-9]*)?"
    only_fraction = f"[{mark}][0-9]+"
    exponent = "([eE][+-]?[0-9]+)?"
    infinity = "(inf|Inf|INF|infinity|Infinity)"
    return f"[+-]?({with_whole_part}|{only_fraction}){exponent}|[+-]?{infinity}"


_NUMBER = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS}


def is_number(text: pd.Series, mark: str) -> np.ndarray:
    """(n,): whether each cell is a number under this decimal mark."""
    return text.str.fullmatch(_NUMBER[mark]).to_numpy(bool)


def parse(text: pd.Series, mark: str) -> np.ndarray:
    """(n,): the values of cells that are all numbers under this decimal mark."""
    plain = text.str.replace(_THOUSANDS[mark], "", regex=True).str.replace(",", ".")
    return plain.astype("float64[pyarrow]").to_numpy(float)


def first_unambiguous_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that is a number under one mark only, if there is one."""
    for cell in cells:
        marks = [mark for mark in DECIMAL_MARKS if re.fullmatch(_NUMBER[mark], cell)]
        if len(marks) == 1:
            return marks[0]
    return None


def without_unit(text: pd.Series) -> pd.Series:
    """Drop a currency or per cent sign that every cell has."""
    if len(text) == 0:
        return text
    unit = re.search("[$€£¥%]", text.iloc[0])
    if unit and text.str.contains(unit[0], regex=False).all():
        return text.str.replace(unit[0], "", regex=False).str.strip()
    return text
