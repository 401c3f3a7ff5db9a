"""Where a data set came from."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Source:
    """How a table became a Data: which rows and columns were used, and how they were coded."""

    outcome: str
    treatment: str
    controls: tuple[str, ...]
    # How many columns of x each control fills: more than one for the levels of a category.
    widths: tuple[int, ...]
    cluster: str | None
    # The positions in the table of the rows used.
    rows: np.ndarray = field(repr=False)
    without_outcome_or_treatment: int
    # Missing values by column, among the rows that have an outcome and a treatment.
    missing: dict[str, int]
    incomplete_rows: int
    # The levels coded 0 and 1, for the "treatment" and the "outcome" where they were recoded.
    levels: dict[str, tuple[str, str]]
    # Why each of these columns is not a control.
    left_out: dict[str, str]
    # The columns behind Data's `absorb`, `instruments`, `sample_weight` and `groups`.
    absorbed: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    weights: str | None = None
    by: str | None = None
    zero_weight_rows: int = 0
    # Incomplete rows that were dropped, which under imputation are not all of them.
    dropped_rows: int = 0
    # How many cells of each column held one of the codes for a missing value.
    coded_missing: dict[str, int] = field(default_factory=dict)
    # Readings of the table that were not asked for, and that its owner should know of.
    notes: tuple[str, ...] = ()
