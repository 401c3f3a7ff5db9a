"""Ridge regression, with the penalty chosen on the inner splits."""

import numpy as np

from dmlsweep.core.kernels import summing_kernel
from dmlsweep.learners.linear.linear_space import LinearSpace
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import mean

_KRYLOV_SIZE = 30
# As multiples of p. The last is as good as infinite, which leaves the mean.
_PENALTIES = np.r_[np.geomspace(1e-3, 1e3, 25), 1e9]


@summing_kernel
def _lanczos(matrix: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the Krylov space of `start`, and the matrix applied to it."""
    basis = np.zeros((min(_KRYLOV_SIZE, len(start)), len(start)), np.float32)
    images, direction = np.zeros_like(basis), start
    for k in range(len(basis)):
        before = np.sqrt(direction @ direction)
        for _ in range(2):
            direction = direction - (basis @ direction) @ basis
        length = np.sqrt(direction @ direction)
        if length <= 1e-5 * before:
            return basis[:k], images[:k]
        basis[k] = direction / length
        images[k] = direction = matrix @ basis[k]
    return basis, images


def predictions(
    space: LinearSpace, target: np.ndarray, penalties: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The ridge fit at `rows` for each penalty. One Krylov space serves them all."""
    centre = mean(target, space.weights)
    right_side = space.right_side(target - centre)
    basis, images = _lanczos(space.system, right_side)
    values, vectors = np.linalg.eigh((basis @ images.T).astype(float))
    shrunk = (basis @ right_side) @ vectors / (np.maximum(values, 0) + penalties[:, None])
    return centre + space.fitted((shrunk @ vectors.T).astype(np.float32) @ basis, rows)


def ridge(batch: Batch) -> list[Prediction]:
    """A binary target gets a linear fit, clipped to [0, 1]."""
    penalties = _PENALTIES * batch.controls.p

    def fit(tasks: list[Task]) -> list[Prediction]:
        losses = np.zeros((len(tasks), len(penalties)))
        whole, found = LinearSpace(batch.controls, tasks[0].train, tasks[0].weights), []
        # One number is tuned, so two splits are plenty.
        for rows, validation in tasks[0].splits[:2]:
            space = whole.without(validation)
            for loss, task in zip(losses, tasks, strict=True):
                fitted = predictions(space, task.target[rows], penalties, validation)
                loss += task.total(np.square(fitted - task.target[validation]), validation)
        for loss, task in zip(losses, tasks, strict=True):
            (fitted,) = predictions(
                whole, task.target[task.train], penalties[[loss.argmin()]], task.test
            )
            found.append(Prediction(fitted.clip(0, 1) if task.binary else fitted))
        return found

    return batch.by_training_set(fit)
