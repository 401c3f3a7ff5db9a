"""Which controls the learners get, and which fixed effects least squares removes instead.

Folds keep clusters whole, so a learner could never learn the effect of a cluster that it must
predict. Fixed effects are therefore partialled out, and are never left to the learners.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.clustering import Clustering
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
    fixed_effects: Span
    # (n, k): the outcome's controls in their own units, with nothing partialled out.
    original: np.ndarray
    # Whether so many columns are constant within clusters that they could tell the clusters apart.
    identify_clusters: bool = False

    @classmethod
    def of_data(cls, data: Data) -> "LearnerControls":
        x, fixed_effects, identify_clusters = data.x, Span.of_fixed_effects(data), False
        if data.absorb is not None:
            # The levels serve a nonlinear effect, and the residuals a linear one.
            x = np.hstack([x, _within(x, fixed_effects)])
        elif data.clusters is not None:
            is_dummy, is_cluster_level = _classify_columns(x, data.clustering)
            # Fewer such columns are just rare dummies.
            if is_dummy.sum() >= data.clustering.count / 4:
                fixed_effects = fixed_effects.extended(x[:, is_dummy])
                x = _with_cluster_means(x[:, ~is_dummy], data.clustering)
            elif data.clustering.count < data.n:
                identify_clusters = is_cluster_level.sum() > data.clustering.count / 2
        controls = _standardised_with_groups(x, data)
        return cls(controls, controls, fixed_effects, data.x, identify_clusters)

    @classmethod
    def of_true_terms(
        cls, data: Data, outcome_terms: np.ndarray, treatment_terms: np.ndarray
    ) -> "LearnerControls":
        """E[Y|X] is θ·m(X) + g(X), so the outcome's learner gets the terms of both equations."""
        distinct = {term.tobytes(): term for term in (*outcome_terms.T, *treatment_terms.T)}
        all_terms = np.reshape(list(distinct.values()), (-1, data.n)).T
        fixed_effects = Span.of_fixed_effects(data)

        def prepared(terms: np.ndarray) -> Controls:
            if data.absorb is not None:
                terms = _within(terms, fixed_effects)
            return _standardised_with_groups(terms, data)

        return cls(prepared(all_terms), prepared(treatment_terms), fixed_effects, all_terms)

    def for_role(self, role: str) -> Controls:
        """An instrument gets the treatment's controls."""
        return self.for_outcome if role == "outcome" else self.for_treatment

    def for_outcome_net_of(self, effects: "FixedEffects", data: Data) -> Controls:
        """For an outcome from which these effects were removed, in place of `fixed_effects`."""
        x = self.original
        within = _nonzero(x.T - effects.fitted(x.T), x) if x.size else x
        return _standardised_with_groups(np.hstack([x, within]), data)


def _within(x: np.ndarray, fixed_effects: Span) -> np.ndarray:
    """(n, k): the residuals of those columns of x that the fixed effects do not absorb."""
    return _nonzero(fixed_effects.unscaled(fixed_effects.residual(x.T)), x)


def _nonzero(residuals: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(n, k): those of the (p, n) residuals of x that are more than rounding error."""
    return residuals[residuals.std(axis=1) > 10 * COLLINEAR * x.std(axis=0)].T


def _standardised_with_groups(x: np.ndarray, data: Data) -> Controls:
    """A group may have its own level of Y and D, so it is always a control."""
    if data.groups is not None:
        x = np.hstack([x, contrasts.group_dummies(data)])
    return Controls.standardised(x)


def _classify_columns(x: np.ndarray, clustering: Clustering) -> tuple[np.ndarray, np.ndarray]:
    """Two (p,) masks: the columns that mark one cluster, and those that vary only between clusters.

    A column marks a cluster, as a unit's dummy does, if it has one value everywhere else.
    """
    lowest, highest = clustering.ranges(x)
    usual = np.median(lowest, axis=0)
    is_dummy = ((lowest != usual) | (highest != usual)).sum(axis=0) == 1
    is_cluster_level = (lowest == highest).all(axis=0) & (lowest != usual).any(axis=0)
    return is_dummy, is_cluster_level


def _with_cluster_means(x: np.ndarray, clustering: Clustering) -> np.ndarray:
    """(n, 2p). The means keep the slopes from absorbing the clusters' effects (Mundlak, 1978)."""
    return np.hstack([x, clustering.means(x.T).T[clustering.codes]])
