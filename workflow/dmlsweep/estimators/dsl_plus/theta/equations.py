"""The two equations that a confounder shows in: the treatment's, and the outcome's given it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.clustering import Clustering
from dmlsweep.core.span import Span
from dmlsweep.estimators.linear.coefficients import checked_residual

# A control must show its worth by a χ² in proportion to the share of the precision that it costs,
# up to one that chance gives once in 15,000. Beyond that the price rises with the logarithm,
# since an estimate from a handful of rows has heavy tails.
_FULL_PRICE, _PRICE_OF_LOG = 16, 5
# No block of lines holds much more than this many values, unless it has only a few lines.
_MOST_VALUES, _FEW_LINES = 10_000_000, 24


def most_lines(n: int) -> int:
    """This bounds the memory, and the time for each row of a long table."""
    return max(_MOST_VALUES // n, _FEW_LINES)


def required_chi_square(inflation: np.ndarray | float) -> np.ndarray:
    """The χ² that a control needs, if it multiplies the variance by `inflation`."""
    return np.maximum(_FULL_PRICE * (1 - 1 / inflation), _PRICE_OF_LOG * np.log(inflation))


class Cut(NamedTuple):
    """1 where a column passes the knot and 0 elsewhere, less the offset."""

    column: int
    knot: float
    offset: float = 0.0


class Term(NamedTuple):
    values: np.ndarray
    # One for each factor. A curve of a fit has none.
    columns: tuple[int, ...]
    # Among how many rivals it was found, and so how easily noise could have put it forward.
    rivals: float = 1
    linear: bool = False
    # Its factors that are steps, and the product of the others, so that knots can be moved.
    cuts: tuple[Cut, ...] = ()
    uncut: np.ndarray | float = 1.0


def chance(terms: Sequence[Term]) -> float:
    """About the χ² that these terms would reach in pure noise, each as the best of its rivals."""
    return sum(2 * np.log(term.rivals) + 2 for term in terms)


def matrix(terms: Sequence[Term], n: int) -> np.ndarray:
    return np.array([term.values for term in terms], np.float32).reshape(-1, n)


def extend_span(span: Span, lines: np.ndarray) -> Span:
    """A long table's lines go in a few at a time, as each is copied several times on the way."""
    for block in blocks(len(lines), most_lines(span.n) // 3):
        span = span.extended(lines[block].T)
    return span


class Equations(NamedTuple):
    y: np.ndarray
    d: np.ndarray
    clustering: Clustering

    @property
    def n(self) -> int:
        return len(self.y)

    def fitted(self, span: Span) -> tuple[float, np.ndarray]:
        """θ beside `span`, and the residuals of the treatment and of the outcome given it."""
        v, u = checked_residual(self.d, span), span.residual(self.y)
        theta = u @ v / (v @ v)
        return theta, np.array([v, u - theta * v])

    def inflation(self, lines: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """How much heteroskedasticity and clustering widen each line's χ².

        The first counts by its square root: in full, it would hide every heavy-tailed term.
        """
        squares, tiny = np.square(lines), np.finfo(np.float32).tiny
        spread = np.maximum(squares @ np.square(errors, dtype=lines.dtype), tiny)
        expected = np.maximum(squares.sum(axis=1) * errors.var(), tiny)
        factor = np.sqrt(np.maximum(spread / expected, 1))
        if not self.clustering.is_clustered:
            return factor
        totals = [np.square(self.clustering.sums(line * errors)).sum() for line in lines]
        return factor * np.maximum(totals / spread, 1)
