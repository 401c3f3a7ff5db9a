"""The controls in the one form that every learner reads, and the work that learners share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmlsweep.core.kernels import kernel
from dmlsweep.core.standardise import unit_columns
from dmlsweep.learners import sparse_columns
from dmlsweep.learners.weights import Weights, on_rows

# Passes over all columns go through about this many values at a time, to stay in the cache.
_CHUNK_VALUES = 1 << 17


def chunks(p: int, n: int) -> list[slice]:
    step = max(16, _CHUNK_VALUES // n)
    return [slice(start, start + step) for start in range(0, p, step)]


@dataclass(frozen=True)
class Scaling:
    """Each column's mean and 1/SD over some rows. A column that is constant there gets 0."""

    mean: np.ndarray
    inverse_sd: np.ndarray


class Controls:
    """`columns` is p × n, float32, centred and scaled. `original` is n × p, as given."""

    def __init__(self, columns: np.ndarray, original: np.ndarray | None = None) -> None:
        self.original = columns.T if original is None else original
        self.columns = columns
        self.p, self.n = columns.shape

    @classmethod
    def standardised(cls, x: np.ndarray) -> "Controls":
        """Drop constant columns, and give the rest a sign and a place that depend on values alone.

        No result then depends on units, offsets or the order of the columns. The order is also
        a shuffle, which the forest needs because it draws columns in blocks.
        """
        n, p = x.shape
        rng = np.random.default_rng(0)
        probe = rng.standard_normal(n)
        columns, keys, kept = np.empty((p, n), np.float32), np.empty(p), 0
        for part in chunks(p, n):
            block, varying = unit_columns(x[:, part])
            places, kept = slice(kept, kept + len(varying)), kept + len(varying)
            projection = probe @ block
            factor = np.copysign(np.sqrt(n), projection)
            keys[places] = projection * factor
            np.multiply(block.T, factor[:, None], out=columns[places], casting="same_kind")
        if not kept:
            return cls(np.zeros((1, n), np.float32))
        _reorder(columns, rng.permutation(np.argsort(keys[:kept])))
        return cls(columns[:kept], x)

    @cached_property
    def row_products(self) -> np.ndarray:
        """The n × n Gram matrix, which serves every fold when p > n."""
        return self.columns.T @ self.columns

    @cached_property
    def sparse(self) -> sparse_columns.SparseColumns:
        return sparse_columns.find(self.columns)

    def keeping_sparse(self, scaling: Scaling) -> Scaling:
        """Sparse columns are measured from their usual value instead of their mean."""
        origin = np.where(self.sparse.is_sparse, self.sparse.usual, scaling.mean)
        return Scaling(origin, scaling.inverse_sd)

    def spread(self, row_sets: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> np.ndarray:
        """One row for each set: its values over its size at its rows, and zero elsewhere."""
        matrix = np.zeros((len(row_sets), self.n), np.float32)
        for line, rows, value in zip(matrix, row_sets, values, strict=True):
            line[rows] = value / len(rows)
        return matrix

    def products(self, lines: np.ndarray) -> np.ndarray:
        """Of each line with each column."""
        return np.hstack([lines @ self.columns[part].T for part in chunks(self.p, self.n)])

    def shares(self, row_sets: Sequence[np.ndarray], weights: Weights = None) -> np.ndarray:
        """One line for each set, whose product with a column is the column's mean over the set."""
        own = [np.ones(1) if (w := on_rows(weights, rows)) is None else w for rows in row_sets]
        return self.spread(row_sets, own)

    def scalings(self, row_sets: Sequence[np.ndarray], weights: Weights = None) -> list[Scaling]:
        """The scaling over each set of rows, all from one pass. `weights` are those of all rows."""
        distinct = {rows.tobytes(): rows for rows in row_sets}
        shares = self.shares(list(distinct.values()), weights)
        mean, square = np.empty((2, len(distinct), self.p), np.float32)
        for part in chunks(self.p, self.n):
            mean[:, part] = shares @ self.columns[part].T
            square[:, part] = shares @ np.square(self.columns[part]).T
        variance = square - mean**2
        # Below this share, the variance is rounding error.
        inverse_sd = 1 / np.sqrt(np.where(variance > 1e-4 * square, variance, np.inf))
        found = dict(zip(distinct, map(Scaling, mean, inverse_sd), strict=True))
        return [found[rows.tobytes()] for rows in row_sets]

    def take(
        self,
        rows: np.ndarray,
        chosen: np.ndarray | None = None,
        scaling: Scaling | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """A copy of the chosen columns at `rows`, one column to a line."""
        chosen = np.arange(self.p) if chosen is None else chosen
        if scaling is None:
            scaling = Scaling(np.zeros(self.p, np.float32), np.ones(self.p, np.float32))
        taken = np.empty((len(chosen), len(rows)), np.float32) if out is None else out
        _take(self.columns, rows, chosen, scaling.mean, scaling.inverse_sd, taken)
        return taken


@kernel
def _reorder(lines: np.ndarray, order: np.ndarray) -> None:
    """Put line `order[j]` at j, in place: a copy would double the memory."""
    for j in range(len(order)):
        place = j
        while order[place] != j:
            source, order[place] = order[place], place
            for i in range(lines.shape[1]):
                lines[place, i], lines[source, i] = lines[source, i], lines[place, i]
            place = source
        order[place] = place


@kernel
def _take(
    columns: np.ndarray,
    rows: np.ndarray,
    chosen: np.ndarray,
    mean: np.ndarray,
    factor: np.ndarray,
    taken: np.ndarray,
) -> None:
    for a, j in enumerate(chosen):
        source, line, centre, scale = columns[j], taken[a], mean[j], factor[j]
        for i in range(len(rows)):
            line[i] = (source[np.uint64(rows[i])] - centre) * scale
