"""The learner that predicts nothing, and so leaves a column as it is."""

import numpy as np

from dmlsweep.learners.task import Batch, Prediction


def zero(batch: Batch) -> list[Prediction]:
    return [Prediction(task.column.from_original(np.zeros(len(task.test)))) for task in batch.tasks]
