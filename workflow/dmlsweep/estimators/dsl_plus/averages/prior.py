"""The prior odds that a term is in the model, given the other terms.

For a term with K factors they are

    exp(g) · K! · Πₖ ½ P(columnₖ) P(shapeₖ, knotₖ | columnₖ).

g sets how many terms to expect, and K! counts the orders of the factors. Each probability is that
of a Pólya urn, which is a Dirichlet prior integrated out:

    P(column j) = (10 aⱼ + uses of j) / (10 + uses of all columns),
    P(factor f | column j) = (3 b_f + uses of f) / (3 + uses of j),

where a and b are the probabilities before any use. So the search concentrates on the columns and
knots that have proved useful, as with Linero's (2018) prior on the splitting variables of BART.
"""

from math import lgamma, log

import numpy as np

from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_DOWN,
    HINGE_UP,
    LINEAR,
    SHAPES,
    STEP_DOWN,
    STEP_UP,
    SplineGrid,
    SplineTerm,
)

# Each factor multiplies the odds by this too, which favours short terms.
_ODDS_PER_FACTOR = 0.5
# The initial probabilities of the columns weigh as much as this many uses.
_COLUMN_CONCENTRATION = 10.0
# So do those of one column's factors.
_FACTOR_CONCENTRATION = 3.0


class TermPrior:
    """`column_probabilities` (p,) are the aⱼ, and `base_log_odds` is g."""

    def __init__(
        self, grid: SplineGrid, column_probabilities: np.ndarray, base_log_odds: float
    ) -> None:
        self.base_log_odds = base_log_odds
        # The numerators and denominators of the two urns.
        self.column_counts = _COLUMN_CONCENTRATION * column_probabilities
        self.column_total = _COLUMN_CONCENTRATION
        self.factor_counts = [
            _FACTOR_CONCENTRATION * _factor_probabilities(grid, j) for j in range(grid.p)
        ]
        self.factor_totals = [_FACTOR_CONCENTRATION] * grid.p

    def count_uses(self, term: SplineTerm, change: int) -> None:
        """Record that a term joined the model (+1) or left it (−1)."""
        for column, shape, knot in term:
            self.column_counts[column] += change
            self.column_total += change
            self.factor_counts[column][shape, knot] += change
            self.factor_totals[column] += change

    def log_odds(self, term: SplineTerm) -> float:
        factors_log_odds = sum(
            log(self.factor_counts[column][shape, knot] * self._odds_per_count(column))
            for column, shape, knot in term
        )
        return self.base_log_odds + lgamma(len(term) + 1) + factors_log_odds

    def odds_ratios(self, parent: SplineTerm, column: int) -> np.ndarray:
        """(shapes, knots): the odds of the parent times each factor, over those of the parent."""
        return self.factor_counts[column] * ((len(parent) + 1) * self._odds_per_count(column))

    def _odds_per_count(self, column: int) -> float:
        """What turns a factor's count into ½ P(column) P(factor | column)."""
        column_odds = _ODDS_PER_FACTOR * self.column_counts[column] / self.column_total
        return column_odds / self.factor_totals[column]


def _factor_probabilities(grid: SplineGrid, column: int) -> np.ndarray:
    """(shapes, knots): b. It is zero for a factor that is constant, or that repeats another."""
    knots = len(grid.levels[column])
    weights = np.zeros((len(SHAPES), knots))
    weights[[STEP_UP, STEP_DOWN], 1:] = 1
    if knots > 2:
        weights[[HINGE_UP, HINGE_DOWN], 1:-1] = 1
        weights[LINEAR] = 1
        # The plain column is about as likely as all its steps together.
        weights[LINEAR, grid.linear_factor(column).knot] += 2 * knots
    return weights / (weights.sum() or 1)
