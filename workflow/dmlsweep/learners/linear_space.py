"""Ridge-type fits on some rows, worked in the smaller of column space and row space."""

from functools import cached_property

import numpy as np

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.weights import Weights, mean, on_rows, roots, weighted


class LinearSpace:
    """The centred columns at `rows`, and a constant.

    A solution holds a coefficient for each column or, when there are fewer rows, for each row.
    Under sample `weights` (of all rows), its own rows are scaled by their roots.
    """

    def __init__(self, controls: Controls, rows: np.ndarray, weights: Weights = None) -> None:
        self.controls, self.rows = controls, rows
        self.weights = on_rows(weights, rows)
        self._roots = roots(self.weights)
        self.dual = controls.p >= len(rows)
        if self.dual:
            self._centre = weighted(controls.row_products[rows].T, self.weights).mean(axis=1)
        else:
            self._centre = controls.columns @ controls.shares([rows], weights)[0]

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """What a solution multiplies to give the fit at `rows`."""
        if self.dual:
            products = self.controls.row_products[self.rows][:, rows]
            own = self._centre[self.rows]
            products -= self._centre[rows]
            products -= (own - mean(own, self.weights) - 1)[:, None]
            return weighted(products.T, self._roots).T
        terms = np.ones((self.controls.p + 1, len(rows)), np.float32)
        np.subtract(self.controls.take(rows), self._centre[:, None], out=terms[1:])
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
