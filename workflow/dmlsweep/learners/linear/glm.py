"""Linear or logistic regression on all columns, with a light ridge for stability."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, solve_triangular

from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.learners.linear.linear_space import LinearSpace
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import mean, weighted

Operator = Callable[[np.ndarray], np.ndarray]

_MOST_NEWTON_STEPS = 12
# From this size on, conjugate gradients cost less than a factor, unless the size over this many
# steps do not bring their residual down to this share.
_FEWEST_UNKNOWNS_TO_ITERATE, _UNKNOWNS_PER_STEP, _RESIDUAL_SHARE = 300, 15, 2e-3


def _inverse(system: np.ndarray, diagonal: float | np.ndarray) -> Operator:
    """Of `system` plus a diagonal. This overwrites `system`."""
    system[np.diag_indices_from(system)] += diagonal
    factor, _ = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    substitute = partial(solve_triangular, factor, lower=True, check_finite=False)
    return lambda values: substitute(substitute(values), trans="T")


def _conjugate_gradients(
    apply: Operator, precondition: Operator, right_side: np.ndarray, start: np.ndarray
) -> np.ndarray | None:
    solution, residual = start.copy(), right_side - apply(start)
    direction = precondition(residual)
    size = first_size = residual @ direction
    for _ in range(len(start) // _UNKNOWNS_PER_STEP):
        if size <= _RESIDUAL_SHARE**2 * first_size:
            return solution
        image = apply(direction)
        length = size / (direction @ image)
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        size, last_size = residual @ preconditioned, size
        direction = preconditioned + size / last_size * direction
    return None


class _Solver:
    """Minimises Σ weights·(target − fit)² + ridge·‖β‖² for one set of weights after another."""

    def __init__(self, space: LinearSpace) -> None:
        n, p = len(space.rows), space.controls.p
        # Next to nothing while p is well below n; 1% of each column's square where p reaches n.
        self.space, self.ridge = space, max(n, p) * max(1e-4, 0.01 * min(1, p / n) ** 2)
        self.solution = np.zeros(len(space.system), np.float32)
        self.iterates = len(self.solution) >= _FEWEST_UNKNOWNS_TO_ITERATE
        self.last_inverse: Operator | None = None

    def solve(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        in_space = self._by_rows if self.space.dual else self._by_columns
        self.solution = in_space(target, weights.astype(np.float32))
        return self.solution

    def _by_rows(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        system, right_side = self.space.system, self.space.right_side(target)
        added = self.ridge / weights
        if self.iterates:
            diagonal = system.diagonal() + added
            found = _conjugate_gradients(
                lambda v: system @ v + added * v,
                self.last_inverse or (lambda v: v / diagonal),
                right_side,
                self.solution,
            )
            if found is not None:
                return found
        self.last_inverse = _inverse(system.copy(), added)
        return self.last_inverse(right_side)

    def _by_columns(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        terms, right_side = self.space.own_terms, self.space.right_side(weights * target)
        if self.iterates and self.last_inverse:
            found = _conjugate_gradients(
                lambda v: terms @ (weights * (v @ terms)) + self.ridge * v,
                self.last_inverse,
                right_side,
                self.solution,
            )
            if found is not None:
                return found
        if np.ptp(weights):
            scaled = terms * np.sqrt(weights)
            system = scaled @ scaled.T
        else:
            system = weights[0] * self.space.system
        self.last_inverse = _inverse(system, self.ridge)
        return self.last_inverse(right_side)


def _logistic(space: LinearSpace, target: np.ndarray) -> tuple[float, np.ndarray]:
    """The offset, and the solution."""
    solver = _Solver(space)
    offset, margin = log_odds(weighted(target, space.weights)), np.zeros(len(target))
    for _ in range(_MOST_NEWTON_STEPS):
        fitted = expit(offset + margin)
        weights = np.maximum(fitted * (1 - fitted), 1e-3)
        solver.solve(margin + (target - fitted) / weights, weights)
        previous, margin = margin, space.own_fit(solver.solution)
        # Newton's method squares the error, so a small step leaves a negligible one.
        if mean(weights * (margin - previous) ** 2, space.weights) < 3e-3:
            break
    return offset, solver.solution


def _predict(space: LinearSpace, tasks: list[Task], rows: np.ndarray) -> list[np.ndarray]:
    # Linear fits have the same weights, so a factor that one needed serves the next.
    linear, ones = _Solver(space), np.ones(len(space.rows))

    def solved(task: Task) -> tuple[float, np.ndarray]:
        target = task.target[space.rows]
        if task.binary:
            return _logistic(space, target)
        centre, linear.solution = mean(target, space.weights), np.zeros_like(linear.solution)
        return centre, linear.solve(target - centre, ones)

    offsets, solutions = zip(*map(solved, tasks), strict=True)
    margins = np.array(offsets)[:, None] + space.fitted(np.array(solutions), rows)
    return [expit(line) if t.binary else line for t, line in zip(tasks, margins, strict=True)]


def glm(batch: Batch) -> list[Prediction]:
    def fit(tasks: list[Task]) -> list[Prediction]:
        first = tasks[0]
        space = LinearSpace(batch.controls, first.train, first.weights)
        splits = next((task.splits for task in tasks if task.wants_inner), [])
        inner = [_predict(space.without(held), tasks, held) for _, held in splits]
        return [
            Prediction(test, task.in_training_order([by_task[place] for by_task in inner]))
            for place, (task, test) in enumerate(
                zip(tasks, _predict(space, tasks, first.test), strict=True)
            )
        ]

    return batch.by_training_set(fit)
