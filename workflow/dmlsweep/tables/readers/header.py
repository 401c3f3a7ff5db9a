"""Find a table's header among the titles and notes of a text file or a sheet, and apply it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables.cells import tidy

# The header must be among this many first rows.
HEAD_ROWS = 100


def folded_names(row: Iterable[object]) -> list[str]:
    """The cells of a row that are not empty, tidied and in lower case, to compare with names."""
    return [name.casefold() for name in map(_as_name, row) if name]


def _as_name(cell: object) -> str:
    # Testing for text first spares a wide header many slow calls of `isna`.
    if isinstance(cell, str) or not pd.isna(cell):
        return tidy(cell)
    return ""


def find_header(path: Path, head: Sequence[Sequence[object]], expected: set[str]) -> int:
    """Return the index of the header among the first rows.

    It is the row with the most `expected` names. Ties go to a row that spans the table, then to
    one that is not empty, and then to the earliest.
    """
    rows = [folded_names(row) for row in head]
    if not any(rows):
        raise InputError(f"{path} is empty")
    # A header may lack one name, above the row names. A single cell is a title.
    spanning_width = max(2, max(map(len, rows)) - 1)

    def rank(index: int) -> tuple[int, bool, bool]:
        row = rows[index]
        return len(expected.intersection(row)), len(row) >= spanning_width, len(row) > 0

    return max(range(len(rows)), key=rank)


def apply_header(body: pd.DataFrame, header: Sequence[object]) -> pd.DataFrame:
    """Name the columns, and drop empty rows and the empty columns that have no name."""
    names = np.array(list(map(_as_name, header)), dtype=object)
    has_value = body.notna().to_numpy()
    kept_rows = has_value.any(axis=1)
    kept_columns = (names != "") | has_value.any(axis=0)
    labels = [name if name else f"Unnamed: {j}" for j, name in enumerate(names[kept_columns])]
    return body.loc[kept_rows, kept_columns].set_axis(labels, axis="columns").infer_objects()
