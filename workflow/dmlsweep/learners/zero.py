"""The learner that makes no adjustment: its residual is the column itself."""

import numpy as np

from dmlsweep.learners.task import Batch, Prediction


def zero(batch: Batch) -> list[Prediction]:
    """Predict 0 in the column's original units."""
    return [Prediction(task.column.from_original(np.zeros(len(task.test)))) for task in batch.tasks]
