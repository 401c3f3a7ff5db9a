"""Cells that stand for a missing value, and the rows that go for want of one."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables.columns import as_text, tidy

MAX_DROPPED_SHARE = 0.3


def without_codes(
    frame: pd.DataFrame, codes: Iterable[object], identifiers: Collection[str | None]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The table with the `codes` emptied, and how many cells that was in each column.

    Among `identifiers`, a number between the column's other values is one of them, like unit 999.
    """
    words = as_text(pd.Series([tidy(code) for code in codes], dtype=object))
    numbers = pd.to_numeric(words, errors="coerce").dropna().to_numpy(float)
    # A file may hold its numbers in single precision.
    numbers = np.union1d(numbers, numbers.astype(np.float32))
    if words.empty:
        return frame, {}
    coded = frame.isin(numbers).to_numpy(copy=True)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "iuf":
            text = as_text(frame.iloc[:, place])
            # The code may have been saved as 999.0 or as 999,00.
            whole = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
            coded[:, place] = whole.str.casefold().isin(words.str.casefold()) | text.isin(words)
        elif frame.columns[place] in identifiers:
            cells = frame.iloc[:, place]
            others = cells[~coded[:, place]]
            coded[:, place] &= ~cells.between(others.min(), others.max()).to_numpy(bool, False, 0)
    counts = zip(frame.columns, coded.sum(axis=0).tolist(), strict=True)
    return frame.mask(coded), {name: count for name, count in counts if count}


def refuse_losing_many(lost: int, rows: int, missing: Mapping[str, int], asked: bool) -> None:
    if lost == rows or (not asked and lost > MAX_DROPPED_SHARE * rows):
        worst = sorted(missing, key=lambda name: -missing[name])[:5]
        raise InputError(
            f"{lost:,} of {rows:,} rows ({lost / rows:.0%}) have a missing value: "
            f"{', '.join(f'{name!r} in {missing[name]:,}' for name in worst)}. "
            f"More than {MAX_DROPPED_SHARE:.0%} are not dropped unasked. Leave out such controls, "
            "or choose --missing drop or --missing impute (missing= in Python)"
        )
