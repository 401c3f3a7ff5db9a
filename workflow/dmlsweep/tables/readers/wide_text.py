"""Parse a very wide table of numbers row by row. pandas pays a fixed cost for each column."""

import csv
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmlsweep.tables.columns import MISSING

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MISSING = pa.array(MISSING)


def parse(lines: Iterable[bytes], separator: str, first: list[str]) -> pd.DataFrame | None:
    """None unless each line has as many fields as the `first` row, and numbers where it has."""
    numeric = np.array([cell in MISSING or bool(_NUMBER.fullmatch(cell)) for cell in first])
    of_numbers, of_text = pa.array(numeric), pa.array(np.flatnonzero(~numeric))
    if len(of_text) > len(first) / 10:
        return None
    numbers, texts = [], []
    for line in lines:
        cells = pc.split_pattern(pa.array([line.rstrip(b"\n")], pa.string()), separator).values
        if not line.strip():
            cells = pa.array([""] * len(first))
        if len(cells) != len(first) or (values := _numbers(cells.filter(of_numbers))) is None:
            return None
        # Quotes that do not close within a field hold a separator or a line end.
        if any(cell.count('"') % 2 for cell in cells.take(of_text).to_pylist()):
            return None
        numbers.append(values)
        texts.append(list(map(_text, cells.take(of_text).to_pylist())))
    parts = (
        pd.DataFrame(np.array(numbers), columns=np.flatnonzero(numeric), copy=False),
        pd.DataFrame(texts, columns=np.flatnonzero(~numeric), dtype=str),
    )
    return pd.concat(parts, axis="columns").sort_index(axis="columns")


def _numbers(cells: Any) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        gaps = pc.is_in(cells, _MISSING)
        return _numbers(pc.if_else(gaps, "+nan", cells)) if gaps.true_count else None


def _text(cell: str) -> str | None:
    text = (
        next(csv.reader([cell], delimiter="\0", skipinitialspace=True))[0] if '"' in cell else cell
    )
    return None if text.lstrip() in MISSING else text
