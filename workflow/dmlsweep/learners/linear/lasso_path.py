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

With hundreds of columns in the support, most of the cost is instead the working set's Gram matrix.
So the set is chosen afresh after every check, as the columns in use and those of largest |sⱼ|
(Massias, Gramfort and Salmon, 2018). Among correlated columns, a set that only grew would fill up
with the neighbours of columns in use, which score highly at first and never enter.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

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
# A path that is read at every step serves to compare penalties. Its violators must also pass the
# penalty by this share of the gap to the one before. A lesser one hardly moves the loss.
_KKT_GAP_SHARE = 0.3
# The working set has this many candidates for each column that the support may gain.
_CANDIDATES_PER_ENTRY = 4
# After a failed check, it has this many candidates besides the violators,
_RUNNERS_UP = 24
# and this many more for each column of the support.
_RUNNERS_UP_SHARE = 0.1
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


class Stop(NamedTuple):
    """A path stops once it has done `end` steps, or its support has passed `largest_support`."""

    end: int
    largest_support: int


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

        # The indices of the controls in the working set.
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
        # (p,): |sⱼ| at the latest check.
        self.scores = np.empty(0, np.float32)
        # The steps that are solved on the working set. Those past `steps_done` are unchecked.
        self.steps_solved = self.steps_done
        # The columns that failed a check since the last stop. They stay, so that checks must end.
        self._violators = np.empty(0, np.int64)
        self.cache_limit = 0
        self._cached_solver: tuple[LassoData, NewtonState, NewtonState] | None = None

        dense_count = controls.p - np.count_nonzero(controls.sparse.is_sparse)
        if len(rows) * dense_count**2 <= _CHEAP_GRAM and controls.p <= _MOST_COLUMNS_AT_START:
            self.admit(np.arange(controls.p))

    def support(self, step: int) -> np.ndarray:
        """The indices of the controls whose penalised coefficient is not zero."""
        return self.working[self.coefficients[PENALISED, step, 1:] != 0]

    def support_size(self, step: int) -> int:
        return int(np.count_nonzero(self.coefficients[PENALISED, step, 1:]))

    @property
    def latest_support_size(self) -> int:
        return self.support_size(max(self.steps_solved - 1, 0))

    @property
    def is_finished(self) -> bool:
        """Whether the path has reached its last penalty, or is saturated."""
        if self.steps_done == len(self.penalties):
            return True
        return self.latest_support_size >= _SATURATION * len(self.rows)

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

    def admit(self, columns: np.ndarray) -> None:
        """Make the working set these distinct `columns`, and all that are nonzero at any step."""
        is_kept = np.asarray(self.coefficients.any(axis=(0, 1)))
        is_kept[0] = True
        in_use = self.working[is_kept[1:]]
        entering = columns[~np.isin(columns, in_use, kind="table")]
        self.working = np.concatenate([in_use, entering])
        padding = np.zeros((*self.coefficients.shape[:2], len(entering)))
        self.coefficients = np.concatenate([self.coefficients.compress(is_kept, 2), padding], 2)

    def admit_strongest(self, count: int) -> None:
        """Admit the violators so far, and the `count` other unused columns of largest |sⱼ|."""
        in_use = self.working[self.coefficients[:, :, 1:].any(axis=(0, 1))]
        p = self.controls.p
        size = len(in_use) + count
        # A solver on all columns that can be kept is cheaper than a new one on half of them.
        can_be_cached = p * (p + len(self.rows)) <= self.cache_limit
        if size >= p or (can_be_cached and 2 * size >= p):
            self.admit(np.arange(p))
            return
        scores = self.scores.copy()
        scores[in_use] = -1
        scores[self._violators] = -1
        self.admit(np.union1d(self._violators, np.argpartition(scores, -count)[-count:]))

    def check(self) -> bool:
        """Accept the steps solved if `scores` meet the KKT condition, or else admit violators."""
        violators = np.empty(0, np.int64)
        if not self.has_all_columns:
            violates = self.scores > self._largest_allowed_score(self.steps_solved - 1)
            violates[self.working] = False
            violators = np.flatnonzero(violates)
        if len(violators) == 0:
            self.steps_done = self.steps_solved
            self._violators = violators
            return True
        # Most of a long list are correlated with one another, and only the worst will enter.
        worst_first = violators[np.argsort(-self.scores[violators], kind="stable")]
        most = 2 * _RUNNERS_UP + self.latest_support_size
        self._violators = np.concatenate([self._violators, worst_first[:most]])
        # The runners-up join too, which usually saves another pass over all columns.
        self.admit_strongest(_RUNNERS_UP + int(_RUNNERS_UP_SHARE * self.latest_support_size))
        return False

    def _largest_allowed_score(self, step: int) -> float:
        penalty = self.penalties[step]
        gap = self.penalties[step - 1] - penalty if self.every_step and step > 0 else 0
        return float(_KKT_FACTOR * penalty + _KKT_GAP_SHARE * gap)

    def solve(self, stop: Stop) -> None:
        """Solve from `steps_done` to the stop, on the working set. A check has yet to follow."""
        if self.steps_solved > self.steps_done:
            # After a failed check, the steps that are read start from their rejected solutions.
            start = self.steps_done if self.every_step else self.steps_solved - 1
            steps = np.arange(start, self.steps_solved)
        else:
            start = max(self.steps_done - 1, 0)
            stride = 1 if self.every_step else _STRIDE
            # Counted back from the last step, which must be among them.
            steps = np.arange(stop.end - 1, self.steps_done - 1, -stride)[::-1].copy()
        data, penalised, relaxed = self._cached_solver or self._new_solver(start)
        last_step = _solve_steps(
            data,
            penalised,
            relaxed,
            self.penalties,
            steps,
            min(stop.largest_support, int(_SATURATION * len(self.rows))),
            self.every_step,
            self.coefficients,
        )
        self.steps_solved = int(last_step) + 1
        if self.has_all_columns:
            size = data.terms.dense.size + data.terms.entry_values.size + penalised.model.gram.size
            if size <= self.cache_limit:
                self._cached_solver = data, penalised, relaxed
        else:
            # The check needs the residuals alone, so no term's score is asked for.
            compute_score(data, penalised, np.zeros(1 + len(self.working), bool))
            self.residual = penalised.residual

    def _new_solver(self, step: int) -> tuple[LassoData, NewtonState, NewtonState]:
        """The working set's data, and the penalised and the relaxed fit as they are at `step`."""
        n = len(self.rows)
        data = LassoData(
            gather_working_set(self.controls, self.rows, self.working, self._term_scaling),
            self.target.astype(np.float32),
            weighted(np.full(n, 1 / n, np.float32), self.weights),
            self.logistic,
            float(np.sqrt(self.target_variance)),
        )
        starts = self.coefficients[:, step]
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


def _update_scores(paths: Sequence[LassoPath]) -> None:
    incomplete = [path for path in paths if not path.has_all_columns]
    for path, scores in zip(incomplete, absolute_scores(incomplete), strict=True):
        path.scores = scores


def advance(stops: dict[LassoPath, Stop]) -> None:
    """Move each path on to its stop, on the columns that its scores suggest."""
    moving = _unfinished(stops)
    _update_scores([path for path in moving if len(path.scores) == 0])
    for path in moving:
        if not path.has_all_columns:
            room = stops[path].largest_support - path.latest_support_size
            path.admit_strongest(max(_CANDIDATES_PER_ENTRY * room, _RUNNERS_UP))
    solve_and_check(stops)


def solve_and_check(stops: dict[LassoPath, Stop]) -> None:
    """Move each path on to its stop, starting with the working set that it has."""
    moving = _unfinished(stops)
    while moving:
        parallel_map(lambda path: path.solve(stops[path]), moving)
        _update_scores(moving)
        moving = [path for path in moving if not path.check()]


def _unfinished(stops: dict[LassoPath, Stop]) -> list[LassoPath]:
    return [
        path for path, stop in stops.items() if path.steps_done < stop.end and not path.is_finished
    ]
