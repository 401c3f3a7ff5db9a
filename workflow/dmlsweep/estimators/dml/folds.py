"""Random sample splits that keep clusters whole and balance a treatment's levels."""

from dataclasses import dataclass

import numpy as np

_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold and, for each fold, the inner folds of the rows outside it."""

    labels: np.ndarray
    inner: list[np.ndarray]
    seed: int

    def cluster_weights(self, clusters: np.ndarray | None) -> np.ndarray:
        """Each fold counts as the mean of its clusters (Chiang, Kato, Ma and Sasaki, 2022)."""
        if clusters is None:
            return np.ones(len(self.labels))
        counts = np.bincount(self.labels[np.unique(clusters, return_index=True)[1]])
        return counts.mean() / counts[self.labels]


def _deal(
    rng: np.random.Generator, count: int, clusters: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Deal the clusters out like cards, one stratum after another."""
    _, clusters = np.unique(clusters, return_inverse=True)
    shares = np.bincount(clusters, strata) / np.bincount(clusters)
    order = rng.permutation(len(shares))
    order = order[np.argsort(np.floor(shares[order]) + np.ceil(shares[order]), kind="stable")]
    return (np.argsort(order) % count)[clusters]


def draw_folds(
    rng: np.random.Generator,
    count: int,
    strata: np.ndarray,
    clusters: np.ndarray | None,
    reuse: bool,
) -> Folds:
    """With `reuse`, about five folds serve as each other's inner folds, which halves the fits."""
    clusters = np.arange(len(strata)) if clusters is None else clusters
    labels = _deal(rng, count, clusters, strata)
    outside = [labels != fold for fold in range(count)]
    if reuse and abs(count - _INNER_FOLDS) <= 1:
        inner = [labels[rows] for rows in outside]
    else:
        inner = [_deal(rng, _INNER_FOLDS, clusters[rows], strata[rows]) for rows in outside]
    return Folds(labels, inner, int(rng.integers(1 << 30)))
