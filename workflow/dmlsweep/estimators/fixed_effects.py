"""Controls that belong to one cluster each, such as a panel's unit dummies.

Folds keep clusters whole, so no learner ever sees the dummy of a cluster that it must predict.
Least squares removes these columns from the residuals instead. The learners get each cluster's
means of the other controls in their place, as in Mundlak (1978), to keep their slopes from
absorbing the clusters' effects.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data


class Columns(NamedTuple):
    for_learners: np.ndarray
    fixed_effects: np.ndarray
    # Whether so many columns are constant within clusters that they could tell the clusters apart.
    identify_clusters: bool = False


def separate_fixed_effects(data: Data) -> Columns:
    if data.clusters is None:
        return Columns(data.x, data.x[:, :0])
    sizes = np.bincount(data.clusters)
    x, starts = data.x[np.argsort(data.clusters, kind="stable")], np.cumsum(sizes) - sizes
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    usual = np.median(low, axis=0)
    own = ((low != usual) | (high != usual)).sum(axis=0) == 1
    # A few such columns are just rare dummies.
    if own.sum() < len(sizes) / 4:
        between = (low == high).all(axis=0) & (low != usual).any(axis=0)
        return Columns(data.x, data.x[:, :0], sizes.max() > 1 and between.sum() > len(sizes) / 2)
    means = np.add.reduceat(x[:, ~own], starts, dtype=float) / sizes[:, None]
    return Columns(np.hstack([data.x[:, ~own], means[data.clusters]]), data.x[:, own])
