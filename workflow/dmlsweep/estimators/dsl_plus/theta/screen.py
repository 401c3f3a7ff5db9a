"""Which columns say most about what is still unexplained."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import binned_signals, marginal_signals, strongest

# How many columns a round looks at, and how many of a wide table stay in view after the first.
_SCREENED, _IN_VIEW = 100, 1000
# Most columns act linearly if at all, so a shape needs stronger evidence.
_SHAPE_WEIGHT = 0.7


class Screen:
    def __init__(self, controls: Controls) -> None:
        self.controls = self._in_view = controls
        self._numbers = np.arange(controls.p)

    def strongest(self, residuals: np.ndarray, first: Sequence[int]) -> np.ndarray:
        """The columns `first`, and then the best others."""
        view, rows = self._in_view, [np.arange(self.controls.n)] * len(residuals)
        shapes = binned_signals(view.columns, residuals)
        total = np.maximum(
            marginal_signals(view, rows, list(residuals)), _SHAPE_WEIGHT * shapes
        ).sum(axis=0)
        # No signal passes 1.
        total[np.isin(self._numbers, first)] += len(residuals)
        best = self._numbers[strongest(total, _IN_VIEW)]
        if view.p > 2 * _IN_VIEW:
            self._numbers, self._in_view = best, Controls(self.controls.columns[best])
        return best[:_SCREENED]
