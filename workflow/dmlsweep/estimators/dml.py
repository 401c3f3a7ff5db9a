"""Double machine learning: the models that the estimands call for, cross-fitted."""

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.estimators import views
from dmlsweep.estimators.crossfit import Model, check_size, cross_fit
from dmlsweep.estimators.models import plus_averages
from dmlsweep.estimators.models.interactive import Compliers, Interactive, LearnedArms, Predictor
from dmlsweep.estimators.models.panel import Panel
from dmlsweep.estimators.models.partially_linear import PartiallyLinear
from dmlsweep.estimators.models.searched import Searched
from dmlsweep.estimators.ols import true_terms
from dmlsweep.estimators.options import AVERAGES, CrossFitOptions


def on_controls(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Estimate]:
    check_size(data, options.folds)
    return cross_fit(data, _models(data, views.of_controls(data), options), rng, options)


def on_true_terms(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Estimate]:
    check_size(data, options.folds)
    view = views.of_true_terms(data, true_terms(data, "outcome"), true_terms(data, "treatment"))
    return cross_fit(data, _models(data, view, options), rng, options)


def _models(data: Data, view: views.View, options: CrossFitOptions) -> list[Model]:
    models: list[Model] = []
    if "theta" in options.estimands:
        models.append((Searched if options.search else PartiallyLinear)(data, view, options))
    searched = view.for_outcome is view.for_treatment and plus_averages.applies(data, options)
    predictor: Predictor = plus_averages.SearchedArms if searched else LearnedArms
    if set(AVERAGES).intersection(options.estimands):
        if data.absorb is None:
            models.append(Interactive(data, view, options, predictor))
        else:
            models.append(Panel(data, view, options))
    if "late" in options.estimands:
        models.append(Compliers(data, view, options, predictor))
    return models
