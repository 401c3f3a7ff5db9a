"""What the cells of one column mean: numbers, dates, categories or nothing."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from string import ascii_letters

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables import dates

# These mark a missing value anywhere. "None" can be a category, so only among numbers.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
# Stata and SAS tell kinds of missing value apart as .a to .z.
_KINDS = tuple(f".{letter}" for letter in ascii_letters + "_")
_ERROR_CELLS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
_MISSING_NUMBER = (*MISSING, *_KINDS, *_ERROR_CELLS, "na", "Na", "None", "?")
_THOUSANDS = {".": "[, \u00a0\u202f']", ",": "[. \u00a0\u202f']"}
_NUMBER = {
    mark: rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][+-]?[0-9]+)?|[+-]?(inf|Inf|INF|infinity|Infinity)"
    for mark, thousands in _THOUSANDS.items()
}
# The key in a frame's `attrs` of the decimal mark that its file was found to use.
DECIMAL_MARK = "decimal_mark"
UNSAVED_FORMULA = "=(no saved value)"
_YES = {"yes", "y", "true", "t", "treated", "treatment", "treat", "exposed", "intervention"}
_YES |= {"active", "ja", "oui", "sí", "si", "sim", "wahr", "vrai", "on", "with", "eligible"}
_NO = {"no", "n", "false", "f", "control", "untreated", "unexposed", "placebo", "none", "nein"}
_NO |= {"non", "não", "falsch", "faux", "off", "without", "ineligible", "comparison"}
_NO |= {"usual care", "standard care", "standard", "sham", "waitlist", "never", "baseline"}
_NEGATION = r"(un|in|im|ir|il|dis|non|not|no|never|without)[ _-]?"
# Text that starts with a digit and has more values than this is a quantity, not a set of bands.
MAX_BANDS = 20


def tidy(label: object) -> str:
    """A name or a level as people read it, whatever its spaces and Unicode form."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if isinstance(label, str) and label.isascii() and label.isalnum():
        return label
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


@dataclass(frozen=True)
class Categories:
    """Each row's index into `levels`, or −1 where it is missing."""

    codes: np.ndarray
    levels: tuple[str, ...]

    def at(self, rows: np.ndarray) -> "Categories":
        """These rows, and only the levels that they have."""
        codes = self.codes[rows]
        present = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(present, codes))
        return Categories(codes, tuple(self.levels[code] for code in present))

    def positive(self) -> int:
        """Which of two levels means yes: by its word, or else the later one."""
        first, second = map(str.casefold, self.levels)
        return int(_affirms(second, first) >= _affirms(first, second))


def _affirms(word: str, other: str) -> int:
    """1 for a word that means yes, and −1 for one that means no or negates the `other`."""
    negates = re.fullmatch(_NEGATION + re.escape(other), word) is not None
    starts = re.match(r"(no|not|non|never|without)[ _-]|control|placebo", word) is not None
    return (word in _YES) - (word in _NO or negates or starts)


Column = np.ndarray | Categories


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def at(column: Column, rows: np.ndarray) -> Column:
    return column.at(rows) if isinstance(column, Categories) else column[rows]


def categories(cells: pd.Series, declared: bool) -> Categories:
    """Unless the column was `declared` categorical, two spellings of one level are refused."""
    codes, distinct = pd.factorize(cells)
    labels = [tidy(value) for value in distinct]
    if UNSAVED_FORMULA in labels:
        raise _unsaved(cells)
    # "Yes" and "YES" can only be one level.
    first_spelling = {label.casefold(): label for label in reversed(labels)}
    for i, label in enumerate(labels):
        if len(label) > 1 and (label.casefold() in _YES or label.casefold() in _NO):
            labels[i] = first_spelling[label.casefold()]
    levels = sorted(set(labels).difference(MISSING), key=lambda level: (level.casefold(), level))
    if isinstance(cells.dtype, pd.CategoricalDtype):
        order = {tidy(level).casefold(): i for i, level in enumerate(cells.cat.categories)}
        levels.sort(key=lambda level: order[level.casefold()])
    if not declared:
        _refuse_respellings(cells.name, levels)
    position = {level: code for code, level in enumerate(levels)}
    recoded = np.array([*(position.get(label, -1) for label in labels), -1])
    return Categories(recoded[codes], tuple(levels))


def numbered(cells: pd.Series) -> Categories:
    """Numbers as levels, in their order."""
    codes, distinct = pd.factorize(cells, sort=True)
    return Categories(codes, tuple(map(tidy, distinct.tolist())))


def _refuse_respellings(name: object, levels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(level.casefold().rstrip("."), level)) != level:
            raise InputError(
                f"column {name!r} has both {other!r} and {level!r}. Spell them alike, "
                "or declare the column categorical if they are different levels"
            )


class Reader:
    """Reads the columns of one table, which share a decimal mark."""

    def __init__(self, frame: pd.DataFrame, decimal: str | None, found: str | None) -> None:
        """`decimal` is the user's word, and `found` the mark of the columns already parsed."""
        if decimal not in (None, *_NUMBER):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
        self._frame, self._decimal, self._found = frame, decimal, found

    def read(self, cells: pd.Series) -> Column:
        """Numbers, with NaN where missing and dates in days, or else categories."""
        try:
            column = self._read(cells)
        except (TypeError, UnicodeError):
            raise InputError(
                f"column {cells.name!r} holds neither numbers, dates nor text; exclude it"
            ) from None
        if isinstance(column, np.ndarray) and (infinite := np.isinf(column)).any():
            raise InputError(f"column {cells.name!r} is infinite in row {cells.index[infinite][0]}")
        return column

    def _read(self, cells: pd.Series) -> Column:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        if cells.dtype.kind in "mM":
            return dates.days(cells)
        text = as_text(cells)
        if (text == UNSAVED_FORMULA).any():
            raise _unsaved(cells)
        given = ~text.isin(_MISSING_NUMBER).to_numpy()
        # A number in a cell of its own type has no decimal mark to interpret.
        numbers = _typed_numbers(cells)
        written = given & np.isnan(numbers)
        text = _without_unit(text[written])
        marks = [self._decimal] if self._decimal else list(_NUMBER)
        fits = {mark: text.str.fullmatch(_NUMBER[mark]).to_numpy(bool) for mark in marks}
        if possible := [mark for mark in marks if fits[mark].all()]:
            numbers[written] = self._numbers(text, possible)
            return numbers
        days = dates.written(text)
        if np.isfinite(days).all() and not np.isfinite(numbers).any():
            numbers[written] = days
            return numbers
        readable = max(*fits.values(), np.isfinite(days), key=np.sum)
        if readable.any() or np.isfinite(numbers).any():
            raise _stray(text, readable)
        column = categories(cells, declared=False)
        _refuse_quantities(cells.name, column.levels)
        return column

    def _numbers(self, text: pd.Series, possible: list[str]) -> np.ndarray:
        marked = text[text.str.contains("[.,]")] if len(possible) > 1 else text[:0]
        if marked.empty:
            return _parse(text, possible[0])
        if self._usual_mark is None:
            raise InputError(
                f"column {text.name!r} has {marked.iloc[0]!r} in row {marked.index[0]}, where the "
                "mark may set off decimals or thousands. Say which is the decimal mark, "
                "with --decimal (decimal= in Python)"
            )
        return _parse(text, self._usual_mark)

    @cached_property
    def _usual_mark(self) -> str | None:
        """The decimal mark of the columns that leave no doubt, if they agree."""
        found = {self._found} - {None}
        for _, cells in self._frame.items():
            if cells.dtype.kind == "O":
                text = as_text(cells)
                text = text[~text.isin(_MISSING_NUMBER) & np.isnan(_typed_numbers(cells))]
                fit = [mark for mark, form in _NUMBER.items() if text.str.fullmatch(form).all()]
                found.update(fit if len(fit) == 1 else ())
        return found.pop() if len(found) == 1 else None


def only_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can have no other, if any."""
    for cell in cells:
        fitting = [mark for mark, form in _NUMBER.items() if re.fullmatch(form, cell)]
        if len(fitting) == 1:
            return fitting[0]
    return None


def as_text(cells: pd.Series) -> pd.Series:
    return cells.astype("string[pyarrow]").fillna("").str.strip().str.replace("−", "-")


def _typed_numbers(cells: pd.Series) -> np.ndarray:
    if isinstance(cells.dtype, pd.StringDtype):
        return np.full(len(cells), np.nan)
    return np.array(
        [
            cell if isinstance(cell, Number) and not isinstance(cell, bool) else np.nan
            for cell in cells
        ],
        dtype=float,
    )


def _without_unit(text: pd.Series) -> pd.Series:
    """Drop a currency or per cent sign that every cell has."""
    unit = re.search("[$€£¥%]", text.iloc[0]) if len(text) else None
    if unit and text.str.contains(unit[0], regex=False).all():
        return text.str.replace(unit[0], "", regex=False).str.strip()
    return text


def _parse(text: pd.Series, mark: str) -> np.ndarray:
    plain = text.str.replace(_THOUSANDS[mark], "", regex=True).str.replace(",", ".")
    return plain.astype("float64[pyarrow]").to_numpy(float)


def _unsaved(cells: pd.Series) -> InputError:
    return InputError(
        f"column {cells.name!r} holds formulas with no saved values, the first in row "
        f"{cells.index[cells == UNSAVED_FORMULA][0]}. Open the workbook in a spreadsheet program "
        "and save it again, or exclude the column"
    )


def _stray(text: pd.Series, readable: np.ndarray) -> InputError:
    stray = text if readable.all() else text[~readable]
    more = f" and other text in {len(stray) - 1:,} more" if len(stray) > 1 else ""
    return InputError(
        f"column {text.name!r} holds numbers or dates, but has {stray.iloc[0][:60]!r} in row "
        f"{stray.index[0]}{more}. Correct such cells, name them with --missing-codes "
        "(missing_codes= in Python), or declare the column categorical"
    )


def _refuse_quantities(name: object, levels: tuple[str, ...]) -> None:
    quantities = [level for level in levels if re.match(r"[^\w\s]? ?\d|\w{3,9} \d+, \d{4}", level)]
    if len(quantities) > max(MAX_BANDS, len(levels) / 2):
        raise InputError(
            f"column {name!r} has {len(levels):,} different values such as {quantities[0][:60]!r}. "
            "Write numbers without units and dates as 2024-01-31, leave out an identifier, "
            "or declare the column categorical"
        )
