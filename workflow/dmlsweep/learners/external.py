"""Any scikit-learn estimator as a learner."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dmlsweep.core.parallel import one_library_thread, parallel_map
from dmlsweep.errors import InputError
from dmlsweep.learners import Supplied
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


def external(learner: Any, batch: Batch) -> list[Prediction]:
    """Fit a clone for each task, seeded unless it has a seed, on the controls as given."""
    prototype, x = _prototype(learner), batch.controls.original
    if is_classifier(prototype) and not all(task.binary for task in batch.tasks):
        raise InputError(
            f"learner {learner} is a classifier, but a target has more than two values; "
            "list it under treatment_learners or outcome_learners alone"
        )

    def fit(task: Task) -> Prediction:
        model = clone(prototype)
        unseeded = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        model.set_params(**dict.fromkeys(unseeded, task.seed))
        y = task.column.original
        if is_classifier(model):
            model.fit(x[task.train], (y == y.max()).astype(int)[task.train])
            share = model.predict_proba(x[task.test]) @ model.classes_
            fitted = y.min() + np.ptp(y) * share
        else:
            fitted = np.ravel(model.fit(x[task.train], y[task.train]).predict(x[task.test]))
        return Prediction(task.column.from_original(fitted.astype(float)))

    with one_library_thread():
        return parallel_map(fit, batch.tasks)
