"""The text of a table's cells: one spelling for names and levels, and what counts as missing."""

import unicodedata
from string import ascii_letters

import pandas as pd

from dmlsweep.errors import InputError

# These mark a missing value in any column.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
# Stata and SAS tell kinds of missing value apart as .a to .z.
_EXTENDED_MISSING = tuple(f".{letter}" for letter in ascii_letters + "_")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
# Among numbers or dates, more words do. Elsewhere "None" can be the level of a category.
MISSING_AMONG_NUMBERS = (
    *MISSING,
    *_EXTENDED_MISSING,
    *_SPREADSHEET_ERRORS,
    "na",
    "Na",
    "None",
    "?",
)
# The workbook reader writes this for a formula with no value. Only using the cell is an error.
UNSAVED_FORMULA = "=(no saved value)"


def tidy(label: object) -> str:
    """Spell a name or a level as people read it, whatever its spaces and Unicode form.

    A whole number has no decimals, so 1.0 and 1 are one level.
    """
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    # A short cut for the many names of a wide table.
    if isinstance(label, str) and label.isascii() and label.isalnum():
        return label
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split())
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def as_text(cells: pd.Series) -> pd.Series:
    """Give each cell as stripped text, with "" if it is missing, and with an ASCII minus sign."""
    return cells.astype("string[pyarrow]").fillna("").str.strip().str.replace("−", "-")


def unsaved_formula_error(cells: pd.Series) -> InputError:
    return InputError(
        f"column {cells.name!r} holds formulas with no saved values, the first in row "
        f"{cells.index[cells == UNSAVED_FORMULA][0]}. Open the workbook in a spreadsheet program "
        "and save it again, or exclude the column"
    )
