"""The lasso and the relaxed lasso as learners, with the penalty chosen by cross-validation.

For each task there is a path (`lasso_path.py` has its objective) on each inner split, and a final
one on all training rows. With f₋ₖ the path that was fitted without inner fold k, the final path is
read at the step t that minimises

    Σₖ Σ_{i in fold k} wᵢ · loss(yᵢ, f₋ₖ(xᵢ; t)),

for sample weights w. The loss is the squared error, or the log loss if y is binary. At step t each
path's penalty is the same fraction of the SD of its own rows' target.

Small penalties are the costly ones and are seldom best, so the paths are followed in rounds, and
only until the loss has clearly passed its minimum.
"""

import math
from collections.abc import Sequence

import numpy as np

from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.linear.lasso_path import (
    PENALISED,
    RELAXED,
    LassoPath,
    Stop,
    absolute_scores,
    advance,
    allot_cache,
    solve_and_check,
)
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps

# Penalties as fractions of the target's SD, falling by 15% a step. No score exceeds that SD, so the
# first selects nothing, and one grid serves every path.
PENALTY_FRACTIONS = np.geomspace(1, 1e-4, 58)
# The first round ends when the supports pass this many columns.
_FIRST_SUPPORT = 24
# In a later round the support may double, but gain no more than this many columns,
_ROUND_COLUMNS = 40
# and this share of its size. The cost of a step grows with the square of that size, or faster.
_ROUND_GROWTH = 0.1
# A later round takes at most this many steps of that grid, or the same share of another grid.
_ROUND_STEPS = 7
# The loss has passed its minimum once it is this many times the best,
_LOSS_RISE = 1.005
# at least this many steps after it.
_STEPS_PAST_BEST = 4
# A flat loss has also passed it once the support has grown since then by this many columns,
_FUTILE_COLUMNS = 12
# and by this factor.
_FUTILE_GROWTH = 1.25
# Log odds are clipped to this, a probability of 1e-5, so that no one row dominates the log loss.
_LARGEST_LOG_ODDS = 11.5


class CrossValidatedLasso:
    """A task's paths: an `inner` one for each split, and a `final` one on all its training rows."""

    def __init__(self, task: Task, inner: list[LassoPath], final: LassoPath) -> None:
        self.task = task
        self.inner = inner
        self.final = final
        # (variants, splits, steps validated so far): the total loss on the validation rows.
        self.losses = np.empty((len(final.coefficients), len(inner), 0))
        # For each variant, the step with the lowest loss so far.
        self.best_step: list[int] = []

    @property
    def paths(self) -> list[LassoPath]:
        return [*self.inner, self.final]

    @property
    def steps_validated(self) -> int:
        return self.losses.shape[2]

    def validate(self) -> None:
        """Add the losses of the further steps that every inner path has reached."""
        steps = slice(self.steps_validated, min(path.steps_done for path in self.inner))
        by_split = []
        for path, (_, rows) in zip(self.inner, self.task.splits, strict=True):
            row_losses = _row_losses(self.task, rows, path.linear_predictors(rows, steps))
            by_split.append(self.task.total_loss(row_losses, rows))
        self.losses = np.concatenate([self.losses, np.stack(by_split, axis=1)], axis=2)
        self.best_step = self.losses.sum(axis=1).argmin(axis=1).tolist()

    def mean_support_size(self, step: int) -> float:
        return sum(path.support_size(step) for path in self.inner) / len(self.inner)

    @property
    def can_stop(self) -> bool:
        """Whether an inner path has ended, or the loss of every variant has passed its minimum."""
        if any(path.is_finished and path.steps_done == self.steps_validated for path in self.inner):
            return True
        last = self.steps_validated - 1
        best = max(self.best_step)
        totals = self.losses.sum(axis=1)
        has_risen = all(totals[:, last] > _LOSS_RISE * totals.min(axis=1))
        if has_risen and last - best >= _STEPS_PAST_BEST:
            return True
        best_size = self.mean_support_size(best)
        futile_size = max(best_size + _FUTILE_COLUMNS, _FUTILE_GROWTH * best_size)
        return best < last and self.mean_support_size(last) >= futile_size

    def prediction(self, variant: int) -> Prediction:
        # The final path may have been saturated before the best step.
        step = min(self.best_step[variant], self.final.steps_done - 1)
        test = self.final.predict(self.task.test, variant, step)
        if not self.task.wants_inner:
            return Prediction(test)
        _, split_steps = best_steps(self.losses[variant])
        by_split = []
        for path, split, split_step in zip(self.inner, self.task.splits, split_steps, strict=True):
            by_split.append(path.predict(split.validation, variant, split_step))
        return Prediction(test, self.task.in_training_order(by_split))


def _row_losses(task: Task, rows: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Overwrite the linear predictors η (..., len(rows)) with their losses, and return those.

    The loss is (η − y)², or for a binary target ln(1 + exp((1 − 2y)η)).
    """
    target = task.target[rows].astype(np.float32)
    if not task.binary:
        predictors -= target
        return np.square(predictors, out=predictors)
    predictors *= 1 - 2 * target
    predictors.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS, out=predictors)
    odds_against = np.exp(predictors, out=predictors)
    odds_against += 1
    return np.log(odds_against, out=odds_against)


def cross_validate(fits: Sequence[CrossValidatedLasso]) -> None:
    """Find each fit's best steps, and solve its final path there. All paths move together."""
    _follow_inner_paths(fits)
    _follow_final_paths(fits)


def _follow_inner_paths(fits: Sequence[CrossValidatedLasso]) -> None:
    # The first round is limited by the support alone.
    stops = {}
    for fit in fits:
        for path in fit.inner:
            stops[path] = Stop(len(path.penalties), _FIRST_SUPPORT)
    allot_cache(stops)
    running = list(fits)
    while running:
        advance(stops)
        for fit in running:
            fit.validate()
        running = [fit for fit in running if not fit.can_stop]
        stops = {}
        for fit in running:
            stop = _next_stop(fit)
            for path in fit.inner:
                is_ahead = path.steps_done > fit.steps_validated
                if not (is_ahead and path.latest_support_size >= stop.largest_support):
                    # A path that two fits share goes to the later of their stops.
                    stops[path] = max(stop, stops.get(path, stop))


def _next_stop(fit: CrossValidatedLasso) -> Stop:
    """Where the fit's inner paths end their next round."""
    done = fit.steps_validated
    size = fit.mean_support_size(done - 1)
    largest_support = max(_FIRST_SUPPORT, size + min(size, _ROUND_COLUMNS + _ROUND_GROWTH * size))
    all_steps = len(fit.final.penalties)
    steps = _ROUND_STEPS * all_steps // len(PENALTY_FRACTIONS)
    if not all(path.has_all_columns for path in fit.inner):
        # On too few columns a path runs on without reaching its support's limit, and the check
        # finds violators that are not needed yet. So the round ends where that limit is expected.
        last_gain = size - fit.mean_support_size(max(done - 2, 0))
        if last_gain > 0:
            steps = min(steps, math.ceil((largest_support - size) / last_gain))
        # Unless the loss falls again, `can_stop` needs no more steps than these.
        steps_to_confirm = max(fit.best_step) + _STEPS_PAST_BEST + 1 - done
        if 0 < steps_to_confirm < _STEPS_PAST_BEST:
            steps = min(steps, steps_to_confirm)
    return Stop(min(done + steps, all_steps), round(largest_support))


def _follow_final_paths(fits: Sequence[CrossValidatedLasso]) -> None:
    # A path is checked on all columns only where it stops. So it stops at the best step of each
    # variant: first at the earlier of the two, and then at the later.
    for choose in (min, max):
        stops = {}
        for fit in fits:
            step = choose(fit.best_step)
            stops[fit.final] = Stop(step + 1, largest_support=len(fit.final.rows))
            if fit.final.steps_done <= step and not fit.final.has_all_columns:
                # The inner paths have already found most of its support.
                supports = [path.support(step) for path in fit.inner]
                fit.final.admit(np.unique(np.concatenate(supports)))
        solve_and_check(stops)


def _published_fractions(unfitted: LassoPath) -> np.ndarray:
    """The grid of `settings: published`: 100 penalties, from the smallest that selects nothing."""
    (scores,) = absolute_scores([unfitted])
    largest = scores.max() / (np.sqrt(unfitted.target_variance) or 1)
    last_share = 0.05 if unfitted.controls.p >= len(unfitted.rows) else 0.001
    return largest * np.geomspace(1, last_share, 100)


def _scalings_of_paths(batch: Batch) -> dict[tuple[int, bytes], Scaling]:
    """The scaling of every path, keyed by the identity of its weights and the bytes of its rows."""
    distinct_weights = {id(task.weights): task.weights for task in batch.tasks}
    scalings = {}
    for identity, weights in distinct_weights.items():
        row_sets = []
        for task in batch.tasks:
            if task.weights is weights:
                row_sets += [task.train, *(split.fit for split in task.splits)]
        for rows, scaling in zip(row_sets, batch.controls.scalings(row_sets, weights), strict=True):
            scalings[identity, rows.tobytes()] = scaling
    return scalings


def _fit_batch(batch: Batch, relax: bool) -> list[CrossValidatedLasso]:
    scalings = _scalings_of_paths(batch)

    def new_path(task: Task, rows: np.ndarray, fractions: np.ndarray, inner: bool) -> LassoPath:
        scaling = scalings[id(task.weights), rows.tobytes()]
        return LassoPath(
            batch.controls, scaling, rows, task, fractions, relax=relax, every_step=inner
        )

    # Where the inner folds are the other outer folds, two tasks need the same inner path.
    inner_paths: dict[tuple[object, ...], LassoPath] = {}
    fits = []
    for task in batch.tasks:
        fractions = PENALTY_FRACTIONS
        if batch.uses_published_settings:
            fractions = _published_fractions(new_path(task, task.train, fractions, inner=False))
        paths = []
        for split in task.splits:
            key = (id(task.target), id(task.weights), split.fit.tobytes(), fractions[-1])
            if key not in inner_paths:
                inner_paths[key] = new_path(task, split.fit, fractions, inner=True)
            paths.append(inner_paths[key])
        final = new_path(task, task.train, fractions, inner=False)
        fits.append(CrossValidatedLasso(task, paths, final))
    cross_validate(fits)
    return fits


def cross_validated_fits(batch: Batch, relax: bool) -> list[CrossValidatedLasso]:
    """A fit for each task, made once for all learners. Relaxed fits hold the penalised ones too."""
    return batch.shared(f"lasso paths, relax={relax}", lambda: _fit_batch(batch, relax))


def lasso(batch: Batch) -> list[Prediction]:
    """Predict by the lasso, which is logistic for a binary target."""
    relax = "relaxed-lasso" in batch.library
    return [fit.prediction(PENALISED) for fit in cross_validated_fits(batch, relax)]


def relaxed_lasso(batch: Batch) -> list[Prediction]:
    """Predict from the columns that the lasso selects, refitted with next to no penalty."""
    return [fit.prediction(RELAXED) for fit in cross_validated_fits(batch, relax=True)]


def cross_validated_penalty(
    columns: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> float:
    """The best λ for ½‖y − Xβ‖² + λ Σⱼ|βⱼ| by five-fold cross-validation, on `columns` (p, n)."""
    n = len(target)
    rows = np.arange(n)
    sd = target.std()
    task = Task(
        Target(target, target / (sd or 1), binary=False),
        train=rows,
        test=rows[:0],
        inner_folds=rng.permutation(rows) % 5,
        seed=0,
    )
    (fit,) = _fit_batch(Batch(Controls(np.asarray(columns, np.float32)), [task]), relax=False)
    # A path's objective has the mean of the losses, where this one has their sum.
    return float(PENALTY_FRACTIONS[fit.best_step[PENALISED]] * sd * n)
