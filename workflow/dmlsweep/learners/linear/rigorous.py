"""The rigorous lasso, whose penalty comes from theory, and least squares on what it selects.

For a centred target y and p standardised columns xⱼ of n rows, the objective is

    ‖y − Xβ‖² + λ Σⱼ ψⱼ|βⱼ|,

with a penalty level λ and penalty loadings ψⱼ. They are set so that, with probability about 1 − γ,
λψⱼ exceeds the noise in the score, 2|xⱼ'e|, by a factor c in every column. Here e are the errors of
the true model, and σ is their SD. The option `penalty` chooses how:

    plug-in       λ = 2c·√n·Φ⁻¹(1 − γ/2p)                        ψⱼ = √mean(xⱼ²e²)
    x-dependent   λ = 2c × the 1 − γ quantile of maxⱼ|xⱼ'g|      ψⱼ = σ
    cv            λ by cross-validation                          ψⱼ = the SD of xⱼ

where g is standard normal. The first allows for heteroskedasticity (Belloni, Chen, Chernozhukov and
Hansen, 2012), and follows R's hdm. The second adapts to correlated columns (Belloni and
Chernozhukov, 2013). As e is unknown, both alternate between the lasso and estimating e from
post-lasso, which is least squares on the lasso's support.
"""

from collections.abc import Mapping
from functools import cached_property
from math import comb, log
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.kernels import kernel, summing_kernel
from dmlsweep.learners.linear.coordinate_descent import solve_lasso
from dmlsweep.learners.linear.lasso import cross_validated_penalty
from dmlsweep.learners.linear.least_squares import least_squares_slopes
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.weights import Weights, mean, square_roots, weighted

# As in hdm: the most times that the lasso and the estimate of the errors alternate.
_MOST_PASSES = 15
# As in hdm: the first errors are the residuals on this many of the most correlated columns.
_FIRST_COLUMNS = 5
# The x-dependent level is a quantile over this many draws of g.
_GAUSSIAN_DRAWS = 1000
# The draws and their scores are made about this many values at a time, to bound memory.
_VALUES_PER_DRAW_BLOCK = 1 << 22
# As a share of the target's SD: a smaller change in the errors' SD ends the passes, and smaller
# errors count as this large, so that an exact fit does not switch the penalty off.
_TOLERANCE = 1e-5


class LassoSelection(NamedTuple):
    # The indices of the columns with a nonzero coefficient.
    support: np.ndarray
    # (p,): the lasso's coefficients, which are shrunk.
    coefficients: np.ndarray


class RigorousLasso:
    """The rigorous lasso on one set of columns, for any number of targets.

    `columns` is (p, n), centred, with an SD of 1 or 0. `options` may hold `penalty`, `c` and
    `gamma`. Under sample weights w, `root_weights` is √w, and the columns and targets come
    multiplied by it. The constant regressor is then √w too.
    """

    def __init__(
        self,
        columns: np.ndarray,
        options: Mapping[str, Any],
        rng: np.random.Generator,
        root_weights: Weights = None,
    ) -> None:
        self.columns = columns
        self.rng = rng
        self.root_weights = root_weights
        self.p, self.n = columns.shape
        self.penalty = options.get("penalty", "plug-in")
        # The defaults are those of hdm.
        self.c = options.get("c", 1.1)
        self.gamma = options.get("gamma") or 0.1 / np.log(self.n)

    @cached_property
    def penalty_level(self) -> float:
        """λ, which does not depend on the target."""
        if self.penalty == "plug-in":
            quantile = -np.sqrt(self.n) * NormalDist().inv_cdf(self.gamma / (2 * self.p))
        else:
            quantile = np.quantile(self._simulate_largest_scores(), 1 - self.gamma)
        return float(2 * self.c * quantile)

    def _simulate_largest_scores(self) -> np.ndarray:
        """maxⱼ|xⱼ'g|, for each draw of a standard normal vector g."""
        largest = []
        for block in blocks(_GAUSSIAN_DRAWS, _VALUES_PER_DRAW_BLOCK // max(self.n, self.p)):
            draws = self.rng.standard_normal((block.stop - block.start, self.n), dtype=np.float32)
            largest.append(np.abs(draws @ self.columns.T).max(axis=1))
        return np.concatenate(largest)

    def select(self, target: np.ndarray, unpenalised: np.ndarray | None = None) -> LassoSelection:
        """The lasso of `target` (n,) on the columns, a constant and one `unpenalised` regressor."""
        if unpenalised is not None:
            unpenalised = self._centred(unpenalised)
        problem = _SelectionProblem(self.columns, self._centred(target), unpenalised)
        if self.p > 0 and problem.target_sd > 0:
            if self.penalty == "cv":
                self._fit_by_cross_validation(problem)
            else:
                self._fit_by_theory(problem)
        return LassoSelection(np.flatnonzero(problem.beta), problem.beta)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """The residual of `values` on the constant regressor."""
        constant = self.root_weights
        if constant is None:
            return values - values.mean()
        return values - values @ constant / (constant @ constant) * constant

    def _fit_by_theory(self, problem: "_SelectionProblem") -> None:
        """Iterate from the published start, with a safeguard for p ≥ n that hdm does not have.

        The published starts have a low penalty. With p ≥ n they can select noise, which shrinks the
        residuals and so selects more. The theory needs s·ln p to be small against n, for a support
        of s columns. If it exceeds n, a second run starts higher, and of all passes of both runs
        the one with the lowest extended BIC is kept.
        """
        iterate = self._iterate_loadings if self.penalty == "plug-in" else self._iterate_error_sd
        iterate(problem, low_start=True)
        if self.p >= self.n and np.count_nonzero(problem.beta) * np.log(self.p) > self.n:
            problem.beta = np.zeros(self.p)
            iterate(problem, low_start=False)
            # Passes with the same support tie, and the last of them has the most settled penalty.
            problem.beta = min(reversed(problem.beta_by_pass), key=problem.extended_bic)

    def _iterate_loadings(self, problem: "_SelectionProblem", low_start: bool) -> None:
        """The plug-in penalty. A low start halves λ in the first pass."""
        residuals = problem.post_lasso_residuals(problem.most_correlated_columns())
        last_sd = problem.target_sd
        tolerance = _TOLERANCE * problem.target_sd
        level = self.penalty_level / 2 if low_start else self.penalty_level
        for _ in range(_MOST_PASSES):
            loadings = _penalty_loadings(self.columns, residuals**2)
            support = problem.solve(level * np.maximum(loadings, tolerance))
            if len(support) == 0 or problem.is_saturated(support):
                return
            residuals = problem.post_lasso_residuals(support)
            sd = residuals.std()
            if abs(sd - last_sd) < tolerance:
                return
            level = self.penalty_level
            last_sd = sd

    def _iterate_error_sd(self, problem: "_SelectionProblem", low_start: bool) -> None:
        """The x-dependent penalty. A low start takes a tenth of the target's SD for σ."""
        if low_start:
            sd = 0.1 * problem.target_sd
        else:
            sd = problem.error_sd(problem.most_correlated_columns())
        for _ in range(_MOST_PASSES):
            support = problem.solve(np.full(self.p, self.penalty_level * sd))
            last_sd = sd
            # The residuals of a saturated fit say nothing of σ, except that it was set too low.
            sd = 2 * sd if problem.is_saturated(support) else problem.error_sd(support)
            if abs(sd - last_sd) < _TOLERANCE * problem.target_sd:
                return

    def _fit_by_cross_validation(self, problem: "_SelectionProblem") -> None:
        level = 2 * cross_validated_penalty(problem.columns, problem.target, self.rng)
        # Cross-validation standardises the columns, which partialling out may have shortened.
        sds = _penalty_loadings(problem.columns, np.ones(self.n))
        problem.solve(level * np.where(sds > 0, sds, 1))


class _SelectionProblem:
    """One centred target, and its lasso fits so far.

    An unpenalised regressor is partialled out of the target and of the columns. By the
    Frisch-Waugh-Lovell theorem, which holds for the lasso too, that leaves β as it would be.
    """

    def __init__(
        self, columns: np.ndarray, target: np.ndarray, unpenalised: np.ndarray | None
    ) -> None:
        if unpenalised is not None:
            direction = unpenalised / np.linalg.norm(unpenalised)
            target -= (target @ direction) * direction
            columns = _partial_out(columns, direction)
        self.columns = columns
        self.target = target
        self.p, self.n = columns.shape
        self.target_sd = float(target.std())
        self.beta = np.zeros(self.p)
        self.beta_by_pass: list[np.ndarray] = []

    def solve(self, penalties: np.ndarray) -> np.ndarray:
        """Fit with λψ = `penalties` (p,), starting from the last fit, and return the support."""
        # `solve_lasso` halves the sum of squares.
        self.beta = solve_lasso(self.columns, self.target, penalties / 2, self.beta)
        self.beta_by_pass.append(self.beta)
        return np.flatnonzero(self.beta)

    def post_lasso_residuals(self, support: np.ndarray) -> np.ndarray:
        selected = self.columns[support]
        return self.target - least_squares_slopes(selected, self.target) @ selected

    def most_correlated_columns(self) -> np.ndarray:
        products = np.abs(self.columns @ self.target.astype(self.columns.dtype))
        return np.argsort(-products, kind="stable")[: min(_FIRST_COLUMNS, self.n // 2)]

    def error_sd(self, support: np.ndarray) -> float:
        """σ̂ = √(RSS / (n − s)), from least squares on the s columns of `support`."""
        sd = np.linalg.norm(self.post_lasso_residuals(support)) / np.sqrt(self.n - len(support))
        return max(float(sd), _TOLERANCE * self.target_sd)

    def is_saturated(self, support: np.ndarray) -> bool:
        """Whether more than n/2 columns were picked from n or more, which would fit any target."""
        return self.p >= self.n and len(support) > self.n / 2

    def extended_bic(self, beta: np.ndarray) -> float:
        """n·ln(RSS/n) + s·ln n + 2·ln C(p, s), of post-lasso on s columns (Chen and Chen, 2008).

        The last term charges for the search among all p columns.
        """
        support = np.flatnonzero(beta)
        if self.is_saturated(support):
            return np.inf
        size = len(support)
        mean_square = self.error_sd(support) ** 2 * (1 - size / self.n)
        return self.n * log(mean_square) + size * log(self.n) + 2 * log(comb(self.p, size))


@summing_kernel
def _penalty_loadings(columns: np.ndarray, squared_errors: np.ndarray) -> np.ndarray:
    """(p,): ψⱼ = √mean(xⱼ²e²)."""
    p, n = columns.shape
    loadings = np.empty(p)
    for j in range(p):
        total = 0.0
        for i in range(n):
            total += squared_errors[i] * columns[j, i] * columns[j, i]
        loadings[j] = np.sqrt(total / n)
    return loadings


def _partial_out(columns: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """(p, n): the residual of each column on `direction` (n,), which has a length of one."""
    direction = direction.astype(columns.dtype)
    residuals = np.empty(columns.shape, columns.dtype)
    _subtract_outer_product(columns, columns @ direction, direction, residuals)
    return residuals


@kernel
def _subtract_outer_product(
    columns: np.ndarray, slopes: np.ndarray, direction: np.ndarray, out: np.ndarray
) -> None:
    """out = columns − np.outer(slopes, direction), in one pass and with no temporary array."""
    for j in range(len(columns)):
        for i in range(len(direction)):
            out[j, i] = columns[j, i] - slopes[j] * direction[i]


def post_lasso(batch: Batch) -> list[Prediction]:
    """Predict by least squares on the lasso's support, clipped to [0, 1] for a binary target."""
    controls = batch.controls

    def fit(tasks: list[Task]) -> list[Prediction]:
        first = tasks[0]
        (scaling,) = controls.scalings([first.train], first.weights)
        weights = first.weights_on(first.train)
        root_weights = square_roots(weights)
        columns = weighted(controls.take(first.train, scaling=scaling), root_weights)
        selector = RigorousLasso(
            columns, batch.options, np.random.default_rng(first.seed), root_weights
        )
        predictions = []
        for task in tasks:
            target_mean = mean(task.target[task.train], weights)
            target = weighted(task.target[task.train] - target_mean, root_weights)
            support = selector.select(target).support
            slopes = least_squares_slopes(columns[support], target)
            fitted = target_mean + slopes @ controls.take(task.test, support, scaling)
            predictions.append(Prediction(fitted.clip(0, 1) if task.binary else fitted))
        return predictions

    return batch.by_training_set(fit)
