"""Ridge-type fits on some rows, worked in the smaller of column space and row space."""

from functools import cached_property

import numpy as np

from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.weights import Weights, mean, on_rows, roots, weighted

# From this many columns on, a subset's Gram matrix is found by subtraction. The ridge then exceeds
# the rounding error by far.
_FEWEST_COLUMNS_TO_SUBTRACT = 100


class LinearSpace:
    """The centred columns at `rows`, and a constant.

    A solution holds a coefficient for each column or, when there are fewer rows, for each row.
    Under sample `weights` (of all rows), its own rows are scaled by their roots.
    """

    def __init__(self, controls: Controls, rows: np.ndarray, weights: Weights = None) -> None:
        self.controls, self.rows, self._all_weights = controls, rows, weights
        self.weights = on_rows(weights, rows)
        self._roots = roots(self.weights)
        self.dual = controls.p >= len(rows)
        self._lines = Controls(controls.row_products) if self.dual else controls
        self._centre = self._lines.columns @ controls.shares([rows], weights)[0]

    def without(self, held: np.ndarray) -> "LinearSpace":
        """The space of its other rows."""
        rest = self.rows[~np.isin(self.rows, held)]
        space = LinearSpace(self.controls, rest, self._all_weights)
        wide = self.controls.p >= _FEWEST_COLUMNS_TO_SUBTRACT
        if wide and not space.dual and self.weights is None:
            shift = (
                np.sqrt(len(rest), dtype=np.float32)
                * np.r_[np.float32(0), space._centre - self._centre]
            )
            lost = np.column_stack([self.terms(held), shift])
            space.system = self.system - lost @ lost.T
            space.system[0, 1:] = space.system[1:, 0] = 0
        return space

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """What a solution multiplies to give the fit at `rows`."""
        ones = np.ones(self._lines.p, np.float32)
        if self.dual:
            origin = self._centre - np.float32(mean(self._centre[self.rows], self.weights) + 1)
            products = self._lines.take(rows, self.rows, Scaling(origin, ones))
            products -= self._centre[rows]
            return weighted(products.T, self._roots).T
        terms = np.empty((self.controls.p + 1, len(rows)), np.float32)
        terms[0] = 1
        self.controls.take(rows, scaling=Scaling(self._centre, ones), out=terms[1:])
        return terms

    @cached_property
    def own_terms(self) -> np.ndarray:
        return weighted(self.terms(self.rows), self._roots)

    def own_fit(self, solution: np.ndarray) -> np.ndarray:
        scaled = solution @ self.own_terms
        return scaled if self._roots is None else scaled / self._roots

    @cached_property
    def system(self) -> np.ndarray:
        """The matrix of the normal equations, before the penalty joins its diagonal."""
        return self.own_terms if self.dual else self.own_terms @ self.own_terms.T

    def right_side(self, target: np.ndarray) -> np.ndarray:
        target = weighted(target, self._roots).astype(np.float32)
        return target if self.dual else self.own_terms @ target
