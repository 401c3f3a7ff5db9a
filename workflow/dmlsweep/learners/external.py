"""Any scikit-learn estimator as a learner."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dmlsweep.core.parallel import one_library_thread, parallel_map
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.learners.registry import Supplied
from dmlsweep.learners.task import Batch, Prediction, Task


def _prototype(learner: Any) -> Any:
    found = learner.prototype() if isinstance(learner, Supplied) else learner
    if isinstance(found, type) or (callable(found) and not hasattr(found, "fit")):
        found = found()
    if not (hasattr(found, "fit") and hasattr(found, "predict")):
        raise InputError(
            f"learner {learner} is not a scikit-learn estimator, nor does it return one"
        )
    return found


def _weight_arguments(model: Any) -> list[str]:
    """The arguments of `fit` that take sample weights; none unless they reach the predictor."""
    if isinstance(model, Pipeline):
        steps = [[f"{name}__{a}" for a in _weight_arguments(step)] for name, step in model.steps]
        return [argument for step in steps for argument in step] if steps[-1] else []
    if isinstance(model, TransformedTargetRegressor):
        return _weight_arguments(model.regressor)
    if has_fit_parameter(model, "sample_weight"):
        return ["sample_weight"]
    # A search over settings hands the arguments of `fit` on to its estimator.
    is_search = hasattr(model, "refit") and hasattr(model, "estimator")
    return _weight_arguments(model.estimator) if is_search else []


def external(learner: Any, batch: Batch) -> list[Prediction]:
    """Fit a clone for each task, seeded unless it has a seed, on the controls as given."""
    prototype, x = _prototype(learner), batch.controls.original
    if is_classifier(prototype) and not all(task.binary for task in batch.tasks):
        raise InputError(
            f"learner {learner} is a classifier, but a target has more than two values; "
            "list it under treatment_learners or outcome_learners alone"
        )
    arguments = _weight_arguments(prototype)
    if not arguments and any(task.weights is not None for task in batch.tasks):
        raise InfeasibleError(
            f"learner {learner} does not support sample weights: its fit takes no sample_weight"
        )

    def fit(task: Task) -> Prediction:
        known = task.target[task.train]
        if is_classifier(prototype) and known.min() == known.max():
            # Most classifiers refuse a single class.
            return Prediction(np.full(len(task.test), known[0]))
        model = clone(prototype)
        unseeded = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**dict.fromkeys(unseeded, task.seed))
        y, weights = task.column.original, task.weights_on(task.train)
        given = {} if weights is None else dict.fromkeys(arguments, weights)
        if is_classifier(model):
            model.fit(x[task.train], (y == y.max()).astype(int)[task.train], **given)
            share = model.predict_proba(x[task.test]) @ model.classes_
            fitted = y.min() + np.ptp(y) * share
        else:
            model.fit(x[task.train], y[task.train], **given)
            fitted = np.ravel(model.predict(x[task.test]))
        return Prediction(task.column.from_original(fitted.astype(float)))

    with one_library_thread():
        return parallel_map(fit, batch.tasks)
