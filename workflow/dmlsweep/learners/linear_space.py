"""Ridge-type fits on some rows, worked in the smaller of column space and row space."""

from functools import cached_property

import numpy as np

from dmlsweep.learners.controls import Controls


class LinearSpace:
    """The centred columns at `rows`, and a constant.

    A solution holds a coefficient for each column or, when there are fewer rows, for each row.
    """

    def __init__(self, controls: Controls, rows: np.ndarray) -> None:
        self.controls, self.rows = controls, rows
        self.dual = controls.p >= len(rows)
        if self.dual:
            self._centre = controls.row_products[rows].mean(axis=0)
        else:
            self._centre = controls.columns @ controls.spread([rows], [np.ones(1)])[0]

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """What a solution multiplies to give the fit at `rows`."""
        if self.dual:
            products = self.controls.row_products[self.rows][:, rows]
            own = self._centre[self.rows]
            products -= self._centre[rows]
            products -= (own - own.mean() - 1)[:, None]
            return products
        terms = np.ones((self.controls.p + 1, len(rows)), np.float32)
        np.subtract(self.controls.take(rows), self._centre[:, None], out=terms[1:])
        return terms

    @cached_property
    def own_terms(self) -> np.ndarray:
        return self.terms(self.rows)

    @cached_property
    def system(self) -> np.ndarray:
        """The matrix of the normal equations, before the penalty joins its diagonal."""
        return self.own_terms if self.dual else self.own_terms @ self.own_terms.T

    def right_side(self, target: np.ndarray) -> np.ndarray:
        target = target.astype(np.float32)
        return target if self.dual else self.own_terms @ target
