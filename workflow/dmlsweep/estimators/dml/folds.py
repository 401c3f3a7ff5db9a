"""Random sample splits that keep clusters whole and balance a treatment's levels."""

from dataclasses import dataclass

import numpy as np

from dmlsweep.core.clustering import Clustering

_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """One sample split."""

    # (n,): each row's fold.
    labels: np.ndarray
    # For each fold, the inner folds of the rows outside it, on which learners tune and stack.
    inner: list[np.ndarray]
    # For the learners' own random draws.
    seed: int

    def cluster_weights(self, clustering: Clustering) -> np.ndarray:
        """(n,): weights by which each fold counts equally, whatever its number of clusters.

        This follows Chiang, Kato, Ma and Sasaki (2022).
        """
        if not clustering.is_clustered:
            return np.ones(clustering.n)
        counts = np.bincount(clustering.means(self.labels).astype(int))
        return counts.mean() / counts[self.labels]


def draw_folds(
    rng: np.random.Generator, count: int, strata: np.ndarray, clustering: Clustering, reuse: bool
) -> Folds:
    """With `reuse`, about five folds serve as each other's inner folds, which halves the fits."""
    labels = clustering.folds(rng, count, strata)
    inner = []
    for fold in range(count):
        train = labels != fold
        if reuse and abs(count - _INNER_FOLDS) <= 1:
            inner.append(labels[train])
        else:
            inner.append(clustering.at(train).folds(rng, _INNER_FOLDS, strata[train]))
    return Folds(labels, inner, int(rng.integers(1 << 30)))
