"""Any scikit-learn estimator as a learner.

Unlike the built-in learners, it sees the controls and the target as the user gave them, since its
settings may refer to particular columns or units.
"""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dmlsweep.core.parallel import one_library_thread, parallel_map
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.learners.task import Batch, Prediction, Task


def scikit_learn(source: Any, name: object, batch: Batch) -> list[Prediction]:
    """Fit a clone of an estimator for each task.

    `source` is the estimator, or a class or function that returns one. Messages call it `name`.
    """
    prototype = _instantiate(source, name)
    if is_classifier(prototype) and not all(task.binary for task in batch.tasks):
        raise InputError(
            f"learner {name} is a classifier, but a target has more than two values; "
            "list it under treatment_learners or outcome_learners alone"
        )
    weight_arguments = _weight_arguments(prototype)
    if not weight_arguments and any(task.weights is not None for task in batch.tasks):
        raise InfeasibleError(
            f"learner {name} does not support sample weights: its fit takes no sample_weight"
        )
    x = batch.controls.original

    def fit(task: Task) -> Prediction:
        train_target = task.target[task.train]
        if is_classifier(prototype) and train_target.min() == train_target.max():
            # Most classifiers refuse a single class.
            return Prediction(np.full(len(task.test), train_target[0]))
        model = _seeded_clone(prototype, task.seed)
        y = task.column.original
        weights = task.weights_on(task.train)
        arguments = {} if weights is None else dict.fromkeys(weight_arguments, weights)
        if is_classifier(model):
            is_higher = (y == y.max()).astype(int)
            model.fit(x[task.train], is_higher[task.train], **arguments)
            probability = model.predict_proba(x[task.test]) @ model.classes_
            fitted = y.min() + np.ptp(y) * probability
        else:
            model.fit(x[task.train], y[task.train], **arguments)
            fitted = np.ravel(model.predict(x[task.test]))
        return Prediction(task.column.from_original(fitted.astype(float)))

    with one_library_thread():
        return parallel_map(fit, batch.tasks)


def _instantiate(source: Any, name: object) -> Any:
    is_factory = isinstance(source, type) or (callable(source) and not hasattr(source, "fit"))
    estimator = source() if is_factory else source
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise InputError(f"learner {name} is not a scikit-learn estimator, nor does it return one")
    return estimator


def _seeded_clone(prototype: Any, seed: int) -> Any:
    """An unfitted copy, with `seed` for every `random_state` that the user left unset."""
    model = clone(prototype)
    seeds = {}
    for parameter, value in model.get_params().items():
        if parameter.endswith("random_state") and value is None:
            seeds[parameter] = seed
    model.set_params(**seeds)
    return model


def _weight_arguments(model: Any) -> list[str]:
    """The arguments of `fit` that take sample weights, or none if they would miss the predictor."""
    if isinstance(model, Pipeline):
        _, predictor = model.steps[-1]
        if not _weight_arguments(predictor):
            return []
        arguments = []
        for name, step in model.steps:
            arguments += [f"{name}__{argument}" for argument in _weight_arguments(step)]
        return arguments
    if isinstance(model, TransformedTargetRegressor):
        return _weight_arguments(model.regressor)
    if has_fit_parameter(model, "sample_weight"):
        return ["sample_weight"]
    # A search over settings hands the arguments of `fit` on to its estimator.
    is_search = hasattr(model, "refit") and hasattr(model, "estimator")
    return _weight_arguments(model.estimator) if is_search else []
