"""The `glm` learner: linear or logistic regression on all columns, with a light ridge penalty.

A continuous target is centred, and fitted by minimising Σ (yᵢ − xᵢ'β)² + λ‖β‖². A binary one gets
the ridge logistic regression of core/logistic.py, with the log odds of its mean as the offset. In
both, x is the centred columns and a constant, which is penalised like them. With n rows and p
columns,

    λ = max(n, p) · max(10⁻⁴, 0.01 · min(1, p/n)²).

A standardised column has a sum of squares of n. So λ is negligible while p is well below n, and is
1% of that sum where p reaches n, at which point unpenalised least squares would blow up.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from dmlsweep.core.logistic import expit, log_odds, ridge_logistic
from dmlsweep.learners.linear.linear_space import LinearSpace
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import mean, weighted

# A matrix, as the function that multiplies a vector by it.
Operator = Callable[[np.ndarray], np.ndarray]

# This bounds the cost where the columns separate the two levels, and Newton's method is slow.
_MOST_NEWTON_STEPS = 12
# Newton's method squares the error, so a step with this weighted mean square leaves a negligible
# one.
_NEWTON_TOLERANCE = 3e-3
# A floor on p(1 − p).
_LEAST_VARIANCE = 1e-3

# From this size on, conjugate gradients can cost less than a Cholesky factorisation. With a binary
# treatment, 5,000 rows and 1,000 controls, they save two fifths of a whole `dsl` fit.
_FEWEST_UNKNOWNS_TO_ITERATE = 300
# They may take one iteration for this many unknowns, before the system is factorised after all.
_UNKNOWNS_PER_ITERATION = 15
# They stop at this share of the first preconditioned residual, which is enough for a prediction.
_ITERATION_TOLERANCE = 2e-3


class _InverseRoot(NamedTuple):
    """L⁻¹ and its transpose, for a positive definite matrix LL'."""

    forward: Operator
    backward: Operator

    @classmethod
    def by_cholesky(cls, gram: np.ndarray, penalty: float | np.ndarray) -> "_InverseRoot":
        """For `gram` with `penalty` added to its diagonal. This overwrites `gram`."""
        gram[np.diag_indices_from(gram)] += penalty
        factor, _ = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        forward = partial(solve_triangular, factor, lower=True, check_finite=False)
        return cls(forward, partial(forward, trans="T"))

    @classmethod
    def of_diagonal(cls, diagonal: np.ndarray) -> "_InverseRoot":
        scale = partial(np.multiply, 1 / np.sqrt(diagonal))
        return cls(scale, scale)

    def solve(self, right_side: np.ndarray) -> np.ndarray:
        return self.backward(self.forward(right_side))


def _solve_iteratively(
    matrix: Operator, preconditioner: _InverseRoot, right_side: np.ndarray, start: np.ndarray
) -> np.ndarray | None:
    """Solve Ax = b by conjugate gradients from `start`, or return None if they converge slowly.

    scipy is given L⁻¹AL⁻ᵀ, so that its tolerance applies to the preconditioned residual.
    """
    forward, backward = preconditioner
    size = len(start)
    step, unconverged = cg(
        LinearOperator((size, size), lambda v: forward(matrix(backward(v))), dtype=start.dtype),
        forward(right_side - matrix(start)),
        rtol=_ITERATION_TOLERANCE,
        maxiter=size // _UNKNOWNS_PER_ITERATION,
    )
    return None if unconverged else start + backward(step)


class _RidgeSolver:
    """Minimises Σ wᵢ(zᵢ − xᵢ'β)² + λ‖β‖² for one response z and weights w after another.

    Successive systems are alike, so the last Cholesky factor preconditions the next system.
    """

    def __init__(self, space: LinearSpace) -> None:
        n = len(space.rows)
        p = space.controls.p
        self.space = space
        self.penalty = max(n, p) * max(1e-4, 0.01 * min(1, p / n) ** 2)
        self.size = len(space.gram)
        self.iterates = self.size >= _FEWEST_UNKNOWNS_TO_ITERATE
        self.last_factor: _InverseRoot | None = None

    def solve(
        self, response: np.ndarray, weights: np.ndarray, start: np.ndarray | None = None
    ) -> np.ndarray:
        """A solution in the sense of `LinearSpace`. An iteration begins at `start`, or at zero."""
        if start is None:
            start = np.zeros(self.size, np.float32)
        weights = weights.astype(np.float32)
        if self.space.dual:
            return self._solve_dual(response, weights, start)
        return self._solve_primal(response, weights, start)

    def _solve_dual(
        self, response: np.ndarray, weights: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """(XX' + λW⁻¹)α = z."""
        gram = self.space.gram
        right_side = self.space.right_side(response)
        penalties = self.penalty / weights
        if self.iterates:
            solution = _solve_iteratively(
                lambda v: gram @ v + penalties * v,
                self.last_factor or _InverseRoot.of_diagonal(gram.diagonal() + penalties),
                right_side,
                start,
            )
            if solution is not None:
                return solution
        self.last_factor = _InverseRoot.by_cholesky(gram.copy(), penalties)
        return self.last_factor.solve(right_side)

    def _solve_primal(
        self, response: np.ndarray, weights: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """(X'WX + λI)β = X'Wz."""
        design = self.space.design
        right_side = self.space.right_side(weights * response)
        if self.iterates and self.last_factor is not None:
            solution = _solve_iteratively(
                lambda v: design @ (weights * (v @ design)) + self.penalty * v,
                self.last_factor,
                right_side,
                start,
            )
            if solution is not None:
                return solution
        if np.ptp(weights) == 0:
            gram = weights[0] * self.space.gram
        else:
            scaled = design * np.sqrt(weights)
            gram = scaled @ scaled.T
        self.last_factor = _InverseRoot.by_cholesky(gram, self.penalty)
        return self.last_factor.solve(right_side)


def _fit_logistic(space: LinearSpace, target: np.ndarray, offset: float) -> np.ndarray:
    solver = _RidgeSolver(space)
    solution = None

    def solve(response: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal solution
        solution = solver.solve(response, weights, start=solution)
        return solution, space.fitted(solution)

    def floor(variances: np.ndarray) -> np.ndarray:
        return np.maximum(variances, _LEAST_VARIANCE)

    def has_converged(change: np.ndarray, weights: np.ndarray) -> bool:
        return mean(weights * change**2, space.weights) < _NEWTON_TOLERANCE

    return ridge_logistic(target, solve, floor, has_converged, _MOST_NEWTON_STEPS, offset)


def _fit_and_predict(space: LinearSpace, tasks: list[Task], rows: np.ndarray) -> list[np.ndarray]:
    """Fit each task's target on the rows of `space`, and predict it at `rows`."""
    # Linear fits have the same weights, so a factor that one needed serves the next.
    linear_solver = _RidgeSolver(space)
    offsets = []
    solutions = []
    for task in tasks:
        target = task.target[space.rows]
        if task.binary:
            offset = log_odds(weighted(target, space.weights))
            solutions.append(_fit_logistic(space, target, offset))
        else:
            offset = mean(target, space.weights)
            solutions.append(linear_solver.solve(target - offset, np.ones(len(target))))
        offsets.append(offset)
    linear_predictors = np.array(offsets)[:, None] + space.predict(np.array(solutions), rows)
    return [
        expit(predictor) if task.binary else predictor
        for task, predictor in zip(tasks, linear_predictors, strict=True)
    ]


def glm(batch: Batch) -> list[Prediction]:
    def fit(tasks: list[Task]) -> list[Prediction]:
        first = tasks[0]
        space = LinearSpace(batch.controls, first.train, first.weights)
        splits = next((task.splits for task in tasks if task.wants_inner), [])
        inner = [_fit_and_predict(space.without(rows), tasks, rows) for _, rows in splits]
        test = _fit_and_predict(space, tasks, first.test)
        predictions = []
        for index, task in enumerate(tasks):
            by_split = [split_predictions[index] for split_predictions in inner]
            predictions.append(Prediction(test[index], task.in_training_order(by_split)))
        return predictions

    return batch.by_training_set(fit)
