"""A column to predict, in a form that does not depend on its units, offset or coding.

A learner makes discrete choices, of a split or a penalty, which the last bit of the target can tip.
So that y and a + by lead to the same choices, for any b ≠ 0, standardising is not enough: the sign
is fixed by the values, and the result is rounded.
"""

from dataclasses import dataclass

import numpy as np

from dmlsweep.core.standardise import mean_and_sd

# Standardised values are rounded to multiples of this. It is far above the rounding error that a
# change of units leaves, and far below any noise in the data.
_RESOLUTION = 2.0**-16


@dataclass(frozen=True, eq=False)
class Target:
    """Learners read `values`, and `original` is offset + unit · values, up to their rounding."""

    # Both are (n,).
    original: np.ndarray
    values: np.ndarray
    # Whether the column has at most two values, which are then coded as 0 and 1.
    binary: bool
    offset: float = 0.0
    unit: float = 1.0

    @classmethod
    def standardised(cls, original: np.ndarray) -> "Target":
        """Code two values as 0 and 1, or give any other column a mean of 0 and an SD of 1.

        The sign is such that the first change of value, going down the rows, is a rise. So a binary
        target is 0 in the first row, whichever level that is, and `unit` may be negative.
        """
        differs = original != original[0]
        second_value = original[differs.argmax()]
        first_change = second_value - original[0]
        if np.all(original[differs] == second_value):
            return cls(original, differs.astype(float), True, original[0], first_change or 1.0)
        (mean,), (sd,) = mean_and_sd(original)
        unit = np.copysign(sd, first_change)
        values = np.round((original - mean) / unit / _RESOLUTION) * _RESOLUTION
        return cls(original, values, False, mean, unit)

    def from_original(self, predictions: np.ndarray) -> np.ndarray:
        """Convert from the column's units to those of `values`."""
        return (predictions - self.offset) / self.unit

    def to_original(self, predictions: np.ndarray) -> np.ndarray:
        """Convert from the units of `values` to the column's."""
        return self.offset + self.unit * predictions
