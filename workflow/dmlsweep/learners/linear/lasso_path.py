"""One lasso path, linear or logistic, on some rows of the controls.

A path is solved on a small working set of columns. `advance` moves many paths at once, and checks
the optimality conditions on all p columns with one matrix product for all of them.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

import numpy as np

from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.linear.path_steps import (
    PENALISED,
    RELAXED,
    PathProblem,
    PathState,
    evaluate,
    follow,
    starting_fit,
)
from dmlsweep.learners.linear.working_set import working_set
from dmlsweep.learners.task import Task
from dmlsweep.learners.weights import mean, variance, weighted

_CANDIDATES_PER_ENTRANT = 2
# A path that is read at its stops alone takes this many steps at a time.
_STRIDE = 3
# Up to this many multiplications for a Gram matrix of all columns, or this many sparse columns,
# choosing among them would cost more than it saves.
_CHEAP_PRODUCTS, _MOST_SPARSE_AT_ONCE = 1e7, 1000
# A path on all columns keeps its terms and fits for its next steps, up to this many values,
# and all paths that move together up to this many.
_MOST_KEPT, _MOST_KEPT_IN_ALL = 500_000, 20_000_000


class Path:
    """Penalties are `fractions` of the target's SD, on columns scaled over `rows`.

    Without `every_step`, only the steps at which it is made to stop can be read.
    """

    def __init__(
        self,
        controls: Controls,
        scaling: Scaling,
        rows: np.ndarray,
        task: Task,
        fractions: np.ndarray,
        *,
        relax: bool,
        every_step: bool,
    ) -> None:
        self.controls, self.scaling, self.rows = controls, scaling, rows
        self.every_step, self._term_scaling = every_step, controls.keeping_sparse(scaling)
        self.target, self.weights, self.logistic = (
            task.target[rows],
            task.weights_on(rows),
            task.binary,
        )
        centre, self.variance = mean(self.target, self.weights), variance(self.target, self.weights)
        self.residual = self.target - centre
        self.penalties = fractions * np.sqrt(self.variance)
        self.working = np.empty(0, np.int64)
        self._resumable: tuple[PathProblem, PathState, PathState] | None = None
        self.most_kept = 0
        # By variant, step and term: the intercept, then the working set.
        self.coefficients = np.zeros((1 + relax, len(fractions), 1))
        self.coefficients[:, :, 0] = (
            log_odds(weighted(self.target, self.weights)) if self.logistic else centre
        )
        # A constant target leaves nothing to solve, and no scale for the tolerance.
        self.steps_done = 0 if np.ptp(self.target) else len(fractions)
        # Each column's absolute gradient, or −1 for those in the working set.
        self.gradient: np.ndarray | None = None
        dense = controls.p - np.count_nonzero(controls.sparse.is_sparse)
        if len(rows) * dense**2 <= _CHEAP_PRODUCTS and controls.p <= _MOST_SPARSE_AT_ONCE:
            self.admit(controls.p)

    def support_size(self, step: int) -> int:
        return int(np.count_nonzero(self.coefficients[PENALISED, step, 1:]))

    @property
    def finished(self) -> bool:
        saturated = self.support_size(max(self.steps_done - 1, 0)) >= 0.8 * len(self.rows)
        return saturated or self.steps_done == len(self.penalties)

    def predict(self, rows: np.ndarray, variant: int, step: int) -> np.ndarray:
        margin = self.margins(rows, slice(step, step + 1))[variant, 0].astype(float)
        return expit(margin) if self.logistic else margin

    def margins(self, rows: np.ndarray, steps: slice) -> np.ndarray:
        """The linear predictors by variant, step and row."""
        coefficients = self.coefficients[:, steps].astype(np.float32)
        used = np.flatnonzero(coefficients[:, :, 1:].any(axis=(0, 1)))
        columns = self.controls.take(rows, self.working[used], self._term_scaling)
        margins = coefficients[:, :, 1 + used] @ columns
        margins += coefficients[:, :, :1]
        return margins

    def admit(self, count: int) -> None:
        """Add the `count` columns with the largest gradients to the working set."""
        if self.gradient is None:
            entering = np.arange(self.controls.p)
        elif count >= self.controls.p - len(self.working):
            entering = np.flatnonzero(self.gradient >= 0)
        else:
            entering = np.argpartition(self.gradient, -count)[-count:]
        self.working = np.concatenate([self.working, entering])
        if self.gradient is not None:
            self.gradient[entering] = -1
        padding = np.zeros((*self.coefficients.shape[:2], len(entering)))
        self.coefficients = np.concatenate([self.coefficients, padding], axis=2)

    def solve(self, end: int, largest_support: int) -> int:
        """Solve on the working set from `steps_done` on, and return the number of steps reached."""
        sample, fit, relaxed = self._resumable or self._started()
        steps = np.arange(end - 1, self.steps_done - 1, -1 if self.every_step else -_STRIDE)
        last = follow(
            sample,
            fit,
            relaxed,
            self.penalties,
            steps[::-1].copy(),
            min(largest_support, int(0.8 * len(self.rows))),
            self.every_step,
            self.coefficients,
        )
        held = sample.terms.dense.size + sample.terms.entry_values.size + fit.model.gram.size
        if len(self.working) < self.controls.p:
            evaluate(sample, fit, np.zeros(len(fit.covered), bool))
            self.residual = fit.residual
        elif held <= self.most_kept:
            self._resumable = sample, fit, relaxed
        return int(last) + 1

    def _started(self) -> tuple[PathProblem, PathState, PathState]:
        """The working set, with the penalised and the relaxed fit at the last step done."""
        n = len(self.rows)
        sample = PathProblem(
            working_set(self.controls, self.rows, self.working, self._term_scaling),
            self.target.astype(np.float32),
            weighted(np.full(n, 1 / n, np.float32), self.weights),
            self.logistic,
            float(np.sqrt(self.variance)),
        )
        starts = self.coefficients[:, max(self.steps_done - 1, 0)]
        fit = starting_fit(sample, starts[PENALISED])
        relaxed = starting_fit(sample, starts[RELAXED], fit) if len(starts) > RELAXED else fit
        return sample, fit, relaxed


def share_memory(paths: Collection[Path]) -> None:
    """Let paths that will stop often keep their fits. Their number grows with folds and arms."""
    for path in paths:
        path.most_kept = min(_MOST_KEPT, _MOST_KEPT_IN_ALL // len(paths))


def gradients(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    """For each path, the absolute gradient of each column."""
    for controls, group in groupby(paths, key=lambda path: path.controls):
        sharing = list(group)
        scores = [weighted(path.residual, path.weights) for path in sharing]
        residuals = controls.spread([path.rows for path in sharing], scores)
        for path, score, products in zip(
            sharing, scores, controls.products(residuals), strict=True
        ):
            centred = products - path.scaling.mean * np.float32(score.sum() / len(score))
            yield np.abs(centred) * path.scaling.inverse_sd


def _refresh_gradients(paths: Sequence[Path]) -> None:
    for path, gradient in zip(paths, gradients(paths), strict=True):
        gradient[path.working] = -1
        path.gradient = gradient


def advance(ends: dict[Path, int], largest_support: int) -> None:
    """Move each path on until it has done `ends` steps or passed `largest_support` columns."""
    moving = [path for path, end in ends.items() if path.steps_done < end and not path.finished]
    candidates = _CANDIDATES_PER_ENTRANT * largest_support
    _refresh_gradients([p for p in moving if not len(p.working) and p.controls.p > candidates])
    for path in moving:
        if len(path.working) < min(candidates, path.controls.p):
            path.admit(candidates - len(path.working))
    while moving:
        reached = parallel_map(lambda path: path.solve(ends[path], largest_support), moving)
        _refresh_gradients([path for path in moving if len(path.working) < path.controls.p])
        again = []
        for path, steps in zip(moving, reached, strict=True):
            violators = 0
            if path.gradient is not None and len(path.working) < path.controls.p:
                violators = int((path.gradient > 1.001 * path.penalties[steps - 1]).sum())
            if violators:
                path.admit(min(2 * violators, candidates) + largest_support // 2)
                again.append(path)
            else:
                path.steps_done = steps
        moving = again
