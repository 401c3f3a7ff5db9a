"""Missing values: the user's codes for them, such as 999, and how many rows may be dropped."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables.cells import as_text, tidy

# Past this share the complete rows may be a very different sample, so the user must choose.
MAX_DROPPED_SHARE = 0.3


def blank_missing_codes(
    frame: pd.DataFrame, codes: Iterable[object], identifiers: Collection[str | None]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Empty the cells that hold one of the `codes`. Also return their count in each column.

    In the columns named by `identifiers`, a number within the range of the other values is kept:
    999 may simply be the unit between 998 and 1000.
    """
    words = as_text(pd.Series([tidy(code) for code in codes], dtype=object))
    if words.empty:
        return frame, {}
    numbers = pd.to_numeric(words, errors="coerce").dropna().to_numpy(float)
    # A file may hold its numbers in single precision.
    numbers = np.union1d(numbers, numbers.astype(np.float32))

    is_code = frame.isin(numbers).to_numpy(copy=True)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "iuf":
            text = as_text(frame.iloc[:, j])
            # The code may have been saved as 999.0 or as 999,00.
            whole = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)
            is_code[:, j] = whole.str.casefold().isin(words.str.casefold()) | text.isin(words)
        elif frame.columns[j] in identifiers:
            cells = frame.iloc[:, j]
            others = cells[~is_code[:, j]]
            in_range = cells.between(others.min(), others.max()).to_numpy(bool, na_value=False)
            is_code[:, j] &= ~in_range
    counts = zip(frame.columns, is_code.sum(axis=0).tolist(), strict=True)
    return frame.mask(is_code), {name: count for name, count in counts if count}


def refuse_dropping_many(
    dropped: int, n: int, missing_counts: Mapping[str, int], user_chose: bool
) -> None:
    """Refuse to drop all n rows, or a large share unless the user chose how to treat them."""
    if dropped == n or (not user_chose and dropped > MAX_DROPPED_SHARE * n):
        worst = sorted(missing_counts, key=lambda name: -missing_counts[name])[:5]
        listed = ", ".join(f"{name!r} in {missing_counts[name]:,}" for name in worst)
        raise InputError(
            f"{dropped:,} of {n:,} rows ({dropped / n:.0%}) have a missing value: {listed}. "
            f"More than {MAX_DROPPED_SHARE:.0%} are not dropped unasked. Leave out such controls, "
            "or choose --missing drop or --missing impute (missing= in Python)"
        )
