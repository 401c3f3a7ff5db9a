"""Decide whether a column holds numbers, dates or categories, and convert it.

A column of text holds numbers if all its cells are numbers, and dates if all are dates. If only
some are, it is refused: one "unknown" among ages must not turn them into a category. If none is,
it is a category. Missing cells do not count.
"""

import re
from functools import cached_property
from numbers import Number

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables import dates, written_numbers
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.cells import (
    MISSING_AMONG_NUMBERS,
    UNSAVED_FORMULA,
    as_text,
    unsaved_formula_error,
)
from dmlsweep.tables.written_numbers import DECIMAL_MARKS, is_number

# The key in a frame's `attrs` of the decimal mark that its file was found to use.
DECIMAL_MARK = "decimal_mark"
# With more values than this, levels such as "18-24" or "25 years" are a quantity, not bands of one.
MAX_BANDS = 20
# The start of a number, perhaps after a sign such as $ or <, or of a date such as "May 1, 2024".
_LOOKS_LIKE_QUANTITY = r"[^\w\s]? ?\d|\w{3,9} \d+, \d{4}"

# An array is (n,) floats, with NaN where a value is missing.
Column = np.ndarray | Categories


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


class ColumnReader:
    """Converts the columns of one table, which share a decimal mark."""

    def __init__(self, frame: pd.DataFrame, decimal: str | None, file_mark: str | None) -> None:
        """`decimal` is the mark that the user named, and `file_mark` the one that the file used."""
        if decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
        self._frame = frame
        self._marks = DECIMAL_MARKS if decimal is None else (decimal,)
        self._file_mark = file_mark

    def read(self, cells: pd.Series) -> Column:
        """Convert a column to categories or to finite numbers. Dates become days since 1970."""
        try:
            column = self._convert(cells)
        except (TypeError, UnicodeError):
            raise InputError(
                f"column {cells.name!r} holds neither numbers, dates nor text; exclude it"
            ) from None
        if isinstance(column, np.ndarray) and np.isinf(column).any():
            row = cells.index[np.isinf(column)][0]
            raise InputError(f"column {cells.name!r} is infinite in row {row}")
        return column

    def _convert(self, cells: pd.Series) -> Column:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        if cells.dtype.kind in "mM":
            return dates.to_days(cells)
        return self._convert_text(cells)

    def _convert_text(self, cells: pd.Series) -> Column:
        text = as_text(cells)
        if (text == UNSAVED_FORMULA).any():
            raise unsaved_formula_error(cells)
        values = _typed_numbers(cells)
        has_typed_numbers = np.isfinite(values).any()
        to_parse = _needs_parsing(text, values)
        text = written_numbers.without_unit(text[to_parse])

        is_number_under = {mark: is_number(text, mark) for mark in self._marks}
        possible_marks = [mark for mark in self._marks if is_number_under[mark].all()]
        if possible_marks:
            values[to_parse] = written_numbers.parse(text, self._choose_mark(text, possible_marks))
            return values

        days = dates.parse_days(text)
        is_date = np.isfinite(days)
        if is_date.all() and not has_typed_numbers:
            values[to_parse] = days
            return values

        # The reading that suits the most cells shows which ones are out of place.
        readable = max(*is_number_under.values(), is_date, key=np.sum)
        if readable.any() or has_typed_numbers:
            raise _stray_text_error(text, readable)
        column = Categories.from_text(cells, declared=False)
        _refuse_quantity_as_text(cells.name, column.levels)
        return column

    def _choose_mark(self, text: pd.Series, possible_marks: list[str]) -> str:
        """Choose among the decimal marks under which all of the column's cells are numbers."""
        if len(possible_marks) == 1:
            return possible_marks[0]
        ambiguous = text[text.str.contains("[.,]")]
        if ambiguous.empty:
            return possible_marks[0]
        if self._table_mark is None:
            raise InputError(
                f"column {text.name!r} has {ambiguous.iloc[0]!r} in row {ambiguous.index[0]}, "
                "where the mark may set off decimals or thousands. Say which is the decimal mark, "
                "with --decimal (decimal= in Python)"
            )
        return self._table_mark

    @cached_property
    def _table_mark(self) -> str | None:
        """The decimal mark of the file and of all unambiguous columns, if they agree."""
        marks = set() if self._file_mark is None else {self._file_mark}
        for _, cells in self._frame.items():
            if cells.dtype.kind == "O":
                text = as_text(cells)
                text = text[_needs_parsing(text, _typed_numbers(cells))]
                possible_marks = [mark for mark in DECIMAL_MARKS if is_number(text, mark).all()]
                if len(possible_marks) == 1:
                    marks.add(possible_marks[0])
        return marks.pop() if len(marks) == 1 else None


def _typed_numbers(cells: pd.Series) -> np.ndarray:
    """(n,): the cells that are stored as numbers among text, as in a workbook. Others are NaN."""
    if isinstance(cells.dtype, pd.StringDtype):
        return np.full(len(cells), np.nan)
    return np.array(
        [
            cell if isinstance(cell, Number) and not isinstance(cell, bool) else np.nan
            for cell in cells
        ],
        dtype=float,
    )


def _needs_parsing(text: pd.Series, typed_numbers: np.ndarray) -> np.ndarray:
    """(n,): whether each cell is neither missing nor already a number."""
    return ~text.isin(MISSING_AMONG_NUMBERS).to_numpy() & np.isnan(typed_numbers)


def _stray_text_error(text: pd.Series, readable: np.ndarray) -> InputError:
    # If all are readable, they are dates among typed numbers.
    stray = text if readable.all() else text[~readable]
    more = f" and other text in {len(stray) - 1:,} more" if len(stray) > 1 else ""
    return InputError(
        f"column {text.name!r} holds numbers or dates, but has {stray.iloc[0][:60]!r} in row "
        f"{stray.index[0]}{more}. Correct such cells, name them with --missing-codes "
        "(missing_codes= in Python), or declare the column categorical"
    )


def _refuse_quantity_as_text(name: object, levels: tuple[str, ...]) -> None:
    """Refuse a column such as "25 years", "31 years", …, which would get a dummy for each value."""
    quantities = [level for level in levels if re.match(_LOOKS_LIKE_QUANTITY, level)]
    if len(quantities) > max(MAX_BANDS, len(levels) / 2):
        raise InputError(
            f"column {name!r} has {len(levels):,} different values such as {quantities[0][:60]!r}. "
            "Write numbers without units and dates as 2024-01-31, leave out an identifier, "
            "or declare the column categorical"
        )
