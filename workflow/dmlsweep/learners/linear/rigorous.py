"""The lasso with a penalty from theory, and least squares on the columns that it selects.

The objective is RSS + λ·Σψⱼ|βⱼ|, so `solve_lasso`, which halves the RSS, gets λψ/2.
"""

from collections.abc import Mapping
from functools import cached_property
from math import comb, log
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.kernels import kernel, summing_kernel
from dmlsweep.learners.linear.coordinate_descent import solve_lasso
from dmlsweep.learners.linear.lasso import cross_validated_penalty
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import Weights, mean, roots, weighted

_MOST_PASSES = 15
_FIRST_COLUMNS = 5
_GAUSSIAN_DRAWS = 1000
_VALUES_PER_DRAW_BLOCK = 1 << 22
# As a share of the target's SD: a smaller change in the errors' SD ends the passes, and smaller
# errors count as this large, so that an exact fit does not switch the penalty off.
_TOLERANCE = 1e-5


class LassoSelection(NamedTuple):
    """The columns with a nonzero lasso coefficient, and the lasso's coefficients of all columns."""

    support: np.ndarray
    coefficients: np.ndarray


class Selector:
    """Runs the lasso on `columns` (p × n, centred, with SD 1 or 0) for any number of targets.

    `options` may hold `penalty`, `c` and `gamma`. Under sample weights, the rows of columns and
    targets come multiplied by `scale`, the weights' roots, which then stands for the constant.
    """

    def __init__(
        self,
        columns: np.ndarray,
        options: Mapping[str, Any],
        rng: np.random.Generator,
        scale: Weights = None,
    ) -> None:
        self.columns, self.rng, self.scale = columns, rng, scale
        self.p, self.n = columns.shape
        self.penalty = options.get("penalty", "plug-in")
        self.c = options.get("c", 1.1)
        self.gamma = options.get("gamma") or 0.1 / np.log(self.n)

    @cached_property
    def level(self) -> float:
        """λ for errors of SD 1: 2c times the 1 − γ quantile of the largest score of pure noise."""
        if self.penalty == "plug-in":
            quantile = -np.sqrt(self.n) * NormalDist().inv_cdf(self.gamma / (2 * self.p))
        else:
            quantile = np.quantile(self._largest_noise_scores(), 1 - self.gamma)
        return float(2 * self.c * quantile)

    def _largest_noise_scores(self) -> np.ndarray:
        block = max(1, _VALUES_PER_DRAW_BLOCK // max(self.n, self.p))
        largest = []
        for start in range(0, _GAUSSIAN_DRAWS, block):
            shape = (min(block, _GAUSSIAN_DRAWS - start), self.n)
            scores = self.rng.standard_normal(shape, dtype=np.float32) @ self.columns.T
            largest.append(np.abs(scores).max(axis=1))
        return np.concatenate(largest)

    def select(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> LassoSelection:
        """The lasso of `target` on the columns, a constant and one `unpenalised` regressor."""
        free = None if unpenalised is None else self._centred(unpenalised)
        problem = _Problem(self.columns, self._centred(target), free)
        if self.p and problem.sd > 0:
            if self.penalty == "cv":
                self._cross_validate(problem)
            else:
                self._iterate(problem)
        return LassoSelection(np.flatnonzero(problem.beta), problem.beta)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return values - values.mean()
        return values - values @ self.scale / (self.scale @ self.scale) * self.scale

    def _iterate(self, problem: "_Problem") -> None:
        """Alternate between the selection and the errors that set its penalty.

        The published starts are low. With p ≥ n they can select noise, which shrinks the errors
        and so selects more. After a selection too large to trust, a second run starts higher, and
        the best pass of either run is kept.
        """
        run = self._update_loadings if self.penalty == "plug-in" else self._update_noise_sd
        run(problem, low_start=True)
        if self.p >= self.n and np.count_nonzero(problem.beta) * np.log(self.p) > self.n:
            problem.beta = np.zeros(self.p)
            run(problem, low_start=False)
            problem.beta = min(reversed(problem.passes), key=problem.extended_bic)

    def _update_loadings(self, problem: "_Problem", low_start: bool) -> None:
        errors, last_sd = problem.refit_errors(problem.most_correlated()), problem.sd
        level = self.level / 2 if low_start else self.level
        for _ in range(_MOST_PASSES):
            loadings = np.sqrt(_mean_weighted_squares(self.columns, errors**2))
            support = problem.solve(level * np.maximum(loadings, _TOLERANCE * problem.sd))
            if not len(support) or problem.saturated_by(support):
                return
            errors = problem.refit_errors(support)
            sd = errors.std()
            if abs(sd - last_sd) < _TOLERANCE * problem.sd:
                return
            level, last_sd = self.level, sd

    def _update_noise_sd(self, problem: "_Problem", low_start: bool) -> None:
        sd = 0.1 * problem.sd if low_start else problem.noise_sd(problem.most_correlated())
        for _ in range(_MOST_PASSES):
            support = problem.solve(np.full(self.p, self.level * sd))
            last_sd, sd = sd, 2 * sd if problem.saturated_by(support) else problem.noise_sd(support)
            if abs(sd - last_sd) < _TOLERANCE * problem.sd:
                return

    def _cross_validate(self, problem: "_Problem") -> None:
        penalty = cross_validated_penalty(problem.columns, problem.target, self.rng)
        sds = np.sqrt(_mean_weighted_squares(problem.columns, np.ones(self.n)))
        problem.solve(2 * penalty * np.where(sds > 0, sds, 1))


class _Problem:
    """One centred target and its lasso fits so far. What is unpenalised is partialled out first."""

    def __init__(
        self, columns: np.ndarray, target: np.ndarray, unpenalised: np.ndarray | None
    ) -> None:
        self.columns, self.target = columns, target
        self.p, self.n = columns.shape
        if unpenalised is not None:
            axis = unpenalised / np.linalg.norm(unpenalised)
            self.target -= (self.target @ axis) * axis
            self.columns = _without(columns, axis)
        self.sd = float(self.target.std())
        self.beta = np.zeros(self.p)
        self.passes: list[np.ndarray] = []

    def solve(self, weights: np.ndarray) -> np.ndarray:
        """Fit with λψ = `weights`, and return the support."""
        self.beta = solve_lasso(self.columns, self.target, weights / 2, self.beta)
        self.passes.append(self.beta)
        return np.flatnonzero(self.beta)

    def refit_errors(self, support: np.ndarray) -> np.ndarray:
        chosen = self.columns[support]
        return self.target - _least_squares(chosen, self.target) @ chosen

    def most_correlated(self) -> np.ndarray:
        products = np.abs(self.columns @ self.target.astype(self.columns.dtype))
        return np.argsort(-products, kind="stable")[: min(_FIRST_COLUMNS, self.n // 2)]

    def noise_sd(self, support: np.ndarray) -> float:
        sd = np.linalg.norm(self.refit_errors(support)) / np.sqrt(self.n - len(support))
        return max(float(sd), _TOLERANCE * self.sd)

    def saturated_by(self, support: np.ndarray) -> bool:
        """Whether so many columns, picked from so many, would fit any target."""
        return self.p >= self.n and len(support) > self.n / 2

    def extended_bic(self, beta: np.ndarray) -> float:
        """Chen and Chen's criterion, which charges for the search among all p columns."""
        support = np.flatnonzero(beta)
        if self.saturated_by(support):
            return np.inf
        size = len(support)
        variance = self.noise_sd(support) ** 2 * (1 - size / self.n)
        return self.n * log(variance) + size * log(self.n) + 2 * log(comb(self.p, size))


def _least_squares(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    # The cut-off lies above the rounding error of float32 columns.
    return np.linalg.lstsq(columns.T.astype(float), target, rcond=1e-6)[0]


@summing_kernel
def _mean_weighted_squares(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    means = np.empty(len(columns))
    for j in range(len(columns)):
        total = 0.0
        for i in range(len(weights)):
            total += weights[i] * columns[j, i] * columns[j, i]
        means[j] = total / len(weights)
    return means


def _without(columns: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The columns less their projections on a unit vector."""
    axis = axis.astype(columns.dtype)
    remainder = np.empty(columns.shape, columns.dtype)
    _subtract_multiples(columns, columns @ axis, axis, remainder)
    return remainder


@kernel
def _subtract_multiples(
    columns: np.ndarray, multiples: np.ndarray, axis: np.ndarray, remainder: np.ndarray
) -> None:
    for j in range(len(columns)):
        for i in range(len(axis)):
            remainder[j, i] = columns[j, i] - multiples[j] * axis[i]


def post_lasso(batch: Batch) -> list[Prediction]:
    """Least squares on the lasso's selection. For a binary target, clipped to [0, 1]."""
    controls = batch.controls

    def fit(tasks: list[Task]) -> list[Prediction]:
        train, test = tasks[0].train, tasks[0].test
        (scaling,) = controls.scalings([train], tasks[0].weights)
        weights = tasks[0].weights_on(train)
        scale = roots(weights)
        columns = weighted(controls.take(train, scaling=scaling), scale)
        selector = Selector(columns, batch.options, np.random.default_rng(tasks[0].seed), scale)
        predictions = []
        for task in tasks:
            centre = mean(task.target[train], weights)
            target = weighted(task.target[train] - centre, scale)
            support = selector.select(target).support
            slopes = _least_squares(columns[support], target)
            fitted = centre + slopes @ controls.take(test, support, scaling)
            predictions.append(Prediction(fitted.clip(0, 1) if task.binary else fitted))
        return predictions

    return batch.by_training_set(fit)
