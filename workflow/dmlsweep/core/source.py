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
    # Missing values by control, among the rows that have an outcome and a treatment.
    missing: dict[str, int]
    incomplete_rows: int
    # The levels coded 0 and 1, for the "treatment" and the "outcome" where they were recoded.
    levels: dict[str, tuple[str, str]]
    # Why each of these columns is not a control.
    left_out: dict[str, str]
