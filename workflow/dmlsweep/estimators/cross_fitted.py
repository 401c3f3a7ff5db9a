"""Double machine learning: the models that the estimands call for, cross-fitted."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.estimators.dml import learner_controls
from dmlsweep.estimators.dml.aipw import AipwModel, LateModel, LearnedArms, Predictor
from dmlsweep.estimators.dml.crossfit import Model, check_size, cross_fit
from dmlsweep.estimators.dml.panel import PanelModel
from dmlsweep.estimators.dml.plr import PartiallyLinearModel
from dmlsweep.estimators.dsl_plus.averages import model as plus_averages
from dmlsweep.estimators.dsl_plus.theta.model import SearchedModel
from dmlsweep.estimators.linear.ols import true_terms
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions


def on_controls(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Estimate]:
    check_size(data, options.folds)
    return cross_fit(data, _models(data, learner_controls.of_controls(data), options), rng, options)


def on_true_terms(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Estimate]:
    check_size(data, options.folds)
    view = learner_controls.of_true_terms(
        data, true_terms(data, "outcome"), true_terms(data, "treatment")
    )
    return cross_fit(data, _models(data, view, options), rng, options)


def _models(
    data: Data, view: learner_controls.LearnerControls, options: CrossFitOptions
) -> list[Model]:
    models: list[Model] = []
    if "theta" in options.estimands:
        models.append(
            (SearchedModel if options.search else PartiallyLinearModel)(data, view, options)
        )
    searched = view.for_outcome is view.for_treatment and plus_averages.applies(data, options)
    predictor: Predictor = plus_averages.SearchedArms if searched else LearnedArms
    if set(AVERAGES).intersection(options.estimands):
        if data.absorb is None:
            models.append(AipwModel(data, view, options, predictor))
        else:
            models.append(PanelModel(data, view, options))
    if "late" in options.estimands:
        models.append(LateModel(data, view, options, predictor))
    return models
