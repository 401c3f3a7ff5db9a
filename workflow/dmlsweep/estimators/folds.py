"""Random sample splits that keep clusters whole and balance a binary treatment."""

from dataclasses import dataclass

import numpy as np

from dmlsweep.learners.target import Target

_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold and, for each fold, the inner folds of the rows outside it."""

    labels: np.ndarray
    inner: list[np.ndarray]
    seed: int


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
    treatment: Target,
    clusters: np.ndarray | None,
    reuse: bool,
) -> Folds:
    """With `reuse`, about five folds serve as each other's inner folds, which halves the fits."""
    n = len(treatment.values)
    clusters = np.arange(n) if clusters is None else clusters
    strata = treatment.values if treatment.binary else np.zeros(n)
    labels = _deal(rng, count, clusters, strata)
    outside = [labels != fold for fold in range(count)]
    if reuse and abs(count - _INNER_FOLDS) <= 1:
        inner = [labels[rows] for rows in outside]
    else:
        inner = [_deal(rng, _INNER_FOLDS, clusters[rows], strata[rows]) for rows in outside]
    return Folds(labels, inner, int(rng.integers(1 << 30)))
