"""The lasso path: the linear or logistic lasso at each of a falling sequence of penalties λ.

On n rows with sample weights w, and p columns that are standardised over those rows, each step
minimises

    (1/n) Σᵢ wᵢ ℓ(yᵢ, α + xᵢ'β) + λ Σⱼ|βⱼ|,

where ℓ is half the squared error, or the log loss if y is binary. The relaxed lasso (Meinshausen,
2007) then refits the columns of that step's support, with a small share of λ.

Each step starts from the one before, and is solved on a small working set of columns. Where a path
stops, the solution is checked on all p columns: any other column's score,
sⱼ = (1/n) Σᵢ wᵢxᵢⱼ(yᵢ − fitᵢ), must satisfy the KKT condition |sⱼ| ≤ λ. Violators join the working
set, and the steps since the last stop are solved again. That check is most of the cost when p is
large, so `advance` moves many paths at once and checks them all with one matrix product.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

import numpy as np

from dmlsweep.core.kernels import summing_kernel
from dmlsweep.core.logistic import expit, log_odds
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.linear.proximal_newton import (
    LassoData,
    NewtonState,
    compute_score,
    fit_lasso,
    initial_state,
    restrict_to_support,
)
from dmlsweep.learners.linear.working_set import gather_working_set
from dmlsweep.learners.task import Task
from dmlsweep.learners.weights import mean, variance, weighted

# The two variants of a fit, as indices into a path's coefficients.
PENALISED = 0
RELAXED = 1

# The relaxed fit keeps this share of the penalty, which bounds it under separation or collinearity.
_RELAXATION = 0.02
# A support larger than this, or than a third of the rows, is not refitted: that would be slow, and
# would overfit.
_LARGEST_RELAXED_SUPPORT = 150
# A path ends once its support is this share of the rows, where it nearly interpolates them.
_SATURATION = 0.8
# A column outside the working set counts as a violator beyond this multiple of the penalty, which
# leaves room for the rounding of single-precision scores.
_KKT_FACTOR = 1.001
# The working set has this many columns for each one that the support is allowed.
_WORKING_SET_FACTOR = 2
# A path that is read only at its stops solves one step in this many, as warm starts.
_STRIDE = 3
# All columns are in the working set from the start if the Gram matrix of the dense ones takes at
# most this many multiplications, since choosing among them would cost more than it saves.
_CHEAP_GRAM = 1e7
# That also needs at most this many columns, dense or sparse, as the solver's matrices are p × p.
_MOST_COLUMNS_AT_START = 1000
# A path on all columns keeps its solver between stops, if that holds at most this many values.
_MOST_CACHED_PER_PATH = 500_000
# All paths that move together keep at most this many. Their number grows with folds and arms.
_MOST_CACHED_IN_ALL = 20_000_000


class LassoPath:
    """The path of a task's target on `rows`, solved as far as `advance` has been asked to.

    The penalties are `fractions` of the target's SD, and `scaling` standardises the columns over
    `rows`. With `relax`, the relaxed fits are made too. Without `every_step`, only the steps at
    which the path was made to stop can be read.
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
        self.controls = controls
        self.scaling = scaling
        self.rows = rows
        self.relax = relax
        self.every_step = every_step
        self.logistic = task.binary
        self.target = task.target[rows]
        self.weights = task.weights_on(rows)
        self.target_variance = variance(self.target, self.weights)
        self.penalties = fractions * np.sqrt(self.target_variance)
        self._term_scaling = controls.centred_at_modes(scaling)

        # The indices of the controls in the working set, in the order in which they joined.
        self.working = np.empty(0, np.int64)
        # (variants, steps, 1 + len(working)): the intercept comes first.
        self.coefficients = np.zeros((2 if relax else 1, len(fractions), 1))
        target_mean = mean(self.target, self.weights)
        if self.logistic:
            self.coefficients[:, :, 0] = log_odds(weighted(self.target, self.weights))
        else:
            self.coefficients[:, :, 0] = target_mean
        # A constant target leaves nothing to solve, and no scale for the tolerance.
        self.steps_done = 0 if np.ptp(self.target) else len(fractions)

        # (len(rows),): of the latest penalised fit, for as long as there are columns to check.
        self.residual = self.target - target_mean
        # (p,): |sⱼ| at the latest check, or −1 for a column in the working set.
        self.outside_scores: np.ndarray | None = None
        self.cache_limit = 0
        self._cached_solver: tuple[LassoData, NewtonState, NewtonState] | None = None

        dense_count = controls.p - np.count_nonzero(controls.sparse.is_sparse)
        if len(rows) * dense_count**2 <= _CHEAP_GRAM and controls.p <= _MOST_COLUMNS_AT_START:
            self.admit(controls.p)

    def support(self, step: int) -> np.ndarray:
        """The indices of the controls whose penalised coefficient is not zero."""
        return self.working[self.coefficients[PENALISED, step, 1:] != 0]

    def support_size(self, step: int) -> int:
        return int(np.count_nonzero(self.coefficients[PENALISED, step, 1:]))

    @property
    def is_finished(self) -> bool:
        """Whether the path has reached its last penalty, or is saturated."""
        if self.steps_done == len(self.penalties):
            return True
        return self.support_size(max(self.steps_done - 1, 0)) >= _SATURATION * len(self.rows)

    @property
    def has_all_columns(self) -> bool:
        """Whether the working set is complete, so that nothing is left to check."""
        return len(self.working) == self.controls.p

    def predict(self, rows: np.ndarray, variant: int, step: int) -> np.ndarray:
        """(len(rows),): the fitted means, which are probabilities for a binary target."""
        predictor = self.linear_predictors(rows, slice(step, step + 1))[variant, 0].astype(float)
        return expit(predictor) if self.logistic else predictor

    def linear_predictors(self, rows: np.ndarray, steps: slice) -> np.ndarray:
        """(variants, steps, len(rows)): α + x'β, in float32."""
        coefficients = self.coefficients[:, steps].astype(np.float32)
        used = np.flatnonzero(coefficients[:, :, 1:].any(axis=(0, 1)))
        columns = self.controls.take(rows, self.working[used], self._term_scaling)
        predictors = coefficients[:, :, 1 + used] @ columns
        predictors += coefficients[:, :, :1]
        return predictors

    def admit(self, count: int) -> None:
        """Add the `count` columns of largest |sⱼ| to the working set, or all if none was scored."""
        if self.outside_scores is None:
            entering = np.arange(self.controls.p)
        else:
            if count >= self.controls.p - len(self.working):
                entering = np.flatnonzero(self.outside_scores >= 0)
            else:
                entering = np.argpartition(self.outside_scores, -count)[-count:]
            self.outside_scores[entering] = -1
        self.working = np.concatenate([self.working, entering])
        padding = np.zeros((*self.coefficients.shape[:2], len(entering)))
        self.coefficients = np.concatenate([self.coefficients, padding], axis=2)

    def count_violators(self, step: int) -> int:
        """How many columns outside the working set break the KKT condition of `step`."""
        if self.outside_scores is None or self.has_all_columns:
            return 0
        return int((self.outside_scores > _KKT_FACTOR * self.penalties[step]).sum())

    def solve(self, end: int, largest_support: int) -> int:
        """Solve from `steps_done` up to `end` on the working set, and return the end reached.

        It stops sooner if the support passes `largest_support`. `steps_done` stays as it is, since
        the solution has yet to be checked.
        """
        data, penalised, relaxed = self._cached_solver or self._new_solver()
        stride = 1 if self.every_step else _STRIDE
        # Counted back from the last step, which must be among them.
        steps = np.arange(end - 1, self.steps_done - 1, -stride)[::-1].copy()
        last_step = _solve_steps(
            data,
            penalised,
            relaxed,
            self.penalties,
            steps,
            min(largest_support, int(_SATURATION * len(self.rows))),
            self.every_step,
            self.coefficients,
        )
        if self.has_all_columns:
            size = data.terms.dense.size + data.terms.entry_values.size + penalised.model.gram.size
            if size <= self.cache_limit:
                self._cached_solver = data, penalised, relaxed
        else:
            # The check needs the residuals alone, so no term's score is asked for.
            compute_score(data, penalised, np.zeros(1 + len(self.working), bool))
            self.residual = penalised.residual
        return int(last_step) + 1

    def _new_solver(self) -> tuple[LassoData, NewtonState, NewtonState]:
        """The working set's data, and the penalised and the relaxed fit at the last step done."""
        n = len(self.rows)
        data = LassoData(
            gather_working_set(self.controls, self.rows, self.working, self._term_scaling),
            self.target.astype(np.float32),
            weighted(np.full(n, 1 / n, np.float32), self.weights),
            self.logistic,
            float(np.sqrt(self.target_variance)),
        )
        starts = self.coefficients[:, max(self.steps_done - 1, 0)]
        penalised = initial_state(data, starts[PENALISED])
        if not self.relax:
            # The kernel needs a second state of the same type, which it will not touch.
            return data, penalised, penalised
        hessian = None if self.logistic else penalised.model.gram
        return data, penalised, initial_state(data, starts[RELAXED], hessian)


@summing_kernel
def _solve_steps(
    data: LassoData,
    penalised: NewtonState,
    relaxed: NewtonState,
    penalties: np.ndarray,
    steps: np.ndarray,
    largest_support: int,
    every_step: bool,
    coefficients: np.ndarray,
) -> int:
    """Fill in `coefficients` at `steps`, until the support passes its limit. Return the last step.

    Here the support includes the constant. If `coefficients` has room for relaxed fits, they are
    made at `every_step` or only at the last. One that is not made equals the penalised fit.
    """
    beta = penalised.model.beta
    k = len(beta)
    relax = len(coefficients) > RELAXED
    largest_relaxed_support = min(_LARGEST_RELAXED_SUPPORT, len(data.target) // 3)
    all_terms = np.ones(k, np.bool_)
    support = np.empty(k, np.bool_)
    # Term 0 is the constant, whose penalty stays zero.
    term_penalties = np.zeros(k)
    for step in steps:
        for j in range(1, k):
            term_penalties[j] = penalties[step]
        fit_lasso(data, penalised, term_penalties, all_terms)
        support_size = 0
        for j in range(k):
            coefficients[PENALISED, step, j] = beta[j]
            support[j] = j == 0 or beta[j] != 0
            if support[j]:
                support_size += 1
        is_last = support_size > largest_support or step == steps[-1]

        if relax:
            relaxed_beta = beta
            if support_size <= largest_relaxed_support and (every_step or is_last):
                for j in range(1, k):
                    term_penalties[j] = _RELAXATION * penalties[step] if support[j] else np.inf
                if data.logistic:
                    restrict_to_support(data, relaxed, term_penalties, support)
                fit_lasso(data, relaxed, term_penalties, support)
                relaxed_beta = relaxed.model.beta
            for j in range(k):
                coefficients[RELAXED, step, j] = relaxed_beta[j]
        if is_last:
            break
    return step


def allot_cache(paths: Collection[LassoPath]) -> None:
    """Let paths that will stop often keep their solvers, within a memory limit for them all."""
    for path in paths:
        path.cache_limit = min(_MOST_CACHED_PER_PATH, _MOST_CACHED_IN_ALL // len(paths))


def absolute_scores(paths: Sequence[LassoPath]) -> Iterator[np.ndarray]:
    """For each path, |sⱼ| of all p columns. Adjacent paths on the same controls share one pass."""
    for controls, group in groupby(paths, key=lambda path: path.controls):
        sharing = list(group)
        residuals = [weighted(path.residual, path.weights) for path in sharing]
        products = controls.inner_products(
            controls.averaging_matrix([path.rows for path in sharing], residuals)
        )
        for path, residual, uncentred in zip(sharing, residuals, products, strict=True):
            # The products are with the columns as stored, so they are standardised afterwards.
            centred = uncentred - path.scaling.mean * np.float32(residual.sum() / len(residual))
            yield np.abs(centred) * path.scaling.inverse_sd


def _update_outside_scores(paths: Sequence[LassoPath]) -> None:
    for path, scores in zip(paths, absolute_scores(paths), strict=True):
        scores[path.working] = -1
        path.outside_scores = scores


def advance(ends: dict[LassoPath, int], largest_support: int) -> None:
    """Move each path on until it has done `ends[path]` steps, or its support passes the limit."""
    moving = [path for path, end in ends.items() if path.steps_done < end and not path.is_finished]
    working_size = _WORKING_SET_FACTOR * largest_support
    new_paths = [path for path in moving if len(path.working) == 0]
    _update_outside_scores([path for path in new_paths if path.controls.p > working_size])
    for path in moving:
        if len(path.working) < min(working_size, path.controls.p):
            path.admit(working_size - len(path.working))
    while moving:
        reached = parallel_map(lambda path: path.solve(ends[path], largest_support), moving)
        _update_outside_scores([path for path in moving if not path.has_all_columns])
        violated = []
        for path, end in zip(moving, reached, strict=True):
            violators = path.count_violators(end - 1)
            if violators == 0:
                path.steps_done = end
            else:
                # The runners-up join too, which usually saves another pass over all columns.
                path.admit(min(2 * violators, working_size) + largest_support // 2)
                violated.append(path)
        moving = violated
