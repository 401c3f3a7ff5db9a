"""The normal equations of a ridge regression on some rows, in the smaller of their two forms.

X holds a constant and the p columns, centred on the m rows that are fitted.

    Form             Equations              Solution                     Prediction at x
    primal (p < m)   (X'X + λI)β = X'y      β, of length p + 1           x'β
    dual (p ≥ m)     (XX' + λI)α = y        α, of length m; β = X'α      x'X'α

Under sample weights, the rows of X and y are scaled by the weights' roots. glm.py and ridge.py add
the penalty and solve, and this file makes the Gram matrices, sharing work between folds where it
can.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import ssyrk

from dmlsweep.core.blocks import blocks
from dmlsweep.learners.controls import Controls, Scaling, column_blocks
from dmlsweep.learners.weights import Weights, mean, on_rows, square_roots, weighted

# From this many columns on, a subset's Gram matrix is found by subtraction. The ridge then exceeds
# the rounding error by far.
_FEWEST_COLUMNS_TO_SUBTRACT = 100
# A fit to more than this share of the rows uses the inner products of all rows, which all folds
# share. Smaller sets, such as each of two folds or a rare arm, overlap too little to gain from
# that.
_LARGEST_UNSHARED_SET = 0.55
# Inner products are summed over this many columns at a time, as a copy of all would cost memory.
_COLUMNS_AT_ONCE = 640


def _centring(origin: np.ndarray) -> Scaling:
    """The scaling that subtracts `origin` from the columns, and does no more."""
    return Scaling(origin, np.ones(len(origin), np.float32))


def _inner_products(controls: Controls, rows: np.ndarray) -> np.ndarray:
    """(rows, rows): xᵢ'xⱼ for each pair of these rows."""
    upper = np.zeros((len(rows), len(rows)), np.float32, order="F")
    for block in blocks(controls.p, _COLUMNS_AT_ONCE):
        columns = controls.take(rows, np.arange(block.start, block.stop))
        upper = ssyrk(1, columns.T, beta=1, c=upper, overwrite_c=True)
    for row in range(len(rows)):
        upper[row + 1 :, row] = upper[row, row + 1 :]
    return upper.T


class _RowProducts:
    """The uncentred inner products xᵢ'xⱼ among some rows, which include those asked for."""

    def __init__(self, controls: Controls, rows: np.ndarray) -> None:
        if len(rows) > _LARGEST_UNSHARED_SET * controls.n:
            self.rows = np.arange(controls.n)
            self.matrix = controls.row_gram
        else:
            self.rows = rows
            self.matrix = _inner_products(controls, rows)
        # (n,): each row's index in the matrix, or −1.
        self.indices = np.full(controls.n, -1)
        self.indices[self.rows] = np.arange(len(self.rows))

    def covers(self, rows: np.ndarray) -> bool:
        return bool(np.all(self.indices[rows] >= 0))


class LinearSpace:
    """The linear functions of the controls, as they are fitted on `rows`.

    `weights` are the sample weights of all n rows. A *solution* is β or α, whichever the form has.
    """

    def __init__(
        self,
        controls: Controls,
        rows: np.ndarray,
        weights: Weights = None,
        products: _RowProducts | None = None,
    ) -> None:
        self.controls = controls
        self.rows = rows
        self._all_weights = weights
        self.weights = on_rows(weights, rows)
        self._root_weights = square_roots(self.weights)
        self.dual = controls.p >= len(rows)
        if self.dual and products is None:
            products = _RowProducts(controls, rows)
        # The primal form has none.
        self._products = products
        # (n,): its product with a column is the column's weighted mean over `rows`.
        (self._mean_weights,) = controls.weight_shares([rows], weights)

    @cached_property
    def _column_means(self) -> np.ndarray:
        return self.controls.columns @ self._mean_weights

    def without(self, held_out: np.ndarray) -> "LinearSpace":
        """The space of the other rows, which reuses this one's inner products or Gram matrix."""
        kept = self.rows[~np.isin(self.rows, held_out)]
        space = LinearSpace(self.controls, kept, self._all_weights, self._products)
        wide = self.controls.p >= _FEWEST_COLUMNS_TO_SUBTRACT
        if wide and not space.dual and self.weights is None:
            # Subtract xx' for each held-out row, and m·δδ' as the means of the m others move by δ.
            shift = np.r_[np.float32(0), space._column_means - self._column_means]
            shift = np.sqrt(len(kept), dtype=np.float32) * shift
            removed = np.column_stack([self._centred_columns(held_out), shift])
            space.gram = self.gram - removed @ removed.T
            # Centred columns are orthogonal to the constant.
            space.gram[0, 1:] = 0
            space.gram[1:, 0] = 0
        return space

    @cached_property
    def design(self) -> np.ndarray:
        """The matrix that turns a solution into fitted values: X' (p + 1, m), or XX' (m, m)."""
        if self._products is None:
            return weighted(self._centred_columns(self.rows), self._root_weights)
        # With x̄ the mean row, (xᵢ − x̄)'(xⱼ − x̄) + 1 = xᵢ'xⱼ − (xᵢ'x̄ − x̄'x̄ − 1) − xⱼ'x̄.
        matrix = self._products.matrix
        indices = self._products.indices[self.rows]
        with_mean = matrix @ self._mean_weights[self._products.rows]
        origin = with_mean - np.float32(mean(with_mean[indices], self.weights) + 1)
        # `take` gathers the submatrix and subtracts the origin in one pass.
        centred = Controls(matrix).take(indices, indices, _centring(origin))
        centred -= with_mean[indices]
        return weighted(weighted(centred.T, self._root_weights).T, self._root_weights)

    @cached_property
    def gram(self) -> np.ndarray:
        """X'X, or XX' in the dual form."""
        return self.design if self.dual else self.design @ self.design.T

    def right_side(self, target: np.ndarray) -> np.ndarray:
        """X'y, or y in the dual form, for a target (m,)."""
        target = weighted(target, self._root_weights).astype(np.float32)
        return target if self.dual else self.design @ target

    def fitted(self, solution: np.ndarray) -> np.ndarray:
        """(m,): a solution's fitted values."""
        scaled = solution @ self.design
        return scaled if self._root_weights is None else scaled / self._root_weights

    def predict(self, solutions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(k, rows): the predictions of k solutions at any rows."""
        products = self._products
        if products is None:
            return solutions @ self._centred_columns(rows)
        alphas = weighted(solutions, self._root_weights)
        intercepts = alphas.sum(axis=1, keepdims=True)
        # The slopes are Σ αᵢ(xᵢ − x̄). That is Σ cᵢxᵢ, for these (k, n) weights c, which sum to
        # zero.
        row_weights = -intercepts * self._mean_weights
        row_weights[:, self.rows] += alphas
        uncentred = np.zeros_like(row_weights)
        if products.covers(rows):
            uncentred[:, products.rows] = row_weights[:, products.rows] @ products.matrix
        else:
            for block in column_blocks(self.controls.p, self.controls.n):
                columns = self.controls.columns[block]
                uncentred += [columns @ weights @ columns for weights in row_weights]
        return uncentred[:, rows] + (intercepts - (uncentred @ self._mean_weights)[:, None])

    def _centred_columns(self, rows: np.ndarray) -> np.ndarray:
        """(p + 1, rows): the constant, and the columns less their means over the fitted rows."""
        columns = np.empty((self.controls.p + 1, len(rows)), np.float32)
        columns[0] = 1
        self.controls.take(rows, scaling=_centring(self._column_means), out=columns[1:])
        return columns
