"""The cross-fitted methods: pick the model that each estimand calls for, and cross-fit them all."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.estimators.dml.aipw import AipwModel, ArmFitter, LearnedArms
from dmlsweep.estimators.dml.crossfit import Model, check_enough_rows, cross_fit
from dmlsweep.estimators.dml.iv import LateModel
from dmlsweep.estimators.dml.learner_controls import LearnerControls
from dmlsweep.estimators.dml.panel import PanelModel
from dmlsweep.estimators.dml.plr import PartiallyLinearModel
from dmlsweep.estimators.dsl_plus.averages.model import SearchedArms, uses_spline_search
from dmlsweep.estimators.dsl_plus.theta.model import SearchedModel
from dmlsweep.estimators.linear.ols import true_terms
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.draft import Draft


def on_controls(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Draft]:
    check_enough_rows(data, options.folds)
    controls = LearnerControls.of_data(data)
    return cross_fit(data, _models(data, controls, options), rng, options)


def on_true_terms(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Draft]:
    """The oracle, whose learners get the design's true terms in place of the controls."""
    check_enough_rows(data, options.folds)
    terms = true_terms(data, "outcome"), true_terms(data, "treatment")
    controls = LearnerControls.of_true_terms(data, *terms)
    return cross_fit(data, _models(data, controls, options), rng, options)


def _models(data: Data, controls: LearnerControls, options: CrossFitOptions) -> list[Model]:
    # The spline search needs one set of controls for both equations, which an oracle lacks.
    uses_splines = controls.for_outcome is controls.for_treatment and uses_spline_search(
        data, options
    )
    arm_fitter: ArmFitter = SearchedArms if uses_splines else LearnedArms

    models: list[Model] = []
    if any(each.is_coefficient for each in options.estimands):
        if options.search:
            models.append(SearchedModel(data, controls, options))
        else:
            models.append(PartiallyLinearModel(data, controls, options))
    if averages := [each for each in options.estimands if each.is_average]:
        if data.absorb is None:
            models.append(AipwModel(data, controls, options, averages, arm_fitter))
        else:
            models.append(PanelModel(data, controls, options, averages))
    if of_compliers := [each for each in options.estimands if each.of_compliers]:
        models.append(LateModel(data, controls, options, of_compliers, arm_fitter))
    return models
