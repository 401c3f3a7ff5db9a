"""Linear or logistic regression on all columns, with a light ridge for stability."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.learners.linear_space import LinearSpace
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import mean, weighted

_MOST_NEWTON_STEPS = 12


def _solve(
    space: LinearSpace, target: np.ndarray, ridge: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Minimise Σ weights·(target − fit)² + ridge·‖β‖², under the space's sample weights too."""
    diagonal: float | np.ndarray = ridge
    if weights is None:
        system, right_side = space.system.copy(), space.right_side(target)
    elif space.dual:
        system, right_side, diagonal = (
            space.system.copy(),
            space.right_side(target),
            ridge / weights,
        )
    else:
        scaled = space.own_terms * np.sqrt(weights, dtype=np.float32)
        system, right_side = scaled @ scaled.T, space.right_side(weights * target)
    system[np.diag_indices_from(system)] += diagonal
    factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right_side, check_finite=False)


def _predict(space: LinearSpace, target: np.ndarray, binary: bool, test: np.ndarray) -> np.ndarray:
    n, p = len(target), space.controls.p
    # Next to nothing while p is well below n; about 1% of each column's square where p reaches n.
    ridge = max(n, p) * max(1e-4, 0.01 * min(1, p / n) ** 2)
    if not binary:
        centre = mean(target, space.weights)
        return centre + _solve(space, target - centre, ridge) @ space.terms(test)
    offset, margin = log_odds(weighted(target, space.weights)), np.zeros(n)
    for _ in range(_MOST_NEWTON_STEPS):
        fitted = expit(offset + margin)
        weights = np.maximum(fitted * (1 - fitted), 1e-3)
        solution = _solve(space, margin + (target - fitted) / weights, ridge, weights)
        previous, margin = margin, space.own_fit(solution)
        # Newton's method squares the error, so a small step leaves a negligible one.
        if mean(weights * (margin - previous) ** 2, space.weights) < 3e-3:
            break
    return expit(offset + solution @ space.terms(test))


def glm(batch: Batch) -> list[Prediction]:
    def fit(tasks: list[Task]) -> list[Prediction]:
        space = LinearSpace(batch.controls, tasks[0].train, tasks[0].weights)
        return [Prediction(_predict(space, t.target[t.train], t.binary, t.test)) for t in tasks]

    return batch.by_training_set(fit)
