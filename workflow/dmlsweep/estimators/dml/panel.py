"""The effect on a panel's treated rows, whose untreated outcomes are imputed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.fixed_effects import FixedEffects
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls, beside
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFit
from dmlsweep.estimators.linear.adjustment import adjusted_effects, untreated_residuals
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions
from dmlsweep.inference.variance import Effect
from dmlsweep.learners.target import Target

# With this many spare untreated rows for each control, adjusting for all costs next to nothing.
_ROWS_PER_CONTROL = 20


class PanelModel:
    """The learners' fit to the untreated rows is a control beside the absorbed effects."""

    def __init__(self, data: Data, view: LearnerControls, options: CrossFitOptions) -> None:
        assert data.absorb is not None and view.given is not None
        self.data, self.estimands = data, [e for e in options.estimands if e in AVERAGES]
        untreated = contrasts.arm_codes(data) == 0
        effects = FixedEffects(data.absorb, untreated * view.fixed.row_weights)
        # One slope for the learners' fit would leave their errors in each control unbalanced.
        affordable = view.given.shape[1] * _ROWS_PER_CONTROL <= untreated.sum() - effects.rank
        self.linear = view.given if affordable else view.given[:, :0]
        # A fit to the whole outcome would nearly repeat the controls, and its slope run wild.
        rest = untreated_residuals(replace(data, x=self.linear, names=None))
        library, controls = options.libraries[0], beside(effects, view, data)
        target = Target.standardised(rest)
        self.nuisances = {"y": Nuisance("outcome", target, controls, library, untreated)}

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        nuisance, x = self.nuisances["y"], self.linear
        known, predictions = nuisance.target.original[nuisance.rows], fits["y"].predictions
        # Predictions that do not beat the mean only tell of the other folds' noise.
        if np.mean((known - predictions[nuisance.rows]) ** 2) < known.var():
            x = np.column_stack([predictions, x])
        return adjusted_effects(replace(self.data, x=x, names=None), self.estimands, "aipw")
