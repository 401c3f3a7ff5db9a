"""Find a table's header among the titles and notes of a text file or a sheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables.columns import tidy

# The header must be among this many first rows.
HEAD_ROWS = 100


def filled(row: Iterable[object]) -> list[str]:
    return [text.casefold() for cell in row if (text := _name(cell))]


def _name(cell: object) -> str:
    return tidy(cell) if isinstance(cell, str) or not pd.isna(cell) else ""


def header_row(path: Path, head: Sequence[Sequence[object]], wanted: set[str]) -> int:
    """The first row with the most expected names, or else the first that spans the table."""
    rows = [filled(row) for row in head]
    if not any(rows):
        raise InputError(f"{path} is empty")
    spanning = max(2, max(map(len, rows)) - 1)
    return max(
        range(len(rows)),
        key=lambda i: (len(wanted.intersection(rows[i])), len(rows[i]) >= spanning, bool(rows[i])),
    )


def named(body: pd.DataFrame, header: Sequence[object]) -> pd.DataFrame:
    """Name the columns, and drop empty rows and the empty columns that have no name."""
    names = np.array(list(map(_name, header)), dtype=object)
    present = body.notna().to_numpy()
    kept = (names != "") | present.any(axis=0)
    labels = [name or f"Unnamed: {position}" for position, name in enumerate(names[kept])]
    return body.loc[present.any(axis=1), kept].set_axis(labels, axis="columns").infer_objects()
