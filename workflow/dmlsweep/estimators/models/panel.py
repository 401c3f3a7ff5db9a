"""The effect on a panel's treated rows, whose untreated outcomes are imputed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.fixed_effects import FixedEffects
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.adjustment import adjusted_effects
from dmlsweep.estimators.folds import Folds
from dmlsweep.estimators.nuisance import Nuisance, NuisanceFit
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions
from dmlsweep.estimators.views import View
from dmlsweep.inference.variance import Effect
from dmlsweep.learners.target import Target

# With this many spare untreated rows for each control, adjusting for all costs next to nothing.
_ROWS_PER_CONTROL = 20


class Panel:
    """The learners' fit to the untreated rows is a control beside the absorbed effects."""

    def __init__(self, data: Data, view: View, options: CrossFitOptions) -> None:
        assert data.absorb is not None
        self.data, self.estimands = data, [e for e in options.estimands if e in AVERAGES]
        untreated = contrasts.arm_codes(data) == 0
        effects = FixedEffects(data.absorb, untreated * view.fixed.row_weights)
        target = Target.standardised(untreated * (data.y - effects.fitted(data.y)))
        library = options.libraries[0]
        self.nuisances = {"y": Nuisance("outcome", target, view.for_outcome, library, untreated)}
        affordable = data.p * _ROWS_PER_CONTROL <= untreated.sum() - effects.rank
        self.linear = data.x if options.search and affordable else data.x[:, :0]

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        nuisance, x = self.nuisances["y"], self.linear
        known, predictions = nuisance.target.original[nuisance.rows], fits["y"].predictions
        # Predictions that do not beat the mean only tell of the other folds' noise.
        if np.mean((known - predictions[nuisance.rows]) ** 2) < known.var():
            x = np.column_stack([predictions, x])
        return adjusted_effects(replace(self.data, x=x, names=None), self.estimands, "aipw")
