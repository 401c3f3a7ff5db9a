"""A column to predict, in a form that does not depend on its units, offset or coding."""

from dataclasses import dataclass

import numpy as np

# Rounding to this share of an SD removes the last trace of the units, which could tip a tie.
_RESOLUTION = 2.0**-16


@dataclass(frozen=True, eq=False)
class Target:
    """`original` is `offset + unit · values`. A two-valued column's values are 0 and 1."""

    original: np.ndarray
    values: np.ndarray
    binary: bool
    offset: float = 0.0
    unit: float = 1.0

    @classmethod
    def standardised(cls, original: np.ndarray) -> "Target":
        differs = original != original[0]
        step = original[differs.argmax()] - original[0]
        if np.all(original[differs] == original[differs.argmax()]):
            return cls(original, differs.astype(float), True, original[0], step or 1.0)
        offset, unit = original.mean(), np.copysign(original.std(), step)
        values = np.round((original - offset) / unit / _RESOLUTION) * _RESOLUTION
        return cls(original, values, False, offset, unit)

    def from_original(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions - self.offset) / self.unit

    def to_original(self, predictions: np.ndarray) -> np.ndarray:
        return self.offset + self.unit * predictions
