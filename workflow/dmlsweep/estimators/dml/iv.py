"""The average effect among compliers, of Imbens and Angrist (1994).

With a binary instrument Z, it is the ATE of Z on the outcome divided by the ATE of Z on the
treatment. Both are estimated by AIPW, with the levels of Z as the arms.
"""

from collections.abc import Sequence

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.dml.aipw import ArmFitter
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.nuisance import NuisanceFits
from dmlsweep.estimators.options import AIPW_SCORE, CrossFitOptions
from dmlsweep.inference.effect import Effect


class LateModel:
    def __init__(
        self,
        data: Data,
        controls: LearnerControls,
        options: CrossFitOptions,
        estimands: Sequence[Estimand],
        arm_fitter: ArmFitter,
    ) -> None:
        assigned = contrasts.arm_codes(contrasts.as_assigned(data))
        columns = {"outcome": data.y, "treatment": contrasts.arm_codes(data).astype(float)}
        self.arm_models = arm_fitter(data, controls, options, assigned, "instrument", columns)
        self.nuisances = self.arm_models.nuisances
        self.contrasts = list(contrasts.all_contrasts(data, estimands, AIPW_SCORE))

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        averaging, outcomes = self.arm_models.fitted(fits, folds)
        effects = []
        for contrast in self.contrasts:
            on_outcome = averaging.effect(contrast, outcomes["outcome"])
            on_treatment = averaging.effect(contrast, outcomes["treatment"])
            effects.append(on_outcome.divided_by(on_treatment))
        return effects
