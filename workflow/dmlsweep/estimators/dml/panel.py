"""The effect on a panel's treated rows, whose untreated outcomes are imputed.

This is regression adjustment (linear/adjustment.py) with one more control: the learners'
out-of-fold prediction of what least squares misses on the untreated rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand
from dmlsweep.core.fixed_effects import FixedEffects
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits
from dmlsweep.estimators.linear.adjustment import adjusted_effects, untreated_residuals
from dmlsweep.estimators.options import AIPW_SCORE, CrossFitOptions
from dmlsweep.inference.effect import Effect
from dmlsweep.learners.target import Target

# With this many spare untreated rows for each control, adjusting for all costs next to nothing.
_ROWS_PER_CONTROL = 20


class PanelModel:
    def __init__(
        self,
        data: Data,
        controls: LearnerControls,
        options: CrossFitOptions,
        estimands: Sequence[Estimand],
    ) -> None:
        assert data.absorb is not None
        self.data = data
        self.estimands = estimands
        untreated = contrasts.arm_codes(data) == 0
        fixed_effects = FixedEffects(data.absorb, untreated * controls.fixed_effects.row_weights)
        # The controls also enter linearly if they can. One slope for the learners' prediction
        # would leave its error in each control unbalanced.
        self.linear_controls = controls.original
        if controls.original.shape[1] * _ROWS_PER_CONTROL > untreated.sum() - fixed_effects.rank:
            self.linear_controls = controls.original[:, :0]
        # A prediction of the whole outcome would be nearly collinear with those controls.
        residuals = untreated_residuals(replace(data, x=self.linear_controls, names=None))
        nuisance = Nuisance(
            "outcome",
            Target.standardised(residuals),
            controls.for_outcome_net_of(fixed_effects, data),
            options.library("outcome"),
            rows=untreated,
        )
        self.nuisances = {"outcome": nuisance}

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        nuisance, predictions = self.nuisances["outcome"], fits["outcome"].predictions
        residuals = nuisance.target.original[nuisance.rows]
        x = self.linear_controls
        # Predictions that do not beat the mean only tell of the other folds' noise.
        if np.mean((residuals - predictions[nuisance.rows]) ** 2) < residuals.var():
            x = np.column_stack([predictions, x])
        return adjusted_effects(replace(self.data, x=x, names=None), self.estimands, AIPW_SCORE)
