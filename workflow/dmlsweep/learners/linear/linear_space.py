"""Ridge-type fits on some rows, worked in the smaller of column space and row space."""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import ssyrk

from dmlsweep.learners.controls import Controls, Scaling, chunks
from dmlsweep.learners.weights import Weights, mean, on_rows, roots, weighted

# From this many columns on, a subset's Gram matrix is found by subtraction. The ridge then exceeds
# the rounding error by far.
_FEWEST_COLUMNS_TO_SUBTRACT = 100
# Sets of up to this share of the rows, such as two folds or a rare arm, have little in common.
_MOST_SHARE_APART = 0.55
_COLUMNS_AT_ONCE = 640


def _centring(origin: np.ndarray) -> Scaling:
    return Scaling(origin, np.ones(len(origin), np.float32))


def _products_among(controls: Controls, rows: np.ndarray) -> np.ndarray:
    """Some columns at a time, as a copy of all would cost memory."""
    upper = np.zeros((len(rows), len(rows)), np.float32, order="F")
    for start in range(0, controls.p, _COLUMNS_AT_ONCE):
        block = controls.take(rows, np.arange(start, min(start + _COLUMNS_AT_ONCE, controls.p)))
        upper = ssyrk(1, block.T, beta=1, c=upper, overwrite_c=True)
    for row in range(len(rows)):
        upper[row + 1 :, row] = upper[row, row + 1 :]
    return upper.T


class _RowProducts:
    """The products with each other of the rows at `scope`."""

    def __init__(self, controls: Controls, scope: np.ndarray) -> None:
        if len(scope) > _MOST_SHARE_APART * controls.n:
            scope, matrix = np.arange(controls.n), controls.row_products
        else:
            matrix = _products_among(controls, scope)
        self.scope, self.lines = scope, Controls(matrix)
        # Each row's place in the matrix, or −1.
        self.places = np.full(controls.n, -1)
        self.places[scope] = np.arange(len(scope))


class LinearSpace:
    """The centred columns at `rows`, and a constant.

    A solution holds a coefficient for each column or, when there are fewer rows, for each row.
    Under sample `weights` (of all rows), its own rows are scaled by their roots.
    """

    def __init__(
        self,
        controls: Controls,
        rows: np.ndarray,
        weights: Weights = None,
        products: _RowProducts | None = None,
    ) -> None:
        self.controls, self.rows, self._all_weights = controls, rows, weights
        self.weights = on_rows(weights, rows)
        self._roots = roots(self.weights)
        self.dual = controls.p >= len(rows)
        self._products = (products or _RowProducts(controls, rows)) if self.dual else None
        (self._shares,) = controls.shares([rows], weights)

    @cached_property
    def _centre(self) -> np.ndarray:
        return self.controls.columns @ self._shares

    def without(self, held: np.ndarray) -> "LinearSpace":
        """The space of its other rows."""
        rest = self.rows[~np.isin(self.rows, held)]
        space = LinearSpace(self.controls, rest, self._all_weights, self._products)
        wide = self.controls.p >= _FEWEST_COLUMNS_TO_SUBTRACT
        if wide and not space.dual and self.weights is None:
            shift = (
                np.sqrt(len(rest), dtype=np.float32)
                * np.r_[np.float32(0), space._centre - self._centre]
            )
            lost = np.column_stack([self._terms(held), shift])
            space.system = self.system - lost @ lost.T
            space.system[0, 1:] = space.system[1:, 0] = 0
        return space

    def fitted(self, solutions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each solution's fit at `rows`."""
        if self._products is None:
            return solutions @ self._terms(rows)
        scaled, products = weighted(solutions, self._roots), self._products
        constants = scaled.sum(axis=1, keepdims=True)
        # Loadings that add up to zero centre the columns.
        loadings = -constants * self._shares
        loadings[:, self.rows] += scaled
        fits = np.zeros_like(loadings)
        if products.places[rows].min(initial=0) < 0:
            for part in chunks(self.controls.p, self.controls.n):
                block = self.controls.columns[part]
                fits += [block @ line @ block for line in loadings]
        else:
            fits[:, products.scope] = loadings[:, products.scope] @ products.lines.columns
        return fits[:, rows] + (constants - (fits @ self._shares)[:, None])

    def _terms(self, rows: np.ndarray) -> np.ndarray:
        terms = np.empty((self.controls.p + 1, len(rows)), np.float32)
        terms[0] = 1
        self.controls.take(rows, scaling=_centring(self._centre), out=terms[1:])
        return terms

    @cached_property
    def own_terms(self) -> np.ndarray:
        """What a solution multiplies to give the fit at its own rows."""
        if self._products is None:
            return weighted(self._terms(self.rows), self._roots)
        lines, places = self._products.lines, self._products.places[self.rows]
        centre = lines.columns @ self._shares[self._products.scope]
        origin = centre - np.float32(mean(centre[places], self.weights) + 1)
        products = lines.take(places, places, _centring(origin))
        products -= centre[places]
        return weighted(weighted(products.T, self._roots).T, self._roots)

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
