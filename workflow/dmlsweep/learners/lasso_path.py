"""One lasso path, linear or logistic, on some rows of the controls.

A path is solved on a small working set of columns. `advance` moves many paths at once, and checks
the optimality conditions on all p columns with one matrix product for all of them.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.compiled import summing_kernel
from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.lasso_solver import descend
from dmlsweep.learners.task import Task
from dmlsweep.learners.weights import mean, roots, variance, weighted

# The relaxed fit keeps this share of the penalty, which bounds it under separation or collinearity.
_RELAXATION = 0.02
_LARGEST_RELAXED_SUPPORT = 150
_CANDIDATES_PER_ENTRANT = 2
_TOLERANCE = 2e-8

PENALISED, RELAXED = 0, 1


class Path:
    """Penalties are `fractions` of the target's SD, on columns scaled over `rows`."""

    def __init__(
        self,
        controls: Controls,
        scaling: Scaling,
        rows: np.ndarray,
        task: Task,
        fractions: np.ndarray,
        *,
        relax: bool,
    ) -> None:
        self.controls, self.scaling, self.rows = controls, scaling, rows
        self.target, self.weights, self.logistic = (
            task.target[rows],
            task.weights_on(rows),
            task.binary,
        )
        centre, self.variance = mean(self.target, self.weights), variance(self.target, self.weights)
        self.residual = self.target - centre
        self.penalties = fractions * np.sqrt(self.variance)
        self.working = np.empty(0, np.int64)
        # By variant, step and term: the intercept, then the working set.
        self.coefficients = np.zeros((1 + relax, len(fractions), 1))
        self.coefficients[:, :, 0] = (
            log_odds(weighted(self.target, self.weights)) if self.logistic else centre
        )
        # A constant target leaves nothing to solve, and no scale for the tolerance.
        self.steps_done = 0 if np.ptp(self.target) else len(fractions)
        self.gradient: np.ndarray | None = None

    def support_size(self, step: int) -> int:
        return int(np.count_nonzero(self.coefficients[PENALISED, step, 1:]))

    @property
    def finished(self) -> bool:
        saturated = self.support_size(max(self.steps_done - 1, 0)) >= 0.8 * len(self.rows)
        return saturated or self.steps_done == len(self.penalties)

    def predict(self, rows: np.ndarray, steps: slice) -> np.ndarray:
        """Predictions by variant, step and row."""
        coefficients = self.coefficients[:, steps]
        used = np.flatnonzero(coefficients[:, :, 1:].any(axis=(0, 1)))
        columns = self.controls.take(rows, self.working[used], self.scaling)
        margin = coefficients[:, :, :1] + coefficients[:, :, 1 + used].astype(np.float32) @ columns
        return expit(margin) if self.logistic else margin

    def admit(self, count: int) -> None:
        """Add the `count` columns with the largest gradients to the working set."""
        if self.gradient is None or count >= self.controls.p - len(self.working):
            entering = np.setdiff1d(np.arange(self.controls.p), self.working, assume_unique=True)
        else:
            entering = np.argpartition(self.gradient, -count)[-count:]
        self.working = np.concatenate([self.working, entering])
        padding = np.zeros((*self.coefficients.shape[:2], len(entering)))
        self.coefficients = np.concatenate([self.coefficients, padding], axis=2)

    def solve(self, end: int, largest_support: int) -> int:
        """Solve on the working set from `steps_done` on, and return the number of steps reached."""
        terms = np.empty((1 + len(self.working), len(self.rows)), np.float32)
        terms[0], terms[1:] = 1, self.controls.take(self.rows, self.working, self.scaling)
        gram = np.empty((0, 0))
        if not self.logistic:
            scaled = weighted(terms, roots(self.weights))
            gram = (scaled @ scaled.T).astype(float) / len(self.rows)
        return _follow(
            terms,
            gram,
            self.target,
            np.ones(len(self.rows)) if self.weights is None else self.weights,
            self.penalties[:end],
            self.coefficients,
            self.steps_done,
            min(largest_support, int(0.8 * len(self.rows))),
            self.residual,
        )


def refresh_gradients(paths: Sequence[Path]) -> None:
    """Store each column's absolute gradient, or −1 for columns already in the working set."""
    for controls, group in groupby(paths, key=lambda path: path.controls):
        sharing = list(group)
        scores = [weighted(path.residual, path.weights) for path in sharing]
        residuals = controls.spread([path.rows for path in sharing], scores)
        for path, products in zip(sharing, residuals @ controls.columns.T, strict=True):
            centred = products - path.scaling.mean * np.float32(mean(path.residual, path.weights))
            path.gradient = np.abs(centred) * path.scaling.inverse_sd
            path.gradient[path.working] = -1


def advance(ends: dict[Path, int], largest_support: int) -> None:
    """Move each path on until it has done `ends` steps or passed `largest_support` columns."""
    moving = [path for path, end in ends.items() if path.steps_done < end and not path.finished]
    candidates = _CANDIDATES_PER_ENTRANT * largest_support
    refresh_gradients([p for p in moving if p.gradient is None and p.controls.p > candidates])
    for path in moving:
        if len(path.working) < candidates:
            path.admit(candidates - len(path.working))
    while moving:
        reached = parallel_map(lambda path: path.solve(ends[path], largest_support), moving)
        refresh_gradients([path for path in moving if len(path.working) < path.controls.p])
        again = []
        for path, steps in zip(moving, reached, strict=True):
            violators = 0
            if path.gradient is not None and len(path.working) < path.controls.p:
                violators = int((path.gradient > 1.001 * path.penalties[steps - 1]).sum())
            if violators:
                path.admit(min(violators, candidates) + largest_support // 2)
                again.append(path)
            else:
                path.steps_done = steps
        moving = again


@summing_kernel
def _follow(
    terms: np.ndarray,
    gram: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    coefficients: np.ndarray,
    start: int,
    largest_support: int,
    residual: np.ndarray,
) -> int:
    """Fill in `coefficients` from step `start`. An empty `gram` means the logistic loss."""
    size, n = terms.shape
    logistic = len(gram) == 0
    tolerance = _TOLERANCE * target.var()
    beta = coefficients[PENALISED, max(start - 1, 0)].copy()
    relaxed = coefficients[-1, max(start - 1, 0)].copy()
    _fill_residual(terms, beta, target, logistic, residual)
    gradient = _mean_products(terms, weights * residual)
    step = start
    while step < len(penalties):
        penalty = np.full(size, penalties[step])
        penalty[0] = 0
        if logistic:
            _fit_logistic(terms, target, weights, beta, penalty, tolerance, residual, gradient)
        else:
            descend(gram, gradient, beta, penalty, tolerance)
        support = np.flatnonzero((beta != 0) | (penalty == 0))
        if len(coefficients) > RELAXED:
            warm = relaxed[support]
            relaxed = beta.copy()
            if len(support) <= min(_LARGEST_RELAXED_SUPPORT, n // 3):
                kept = _RELAXATION * penalty[support]
                _refit(terms, gram, target, weights, beta, gradient, support, warm, kept, tolerance)
                for a, j in enumerate(support):
                    relaxed[j] = warm[a]
        for k in range(size):
            coefficients[-1, step, k] = relaxed[k]
            coefficients[PENALISED, step, k] = beta[k]
        step += 1
        if len(support) > largest_support:
            break
    _fill_residual(terms, beta, target, logistic, residual)
    return step


@summing_kernel
def _refit(
    terms: np.ndarray,
    gram: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    beta: np.ndarray,
    gradient: np.ndarray,
    support: np.ndarray,
    refitted: np.ndarray,
    penalty: np.ndarray,
    tolerance: float,
) -> None:
    """Solve again on the support alone, starting from `refitted`."""
    if len(gram) == 0:
        kept, residual = _lines(terms, support), np.empty(len(target))
        _fill_residual(kept, refitted, target, True, residual)
        slope = _mean_products(kept, weights * residual)
        _fit_logistic(kept, target, weights, refitted, penalty, tolerance, residual, slope)
        return
    part, slope = np.empty((len(support), len(support))), gradient[support]
    for a, j in enumerate(support):
        for b, k in enumerate(support):
            part[a, b] = gram[j, k]
            slope[a] += gram[j, k] * (beta[k] - refitted[b])
    descend(part, slope, refitted, penalty, tolerance)


@summing_kernel
def _fit_logistic(
    terms: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    beta: np.ndarray,
    penalty: np.ndarray,
    tolerance: float,
    residual: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Proximal Newton steps on the terms that are in play. Keeps `residual` and `gradient` true."""
    n = len(target)
    for _ in range(25):
        active = np.flatnonzero((beta != 0) | (np.abs(gradient) > penalty) | (penalty == 0))
        scaled, root = _lines(terms, active), np.empty(n, np.float32)
        for i in range(n):
            # The floor damps the step where fitted probabilities are extreme.
            root[i] = np.sqrt(weights[i] * max(abs(residual[i]) * (1 - abs(residual[i])), 2e-3) / n)
        for a in range(len(active)):
            for i in range(n):
                scaled[a, i] *= root[i]
        hessian = (scaled @ scaled.T).astype(np.float64)
        moved, slope = beta[active], gradient[active]
        descend(hessian, slope, moved, penalty[active], tolerance)
        decrease = 0.0
        for a, j in enumerate(active):
            decrease += (moved[a] - beta[j]) * (gradient[j] - slope[a])
        # A step this long has left the region where the quadratic model holds.
        length = min(1.0, np.sqrt(0.25 / max(decrease, 1e-30)))
        for a, j in enumerate(active):
            beta[j] += length * (moved[a] - beta[j])
        if decrease <= 1e-3 * tolerance:
            return
        _fill_residual(terms, beta, target, True, residual)
        entrants = 0
        for k, value in enumerate(_mean_products(terms, weights * residual)):
            gradient[k] = value
            entrants += beta[k] == 0 and abs(value) > 1.001 * penalty[k]
        # Newton's method squares the error, so a small step leaves a negligible one.
        if decrease <= 0.1 * np.sqrt(tolerance) and not entrants:
            return


@summing_kernel
def _lines(terms: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    lines = np.empty((len(chosen), terms.shape[1]), np.float32)
    for a, j in enumerate(chosen):
        for i in range(terms.shape[1]):
            lines[a, i] = terms[j, i]
    return lines


@summing_kernel
def _fill_residual(
    terms: np.ndarray, beta: np.ndarray, target: np.ndarray, logistic: bool, residual: np.ndarray
) -> None:
    margin = np.zeros(len(target), np.float32)
    for j in range(len(beta)):
        if beta[j] != 0:
            coefficient = np.float32(beta[j])
            for i in range(len(target)):
                margin[i] += coefficient * terms[j, i]
    for i in range(len(target)):
        residual[i] = target[i] - (1 / (1 + np.exp(-margin[i])) if logistic else margin[i])


@summing_kernel
def _mean_products(terms: np.ndarray, residual: np.ndarray) -> np.ndarray:
    return (terms @ residual.astype(np.float32)).astype(np.float64) / len(residual)
