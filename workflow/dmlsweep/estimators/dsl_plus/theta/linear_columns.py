"""Which columns enter linearly: those of double selection, or all."""

from functools import cached_property

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dsl_plus.theta.equations import Equations, extend_span, required_chi_square
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.linear.rigorous import RigorousLasso

# With this many rows for each, all columns together cost under 3% of the standard error.
_ROWS_PER_FREE_COLUMN = 20
# Least squares on all columns must be quick, and leave rows to estimate the errors from.
_MOST_COLUMNS, _LARGEST_SHARE, _FEWEST_SPARE_ROWS = 2000, 0.9, 15
# The normal score from which the columns left out count as mattering together: about 2%.
_SIGNIFICANT = 2
# Columns that matter may cost this factor of variance without showing the bias that they remove.
_CHEAP = 1.5
# Of a standardised column. What fixed effects leave below this is rounding error.
_ROUNDING = 1e-4


class Columns:
    def __init__(self, data: Data, controls: Controls, view: LearnerControls) -> None:
        self.controls, self.fixed = controls, view.fixed_effects
        # The lasso and the F tests count rows, not clusters. Left to themselves among many
        # columns that describe whole clusters, they would fit each cluster exactly.
        self.usable = not view.identify_clusters
        # Beside fixed effects, each column also comes in a second form that spans nothing new.
        width, rows = min(controls.p, data.p), data.n - self.fixed.rank + 1
        room = min(_MOST_COLUMNS, _LARGEST_SHARE * rows, rows - _FEWEST_SPARE_ROWS)
        self.all_fit = self.usable and width <= room
        self.all_are_free = self.all_fit and width * _ROWS_PER_FREE_COLUMN <= rows

    @cached_property
    def every(self) -> Span:
        return self.fixed.extended(self.controls.columns.T)

    @cached_property
    def _selector(self) -> RigorousLasso:
        columns = self.controls.columns
        if self.fixed.rank > 1 or self.fixed.weights is not None:
            columns = self.fixed.residual(columns).astype(np.float32)
            sd = columns.std(axis=1, keepdims=True)
            columns /= np.where(sd > _ROUNDING, sd, np.inf)
        root_weights = None if self.fixed.weights is None else self.fixed.root_weights
        return RigorousLasso(columns, {}, np.random.default_rng(0), root_weights=root_weights)

    def selected(self, equations: Equations) -> list[int]:
        """By the plug-in lasso for the treatment, or for the outcome given it."""
        if not self.usable:
            return []
        d, y = self.fixed.residual(np.array([equations.d, equations.y]))
        chosen = np.union1d(self._selector.select(d).support, self._selector.select(y, d).support)
        return chosen.tolist() if 2 * len(chosen) < equations.n - self.fixed.rank else []

    def rest_matters(self, equations: Equations, few: Span, lines: np.ndarray) -> bool:
        """Whether the columns beyond a few, too weak to find one by one, matter beside `lines`."""
        if not self.all_fit or self.every.rank + len(lines) > equations.n - _FEWEST_SPARE_ROWS / 2:
            return False
        try:
            return _matters(equations, extend_span(few, lines), extend_span(self.every, lines))
        except InfeasibleError:
            return False


def _matters(equations: Equations, few: Span, every: Span) -> bool:
    """They must also cost little, or pay for it by the outcome's F and the estimate's shift."""
    freedom = equations.n - 1 - np.array([few.rank, every.rank])
    added, left = freedom[0] - freedom[1], freedom[1]
    if added < 1:
        return False
    (lean, first), (full, second) = equations.fitted(few), equations.fitted(every)
    before, after = squares = np.square([first, second]).sum(axis=2)
    if not after.all():
        return True
    # The cube root of an F statistic is close to normal (Paulson's approximation).
    root = np.cbrt(np.maximum(before - after, 0) / added / (after / left))
    a, b = 2 / 9 / added, 2 / 9 / left
    z = ((1 - b) * root - (1 - a)) / np.sqrt(a + b * root**2)
    cheaper, dearer = squares[:, 1] / freedom / squares[:, 0]
    worthwhile = dearer < _CHEAP * cheaper or (
        (full - lean) ** 2 / (dearer - cheaper) + max(z[1], 0) ** 2
        > required_chi_square(dearer / cheaper)
    )
    return bool(z.sum() / np.sqrt(2) > _SIGNIFICANT and worthwhile)
