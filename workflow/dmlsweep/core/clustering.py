"""Which rows depend on each other, and what that means for sums, folds and degrees of freedom."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmlsweep.core.levels import codes_of, is_constant_within, sums_within


@dataclass(frozen=True, eq=False)
class Clustering:
    """A partition of n rows into G independent clusters.

    Without `labels` each row is a cluster of its own, so one formula serves both cases.
    """

    n: int
    # (n,), whole numbers from 0 to G − 1.
    labels: np.ndarray | None = None

    @property
    def is_clustered(self) -> bool:
        return self.labels is not None

    @property
    def noun(self) -> str:
        """What a message calls one independent observation."""
        return "cluster" if self.is_clustered else "row"

    @cached_property
    def codes(self) -> np.ndarray:
        """(n,): each row's cluster."""
        return np.arange(self.n) if self.labels is None else self.labels

    @cached_property
    def count(self) -> int:
        """G."""
        return self.n if self.labels is None else int(self.labels.max(initial=-1)) + 1

    @cached_property
    def sizes(self) -> np.ndarray:
        """(G,): the number of rows in each cluster."""
        return np.bincount(self.codes)

    def at(self, rows: np.ndarray) -> "Clustering":
        """Of these rows alone, which are given by number or by a mask."""
        kept = self.codes[rows]
        return Clustering(len(kept), codes_of(kept) if self.is_clustered else None)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From (n,) to (G,), or from (k, n) to (k, G)."""
        return values if self.labels is None else sums_within(values, self.labels)

    def means(self, values: np.ndarray) -> np.ndarray:
        """From (n,) to (G,), or from (k, n) to (k, G)."""
        return self.sums(values) / self.sizes

    def ranges(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (n, p) to two of (G, p): each column's lowest and highest value in each cluster."""
        ordered = x[np.argsort(self.codes, kind="stable")]
        starts = np.cumsum(self.sizes) - self.sizes
        return np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)

    def contains(self, factor: np.ndarray) -> bool:
        """Whether the rows are clustered, and each level of `factor` lies within one cluster."""
        return self.labels is not None and bool(is_constant_within(self.labels, factor))

    def rows_by_size(self) -> Iterator[np.ndarray]:
        """For each size, the row numbers of all clusters of that size, as (clusters, size)."""
        order = np.argsort(self.codes, kind="stable")
        sizes = self.sizes[self.codes[order]]
        for size in np.unique(sizes):
            yield order[sizes == size].reshape(-1, size)

    def folds(self, rng: np.random.Generator, count: int, strata: np.ndarray) -> np.ndarray:
        """(n,): each row's fold. Whole clusters are dealt out in turn, one stratum after another.

        `strata` are (n,) whole numbers. Clusters whose mean lies between two of them form a
        stratum of their own.
        """
        order = rng.permutation(self.count)
        means = self.means(strata)[order]
        # ⌊m⌋ + ⌈m⌉ is 2k for a mean of k, and 2k + 1 for one between k and k + 1.
        order = order[np.argsort(np.floor(means) + np.ceil(means), kind="stable")]
        # Each cluster's position in that order decides its fold.
        return (np.argsort(order) % count)[self.codes]

    def degrees_of_freedom(self, linear_weights: np.ndarray) -> float:
        """G* − 1 for an estimate Σ wᵢYᵢ, where G* is the effective number of clusters.

        G* = (Σ γ)² / Σ γ², where γ is a cluster's Σ wᵢ² (Carter, Schnepel and Steigerwald, 2017).
        It is G if all clusters count equally, and near 1 if one dominates.
        """
        gamma = self.sums(linear_weights**2)
        return max(float(gamma.sum() ** 2 / (gamma @ gamma)) - 1, 1.0)

    def design_effect(self, values: np.ndarray) -> float:
        """The factor, at least 1, by which clustering multiplies the variance of a mean.

        It is Σ_g (Σ_{i∈g} cᵢ)² / Σ cᵢ², for the centred values c.
        """
        if not self.is_clustered:
            return 1.0
        centred = values - values.mean(dtype=float)
        sums = self.sums(centred)
        return max(float(sums @ sums / (centred @ centred or 1)), 1.0)

    def intraclass_correlations(self, columns: np.ndarray) -> np.ndarray:
        """(k,) from (k, n): ρ in Kish's design effect 1 + (m − 1)ρ.

        m is the mean, over the rows, of the size of the row's cluster.
        """
        if not self.is_clustered:
            return np.zeros(len(columns))
        other_rows = self.sizes[self.codes].mean() - 1
        excess = np.array([self.design_effect(column) - 1 for column in columns])
        return np.minimum(excess / (other_rows or 1), 1)
