"""Parse a very wide table of numbers row by row, with Arrow.

pandas pays a fixed cost for each column, which dominates when there are tens of thousands. This
parser handles only the plain case. It gives up on any other, and pandas then reads the file.
"""

import csv
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmlsweep.tables.cells import MISSING

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MISSING_CELLS = pa.array(MISSING)


def parse(lines: Iterable[bytes], separator: str, first_row: list[str]) -> pd.DataFrame | None:
    """Parse the body into numbered columns, or return None.

    Each line must have as many fields as `first_row`, and numbers wherever that has them.
    """
    width = len(first_row)
    is_numeric = np.array([cell in MISSING or bool(_NUMBER.fullmatch(cell)) for cell in first_row])
    numeric_columns = np.flatnonzero(is_numeric)
    text_columns = np.flatnonzero(~is_numeric)
    # Text is handled cell by cell in Python, which pays only if there is little of it.
    if len(text_columns) > width / 10:
        return None
    numeric_mask = pa.array(is_numeric)
    text_indices = pa.array(text_columns)

    numeric_rows = []
    text_rows = []
    for line in lines:
        if line.strip():
            cells = pc.split_pattern(pa.array([line.rstrip(b"\n")], pa.string()), separator).values
        else:
            cells = pa.array([""] * width)
        if len(cells) != width:
            return None
        numbers = _parse_numbers(cells.filter(numeric_mask))
        texts = cells.take(text_indices).to_pylist()
        # Quotes that do not close within a field hold a separator or a line end.
        if numbers is None or any(text.count('"') % 2 == 1 for text in texts):
            return None
        numeric_rows.append(numbers)
        text_rows.append([_parse_text(text) for text in texts])
    parts = (
        pd.DataFrame(np.array(numeric_rows), columns=numeric_columns, copy=False),
        pd.DataFrame(text_rows, columns=text_columns, dtype=str),
    )
    return pd.concat(parts, axis="columns").sort_index(axis="columns")


def _parse_numbers(cells: pa.Array) -> np.ndarray | None:
    """Convert cells to floats, with NaN for missing ones. Return None if any holds other text."""
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        is_missing = pc.is_in(cells, _MISSING_CELLS)
        if is_missing.true_count == 0:
            return None
        # Unlike "nan", this spelling is not in MISSING, so the second attempt is the last.
        return _parse_numbers(pc.if_else(is_missing, "+nan", cells))


def _parse_text(cell: str) -> str | None:
    """Remove a cell's quotes. Return None if it is missing."""
    if '"' in cell:
        # The file has been cleared of this delimiter, so the cell stays one field.
        cell = next(csv.reader([cell], delimiter="\0", skipinitialspace=True))[0]
    return None if cell.lstrip() in MISSING else cell
