"""Which columns enter linearly: those of double selection, or all."""

from functools import cached_property

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dsl_plus.dense.mixed_model import DenseFit, MixedModel
from dmlsweep.estimators.dsl_plus.theta.equations import Equations, extend_span
from dmlsweep.learners.linear.rigorous import RigorousLasso

# With this many rows for each, all columns together cost under 3% of the standard error.
_ROWS_PER_FREE_COLUMN = 20
# Least squares on all columns must be quick,
_MOST_COLUMNS = 2000
# and leave both this share of the rows and this many to estimate the errors from.
_LEAST_SPARE_SHARE = 0.1
_FEWEST_SPARE_ROWS = 15


class LinearColumns:
    def __init__(self, data: Data, learner_controls: LearnerControls) -> None:
        self.controls = learner_controls.for_outcome
        self.fixed_effects = learner_controls.fixed_effects
        self.mixed_model = MixedModel(self.controls, self.fixed_effects)
        # The lasso and the mixed model count rows, not clusters. Left to themselves among many
        # columns that describe whole clusters, they would fit each cluster exactly.
        self._are_usable = not learner_controls.identify_clusters
        # With fixed effects, each column also comes in a second form that spans nothing new.
        width = min(self.controls.p, data.p)
        rows = data.n - self.fixed_effects.rank + 1
        room = min(_MOST_COLUMNS, rows - max(_LEAST_SPARE_SHARE * rows, _FEWEST_SPARE_ROWS))
        self.all_fit = self._are_usable and width <= room
        self.all_are_free = self.all_fit and width * _ROWS_PER_FREE_COLUMN <= rows

    @cached_property
    def span_of_all(self) -> Span:
        return self.fixed_effects.extended(self.controls.columns.T)

    def span_of(self, indices: list[int]) -> Span:
        return extend_span(self.fixed_effects, self.controls.columns[indices])

    @cached_property
    def _lasso(self) -> RigorousLasso:
        span = self.fixed_effects
        root_weights = None if span.weights is None else span.root_weights
        return RigorousLasso(self.mixed_model.columns, {}, np.random.default_rng(0), root_weights)

    def selected(self, equations: Equations) -> list[int]:
        """By the plug-in lasso for the treatment, or for the outcome given it."""
        if not self._are_usable:
            return []
        d, y = self.fixed_effects.residual(np.array([equations.d, equations.y]))
        chosen = np.union1d(self._lasso.select(d).support, self._lasso.select(y, d).support)
        return chosen.tolist() if 2 * len(chosen) < equations.n - self.fixed_effects.rank else []

    def dense_fit(
        self, equations: Equations, selected: list[int], terms: np.ndarray
    ) -> DenseFit | None:
        """The mixed model with `terms` (k, n) as regressors, unless it is plainly not needed."""
        if self.all_are_free or not self._are_usable:
            return None
        _, residuals = equations.fitted(extend_span(self.span_of(selected), terms))
        if not residuals.any(axis=1).all() or not self.mixed_model.is_worth_fitting(residuals):
            return None
        return self.mixed_model.fit(equations.d, equations.y, terms)
