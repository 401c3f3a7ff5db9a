"""The standardised controls that the built-in learners read, and the passes over them.

There are n rows and p controls. They are held once, as `columns` of shape (p, n) in single
precision, so that each control is contiguous in memory. A fold is a set of row numbers, not a copy:
a statistic over each of k folds is one product of a (k, n) matrix with all the columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.kernels import kernel
from dmlsweep.core.standardise import unit_columns
from dmlsweep.learners.sparse_columns import SparseColumns, find_sparse_columns
from dmlsweep.learners.weights import Weights, on_rows

# A pass over all columns takes about this many values at a time, to stay in the cache.
_CHUNK_VALUES = 1 << 17
# Matrix products with fewer columns than this are inefficient.
_FEWEST_CHUNK_COLUMNS = 16
# E[x²] − E[x]² cancels in single precision. Below this share of E[x²] it counts as zero.
_LEAST_VARIANCE_SHARE = 1e-4


def column_blocks(p: int, n: int) -> list[slice]:
    """The blocks in which to pass over p columns of n rows."""
    return blocks(p, max(_FEWEST_CHUNK_COLUMNS, _CHUNK_VALUES // n))


@dataclass(frozen=True)
class Scaling:
    """The map x → (x − mean) · inverse_sd, which standardises each column over some rows."""

    # Both are (p,). A column that is constant on those rows has an `inverse_sd` of 0.
    mean: np.ndarray
    inverse_sd: np.ndarray


class Controls:
    """`columns` is (p, n), in float32, with a mean of 0 and an SD of 1 over all n rows.

    `original` is the user's matrix, with n rows and its columns in their first order and units.
    Only scikit-learn learners read it.
    """

    def __init__(self, columns: np.ndarray, original: np.ndarray | None = None) -> None:
        self.original = columns.T if original is None else original
        self.columns = columns
        self.p, self.n = columns.shape

    @classmethod
    def standardised(cls, x: np.ndarray) -> "Controls":
        """Standardise the columns of x (n, p) that vary, and fix their signs and their order.

        Standardising removes units and offsets. But a learner that breaks ties or draws columns
        at random would still notice a negated column, or two that were swapped. So both are
        decided by the values alone, through a fixed vector z of standard normal draws:

        - each column xⱼ takes the sign for which z'xⱼ ≥ 0;
        - the columns are sorted by z'xⱼ, and then put through a fixed permutation. The forest
          draws blocks of adjacent columns, and sorting alone would put similar ones together.

        If no column varies, the result has one column of zeros.
        """
        n, p = x.shape
        rng = np.random.default_rng(0)
        z = rng.standard_normal(n)
        columns = np.empty((p, n), np.float32)
        sort_keys = np.empty(p)
        count = 0
        for chunk in column_blocks(p, n):
            unit, varying = unit_columns(x[:, chunk])
            filled = slice(count, count + len(varying))
            count += len(varying)
            projections = z @ unit
            # A centred column of length √n has an SD of 1.
            factors = np.copysign(np.sqrt(n), projections)
            sort_keys[filled] = projections * factors
            np.multiply(unit.T, factors[:, None], out=columns[filled], casting="same_kind")
        if count == 0:
            return cls(np.zeros((1, n), np.float32))
        _permute_in_place(columns, rng.permutation(np.argsort(sort_keys[:count])))
        return cls(columns[:count], x)

    @cached_property
    def row_gram(self) -> np.ndarray:
        """(n, n): XX', the Gram matrix of the rows, which serves every fold when p > n."""
        return self.columns.T @ self.columns

    @cached_property
    def sparse(self) -> SparseColumns:
        """The columns that nearly always have one value, with their other entries."""
        return find_sparse_columns(self.columns)

    def centred_at_modes(self, scaling: Scaling) -> Scaling:
        """`scaling`, but with each sparse column centred at its mode, so that it stays sparse.

        In a regression with an intercept, that changes the intercept alone.
        """
        centres = np.where(self.sparse.is_sparse, self.sparse.mode, scaling.mean)
        return Scaling(centres, scaling.inverse_sd)

    def averaging_matrix(
        self, row_sets: Sequence[np.ndarray], values: Sequence[np.ndarray]
    ) -> np.ndarray:
        """(k, n): for each of k sets of rows, its `values` divided by its size, and 0 elsewhere.

        The product of the result with a column x is the mean of values · x over each set.
        """
        matrix = np.zeros((len(row_sets), self.n), np.float32)
        for vector, rows, set_values in zip(matrix, row_sets, values, strict=True):
            vector[rows] = set_values / len(rows)
        return matrix

    def inner_products(self, vectors: np.ndarray) -> np.ndarray:
        """(k, p): the inner product of each of the `vectors` (k, n) with each column."""
        return np.hstack(
            [vectors @ self.columns[chunk].T for chunk in column_blocks(self.p, self.n)]
        )

    def weight_shares(self, row_sets: Sequence[np.ndarray], weights: Weights = None) -> np.ndarray:
        """(k, n): each row's share of the weight of each of k sets of rows.

        The product of the result with a column is the column's weighted mean over each set.
        """
        set_weights = []
        for rows in row_sets:
            rescaled = on_rows(weights, rows)
            set_weights.append(np.ones(len(rows)) if rescaled is None else rescaled)
        return self.averaging_matrix(row_sets, set_weights)

    def scalings(self, row_sets: Sequence[np.ndarray], weights: Weights = None) -> list[Scaling]:
        """The weighted mean and 1/SD of every column over each set of rows. `weights` are (n,).

        The variance is E[x²] − E[x]², so that one pass serves all sets and copies no rows, where
        `core.standardise` would need a pass for each. That is accurate enough, since the columns
        are already centred over all rows.
        """
        distinct = {rows.tobytes(): rows for rows in row_sets}
        shares = self.weight_shares(list(distinct.values()), weights)
        mean, mean_square = np.empty((2, len(distinct), self.p), np.float32)
        for chunk in column_blocks(self.p, self.n):
            mean[:, chunk] = shares @ self.columns[chunk].T
            mean_square[:, chunk] = shares @ np.square(self.columns[chunk]).T
        variance = mean_square - mean**2
        varies = variance > _LEAST_VARIANCE_SHARE * mean_square
        inverse_sd = 1 / np.sqrt(np.where(varies, variance, np.inf))
        by_rows = dict(zip(distinct, map(Scaling, mean, inverse_sd), strict=True))
        return [by_rows[rows.tobytes()] for rows in row_sets]

    def take(
        self,
        rows: np.ndarray,
        indices: np.ndarray | None = None,
        scaling: Scaling | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """(len(indices), len(rows)): a copy of some columns, or of all, rescaled by `scaling`."""
        if indices is None:
            indices = np.arange(self.p)
        if scaling is None:
            scaling = Scaling(np.zeros(self.p, np.float32), np.ones(self.p, np.float32))
        if out is None:
            out = np.empty((len(indices), len(rows)), np.float32)
        _copy_scaled(self.columns, rows, indices, scaling.mean, scaling.inverse_sd, out)
        return out


@kernel
def _permute_in_place(columns: np.ndarray, order: np.ndarray) -> None:
    """Move column `order[j]` to j, one cycle at a time, since a copy would double the memory.

    This overwrites `order`: order[j] = j marks a position that is done.
    """
    for start in range(len(order)):
        j = start
        while order[j] != start:
            source = order[j]
            for i in range(columns.shape[1]):
                columns[j, i], columns[source, i] = columns[source, i], columns[j, i]
            order[j] = j
            j = source
        order[j] = j


@kernel
def _copy_scaled(
    columns: np.ndarray,
    rows: np.ndarray,
    indices: np.ndarray,
    means: np.ndarray,
    inverse_sds: np.ndarray,
    out: np.ndarray,
) -> None:
    for position, j in enumerate(indices):
        column = columns[j]
        copy = out[position]
        mean = means[j]
        inverse_sd = inverse_sds[j]
        for i in range(len(rows)):
            # An unsigned index spares numba the test for a negative one.
            copy[i] = (column[np.uint64(rows[i])] - mean) * inverse_sd
