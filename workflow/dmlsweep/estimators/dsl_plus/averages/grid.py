"""Columns cut into levels, and the terms that are built on them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Of x, at a knot k: x ≥ k, x < k, max(x − k, 0), min(x − k, 0) and x − k.
SHAPES = STEP_UP, STEP_DOWN, HINGE_UP, HINGE_DOWN, LINE = range(5)
_FEWEST_LEVELS, _MOST_LEVELS, _ROWS_PER_LEVEL = 32, 256, 6


class Factor(NamedTuple):
    column: int
    shape: int
    # The level at the knot.
    knot: int


# A product of factors, in their order. The empty one is the constant.
SplineTerm = tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """`columns` is p × n, and `codes` holds each value's place among its column's `levels`."""

    columns: np.ndarray
    codes: np.ndarray
    levels: list[np.ndarray]

    @classmethod
    def of(cls, columns: np.ndarray) -> "Grid":
        columns = columns.astype(np.float32, copy=False)
        count = min(max(columns.shape[1] // _ROWS_PER_LEVEL, _FEWEST_LEVELS), _MOST_LEVELS)
        codes = np.array([_codes(column, count).astype(np.uint8) for column in columns])
        pairs = zip(codes, columns, strict=True)
        return cls(columns, codes, [np.bincount(code, x) / np.bincount(code) for code, x in pairs])

    @property
    def p(self) -> int:
        return self.codes.shape[0]

    @property
    def n(self) -> int:
        return self.codes.shape[1]

    def at(self, rows: np.ndarray) -> "Grid":
        return Grid(self.columns.take(rows, axis=1), self.codes.take(rows, axis=1), self.levels)

    def extended(self, columns: np.ndarray) -> "Grid":
        more = Grid.of(columns)
        codes = np.vstack([self.codes, more.codes])
        return Grid(np.vstack([self.columns, more.columns]), codes, self.levels + more.levels)

    def central_line(self, column: int) -> Factor:
        """Of a centred column."""
        return Factor(column, LINE, int(np.abs(self.levels[column]).argmin()))

    def by_level(self, factor: Factor) -> np.ndarray:
        levels = self.levels[factor.column]
        return self._shaped(factor, levels, np.arange(len(levels)))

    def rounded(self, term: SplineTerm) -> np.ndarray:
        """The term's values with each row at its level, as the search sees them."""
        product = np.ones(self.n)
        for factor in term:
            product *= self.by_level(factor).take(self.codes[factor.column])
        return product

    def values(self, terms: list[SplineTerm]) -> np.ndarray:
        """One line for each term."""
        factors = {
            each: self._shaped(each, self.columns[each.column], self.codes[each.column])
            for each in set().union(*terms)
        }
        lines = np.ones((len(terms), self.n))
        for line, term in zip(lines, terms, strict=True):
            for factor in term:
                line *= factors[factor]
        return lines

    def _shaped(self, factor: Factor, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if factor.shape in (STEP_UP, STEP_DOWN):
            return codes >= factor.knot if factor.shape == STEP_UP else codes < factor.knot
        beyond = x - self.levels[factor.column][factor.knot]
        if factor.shape == LINE:
            return beyond
        return np.maximum(beyond, 0) if factor.shape == HINGE_UP else np.minimum(beyond, 0)


def dummy(column: int) -> Factor:
    """Of a column of zeros and ones."""
    return Factor(column, STEP_UP, 1)


def fenced(columns: np.ndarray) -> np.ndarray:
    """Wild values are pulled in, as a term that is fitted in one arm would carry them to the other.

    The fences lie one range beyond the range of all but a few rows.
    """
    few = int(np.ceil(np.sqrt(columns.shape[1]) / 8))
    low, high = np.partition(columns, [few, -1 - few], axis=1)[:, [few, -1 - few]].T[:, :, None]
    reach = np.where(high > low, high - low, np.inf)
    within = columns.clip(low - reach, high + reach)
    within -= within.mean(axis=1, keepdims=True, dtype=float)
    return within / np.maximum(within.std(axis=1, keepdims=True), np.finfo(np.float32).tiny)


def _codes(column: np.ndarray, count: int) -> np.ndarray:
    """Cut both by rank and by value, so that neither a crowd nor a tail is lumped together."""
    distinct, codes, sizes = np.unique(column, return_inverse=True, return_counts=True)
    if len(distinct) <= count:
        return codes
    rank = (np.cumsum(sizes) - sizes / 2) / len(column)
    place = (2 * rank + (distinct - distinct[0]) / np.ptp(distinct)) / 3
    return np.unique((place * count).astype(int), return_inverse=True)[1][codes]
