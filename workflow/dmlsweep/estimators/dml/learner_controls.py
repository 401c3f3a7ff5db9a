"""The controls as the learners see them, and the fixed effects that least squares removes.

Folds keep clusters whole, so no learner ever sees the dummy of a cluster that it must predict.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.estimators import contrasts
from dmlsweep.learners.controls import Controls

if TYPE_CHECKING:
    from dmlsweep.core.fixed_effects import FixedEffects


@dataclass(frozen=True, eq=False)
class LearnerControls:
    for_outcome: Controls
    for_treatment: Controls
    # A constant, or fixed effects, under the sample weights.
    fixed: Span
    # Whether so many columns are constant within clusters that they could tell the clusters apart.
    identify_clusters: bool = False
    # Beside fixed effects, the outcome's columns as they came.
    given: np.ndarray | None = None


def of_controls(data: Data) -> LearnerControls:
    x, fixed, identify_clusters = data.x, Span.of(data), False
    if data.absorb is not None:
        x = np.hstack([x, _within(x, fixed)])
    elif data.clusters is not None:
        x, own, identify_clusters = _without_cluster_dummies(x, data.clusters)
        fixed = fixed.extended(own)
    controls = Controls.standardised(_with_groups(x, data))
    return LearnerControls(controls, controls, fixed, identify_clusters, data.x)


def of_true_terms(data: Data, outcome: np.ndarray, treatment: np.ndarray) -> LearnerControls:
    """E[Y|X] is θ·m + g, so the outcome's learner gets the terms of both equations."""
    distinct = {term.tobytes(): term for term in (*outcome.T, *treatment.T)}
    of_both, fixed = np.reshape(list(distinct.values()), (-1, data.n)).T, Span.of(data)
    columns = [x if data.absorb is None else _within(x, fixed) for x in (of_both, treatment)]
    first, second = (Controls.standardised(_with_groups(x, data)) for x in columns)
    return LearnerControls(first, second, fixed, given=of_both)


def beside(effects: "FixedEffects", view: LearnerControls, data: Data) -> Controls:
    """The outcome's controls, for a column from which other `effects` than the view's are gone."""
    assert view.given is not None
    x = view.given
    rest = _varying(x.T - effects.fitted(x.T), x) if x.size else x
    return Controls.standardised(_with_groups(np.hstack([x, rest]), data))


def _within(x: np.ndarray, fixed: Span) -> np.ndarray:
    return _varying(fixed.unscaled(fixed.residual(x.T)), x)


def _varying(rest: np.ndarray, x: np.ndarray) -> np.ndarray:
    """What fixed effects leave of the columns of which they leave anything."""
    return rest[rest.std(axis=1) > 10 * COLLINEAR * x.std(axis=0)].T


def _with_groups(x: np.ndarray, data: Data) -> np.ndarray:
    """A group may have its own level of Y and D, so it is always a control."""
    return x if data.groups is None else np.hstack([x, contrasts.group_dummies(data)])


def _without_cluster_dummies(
    x: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Columns that belong to one cluster each, such as a panel's unit dummies, are set apart.

    The learners get each cluster's means of the other controls in their place, as in Mundlak
    (1978), to keep their slopes from absorbing the clusters' effects.
    """
    sizes = np.bincount(clusters)
    ordered, starts = x[np.argsort(clusters, kind="stable")], np.cumsum(sizes) - sizes
    low, high = np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)
    usual = np.median(low, axis=0)
    own = ((low != usual) | (high != usual)).sum(axis=0) == 1
    # A few such columns are just rare dummies.
    if own.sum() < len(sizes) / 4:
        between = (low == high).all(axis=0) & (low != usual).any(axis=0)
        return x, x[:, :0], sizes.max() > 1 and between.sum() > len(sizes) / 2
    means = np.add.reduceat(ordered[:, ~own], starts, dtype=float) / sizes[:, None]
    return np.hstack([x[:, ~own], means[clusters]]), x[:, own], False
