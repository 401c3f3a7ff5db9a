"""The `ridge` learner: it minimises Σ (yᵢ − xᵢ'β)² + λ‖β‖², with λ chosen on the inner splits.

The normal equations are (G + λI)s = b, with G and b as in linear_space.py. The Krylov space
span(b, Gb, G²b, …) is the same for every λ. So with Q an orthonormal basis of it, from Lanczos's
method, one small eigendecomposition of Q'GQ gives s ≈ Q(Q'GQ + λI)⁻¹Q'b for all penalties. That is
what as many steps of conjugate gradients would give for each.
"""

import numpy as np

from dmlsweep.core.kernels import summing_kernel
from dmlsweep.learners.linear.linear_space import LinearSpace
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import mean

# The most columns of Q. Each costs one product with G.
_KRYLOV_SIZE = 30
# As multiples of p. The last is as good as infinite, which leaves the mean.
_PENALTIES = np.r_[np.geomspace(1e-3, 1e3, 25), 1e9]
# One number is tuned, so two splits are plenty.
_TUNING_SPLITS = 2


@summing_kernel
def _lanczos(gram: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q' and (GQ)' for the Krylov space of `start`. Both are (dimension, len(start))."""
    basis = np.zeros((min(_KRYLOV_SIZE, len(start)), len(start)), np.float32)
    images = np.zeros_like(basis)
    direction = start
    for k in range(len(basis)):
        length_before = np.sqrt(direction @ direction)
        # In single precision, one pass of Gram–Schmidt does not leave it orthogonal.
        for _ in range(2):
            direction = direction - (basis @ direction) @ basis
        length = np.sqrt(direction @ direction)
        # Only rounding error is left, so the basis already spans the whole Krylov space.
        if length <= 1e-5 * length_before:
            return basis[:k], images[:k]
        basis[k] = direction / length
        direction = gram @ basis[k]
        images[k] = direction
    return basis, images


def predict_for_penalties(
    space: LinearSpace, target: np.ndarray, penalties: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """(penalties, rows): fit `target`, which is on the rows of `space`, and predict at `rows`."""
    centre = mean(target, space.weights)
    right_side = space.right_side(target - centre)
    basis, images = _lanczos(space.gram, right_side)
    eigenvalues, eigenvectors = np.linalg.eigh((basis @ images.T).astype(float))
    rotated = (basis @ right_side) @ eigenvectors
    shrunk = rotated / (np.maximum(eigenvalues, 0) + penalties[:, None])
    solutions = (shrunk @ eigenvectors.T).astype(np.float32) @ basis
    return centre + space.predict(solutions, rows)


def ridge(batch: Batch) -> list[Prediction]:
    """A binary target gets a linear fit, clipped to [0, 1]."""
    penalties = _PENALTIES * batch.controls.p

    def fit(tasks: list[Task]) -> list[Prediction]:
        first = tasks[0]
        space = LinearSpace(batch.controls, first.train, first.weights)
        losses = np.zeros((len(tasks), len(penalties)))
        for rows, validation in first.splits[:_TUNING_SPLITS]:
            inner_space = space.without(validation)
            for loss, task in zip(losses, tasks, strict=True):
                predicted = predict_for_penalties(
                    inner_space, task.target[rows], penalties, validation
                )
                loss += task.total_loss(np.square(predicted - task.target[validation]), validation)
        results = []
        for loss, task in zip(losses, tasks, strict=True):
            best = penalties[[loss.argmin()]]
            (predicted,) = predict_for_penalties(space, task.target[task.train], best, task.test)
            results.append(Prediction(predicted.clip(0, 1) if task.binary else predicted))
        return results

    return batch.by_training_set(fit)
