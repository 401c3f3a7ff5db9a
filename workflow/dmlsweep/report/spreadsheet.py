"""CSV files that are safe to open in a spreadsheet.

Names and error messages come from users' code, and a spreadsheet would run one that starts like a
formula. An apostrophe before such text makes it plain.
"""

import re

import pandas as pd

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_csv(frame: pd.DataFrame) -> bytes:
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = frame[name].astype(object).map(_escape_formula)
    return safe.rename(columns=_escape_formula).to_csv(index=False).encode()


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and _FORMULA_START.match(value):
        return f"'{value}"
    return value
