"""The odds of a term, before the data speak. What other terms use is likelier than what is new."""

from math import lgamma, log

import numpy as np

from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_DOWN,
    HINGE_UP,
    LINE,
    SHAPES,
    Grid,
    SplineTerm,
)

# What each factor multiplies a term's odds by, beside its own chance.
_PER_FACTOR = 0.5
# The first shares of the columns, and of a column's factors, weigh as much as this many uses.
_USES_OF_COLUMNS, _USES_OF_FACTORS = 10.0, 3.0


class Prior:
    """`shares` are the columns' chances before any is used. `generosity` is in log odds."""

    def __init__(self, grid: Grid, shares: np.ndarray, generosity: float) -> None:
        self.generosity = generosity
        self.by_column, self.total = _USES_OF_COLUMNS * shares, _USES_OF_COLUMNS
        self.by_factor = [_USES_OF_FACTORS * _first_shares(grid, j) for j in range(grid.p)]
        self.factor_totals = [_USES_OF_FACTORS] * grid.p

    def count(self, term: SplineTerm, change: int) -> None:
        for column, shape, knot in term:
            self.by_column[column] += change
            self.by_factor[column][shape, knot] += change
            self.factor_totals[column] += change
            self.total += change

    def log_odds(self, term: SplineTerm) -> float:
        chances = (self.by_factor[j][shape, knot] * self._scale(j) for j, shape, knot in term)
        return self.generosity + lgamma(len(term) + 1) + sum(map(log, chances))

    def of_further_factors(self, term: SplineTerm, column: int) -> np.ndarray:
        """By shape and knot, what one more factor multiplies the term's odds by."""
        return self.by_factor[column] * ((len(term) + 1) * self._scale(column))

    def _scale(self, column: int) -> float:
        return _PER_FACTOR * self.by_column[column] / self.total / self.factor_totals[column]


def _first_shares(grid: Grid, column: int) -> np.ndarray:
    count = len(grid.levels[column])
    shares = np.zeros((len(SHAPES), count))
    shares[:HINGE_UP, 1:] = 1
    if count > 2:
        shares[[HINGE_UP, HINGE_DOWN], 1:-1] = shares[LINE] = 1
        # The plain column is as likely as all its steps.
        shares[LINE, grid.central_line(column).knot] += 2 * count
    return shares / (shares.sum() or 1)
