"""The spline terms, and the grid of knots on which they are built.

Each column is cut into at most 256 levels, and every knot lies at a level. The search then needs
only sums by level, as a histogram-based tree does.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.levels import codes_of, means_within
from dmlsweep.core.standardise import mean_and_sd

# The shapes of a factor of x with a knot at k. They index tables, and the steps come first.
STEP_UP = 0  # x ≥ k
STEP_DOWN = 1  # x < k
HINGE_UP = 2  # max(x − k, 0)
HINGE_DOWN = 3  # min(x − k, 0)
LINEAR = 4  # x − k
SHAPES = (STEP_UP, STEP_DOWN, HINGE_UP, HINGE_DOWN, LINEAR)

# More rows can locate a knot more finely.
_ROWS_PER_LEVEL = 6
# Even on a small table, a column rounded to its levels must stay close to the column.
_FEWEST_LEVELS = 32
# A code must fit in one byte.
_MOST_LEVELS = 256
# Terms are evaluated on about this many values at a time, which take 32 MB.
_BLOCK_VALUES = 1 << 22


class SplineFactor(NamedTuple):
    column: int
    shape: int
    # The index of the level at which the knot lies.
    knot: int


# A product of factors, which are sorted. The empty product is the constant.
SplineTerm = tuple[SplineFactor, ...]


@dataclass(frozen=True, eq=False)
class SplineGrid:
    """p columns on n rows, both as they are and cut into levels."""

    # (p, n), in single precision.
    columns: np.ndarray
    # (p, n): the index of each value's level.
    codes: np.ndarray
    # For each column, its mean within each of its levels, in rising order.
    levels: list[np.ndarray]

    @classmethod
    def from_columns(cls, columns: np.ndarray) -> "SplineGrid":
        columns = columns.astype(np.float32, copy=False)
        count = min(max(columns.shape[1] // _ROWS_PER_LEVEL, _FEWEST_LEVELS), _MOST_LEVELS)
        codes = np.array([_level_codes(column, count).astype(np.uint8) for column in columns])
        levels = [means_within(x, level) for x, level in zip(columns, codes, strict=True)]
        return cls(columns, codes, levels)

    @property
    def p(self) -> int:
        return self.codes.shape[0]

    @property
    def n(self) -> int:
        return self.codes.shape[1]

    def take(self, rows: np.ndarray) -> "SplineGrid":
        """A copy of these rows. The levels stay, so a term means the same on both grids."""
        columns = self.columns.take(rows, axis=1)
        return SplineGrid(columns, self.codes.take(rows, axis=1), self.levels)

    def with_columns(self, columns: np.ndarray) -> "SplineGrid":
        """This grid, followed by further columns (k, n)."""
        further = SplineGrid.from_columns(columns)
        return SplineGrid(
            np.vstack([self.columns, further.columns]),
            np.vstack([self.codes, further.codes]),
            self.levels + further.levels,
        )

    def linear_factor(self, column: int) -> SplineFactor:
        """The factor that is closest to a centred column itself: x − k, with k nearest to zero."""
        return SplineFactor(column, LINEAR, int(np.abs(self.levels[column]).argmin()))

    def values_by_level(self, factor: SplineFactor) -> np.ndarray:
        """(levels,): the factor's value at each level of its column."""
        levels = self.levels[factor.column]
        return self._evaluate(factor, levels, np.arange(len(levels)))

    def rounded_values(self, term: SplineTerm) -> np.ndarray:
        """(n,): the term with each column rounded to its levels, as the search sees it."""
        product = np.ones(self.n)
        for factor in term:
            product *= self.values_by_level(factor).take(self.codes[factor.column])
        return product

    def values(self, terms: list[SplineTerm]) -> np.ndarray:
        """(terms, n): the terms on the columns as they are."""
        factors = {
            factor: self._evaluate(factor, self.columns[factor.column], self.codes[factor.column])
            for factor in set().union(*terms)
        }
        products = np.ones((len(terms), self.n))
        for product, term in zip(products, terms, strict=True):
            for factor in term:
                product *= factors[factor]
        return products

    def _evaluate(self, factor: SplineFactor, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if factor.shape == STEP_UP:
            return codes >= factor.knot
        if factor.shape == STEP_DOWN:
            return codes < factor.knot
        from_knot = x - self.levels[factor.column][factor.knot]
        if factor.shape == HINGE_UP:
            return np.maximum(from_knot, 0)
        if factor.shape == HINGE_DOWN:
            return np.minimum(from_knot, 0)
        return from_knot


def dummy_factor(column: int) -> SplineFactor:
    """The factor that equals a column of zeros and ones."""
    return SplineFactor(column, STEP_UP, 1)


def row_blocks(rows: np.ndarray, width: int) -> list[np.ndarray]:
    """Split the row numbers into blocks on which `width` columns take little memory."""
    return [rows[block] for block in blocks(len(rows), _BLOCK_VALUES // width)]


def winsorised(columns: np.ndarray) -> np.ndarray:
    """Columns (p, n) with their outliers pulled in, and standardised again.

    A term that is fitted in one arm would otherwise extrapolate to an outlier in the other. Without
    its ⌈√n / 8⌉ lowest and highest values a column spans a range, and it is clipped at one such
    range beyond either end. If that range is zero, as for a rare dummy, nothing is clipped.
    """
    trimmed = int(np.ceil(np.sqrt(columns.shape[1]) / 8))
    ends = [trimmed, -1 - trimmed]
    low, high = np.hsplit(np.partition(columns, ends, axis=1)[:, ends], 2)
    margin = np.where(high > low, high - low, np.inf)
    clipped = columns.clip(low - margin, high + margin)
    # The mean is summed in double precision, though the columns stay in single.
    clipped -= clipped.mean(axis=1, keepdims=True, dtype=float)
    _, sd = mean_and_sd(clipped)
    return clipped / sd


def _level_codes(column: np.ndarray, count: int) -> np.ndarray:
    """(n,): each value's level, of about `count`.

    The cuts are evenly spaced on a blend of rank (two thirds) and value (one third). Cuts by rank
    alone would lump a long tail together, and cuts by value alone the bulk.
    """
    distinct, codes, sizes = np.unique(column, return_inverse=True, return_counts=True)
    if len(distinct) <= count:
        return codes
    rank = (np.cumsum(sizes) - sizes / 2) / len(column)
    blend = (2 * rank + (distinct - distinct[0]) / np.ptp(distinct)) / 3
    return codes_of((blend * count).astype(int))[codes]
