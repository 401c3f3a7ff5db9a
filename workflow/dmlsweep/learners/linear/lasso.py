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

from collections.abc import Sequence

import numpy as np

from dmlsweep.learners.controls import Controls, Scaling
from dmlsweep.learners.linear.lasso_path import (
    PENALISED,
    RELAXED,
    LassoPath,
    absolute_scores,
    advance,
    allot_cache,
)
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps

# Penalties as fractions of the target's SD, falling by 15% a step. No score exceeds that SD, so the
# first selects nothing, and one grid serves every path.
PENALTY_FRACTIONS = np.geomspace(1, 1e-4, 58)
# The first round ends when the supports pass this many columns.
_FIRST_SUPPORT = 24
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
    ends = {}
    for fit in fits:
        for path in fit.inner:
            ends[path] = len(path.penalties)
    allot_cache(ends)
    largest_support = _FIRST_SUPPORT
    running = list(fits)
    while running:
        advance(ends, largest_support)
        for fit in running:
            fit.validate()
        running = [fit for fit in running if not fit.can_stop]
        ends = {}
        for fit in running:
            steps = len(fit.final.penalties)
            end = min(fit.steps_validated + _ROUND_STEPS * steps // len(PENALTY_FRACTIONS), steps)
            for path in fit.inner:
                # A path that two fits share goes as far as either needs.
                ends[path] = max(end, ends.get(path, 0))
        sizes = [fit.mean_support_size(fit.steps_validated - 1) for fit in running]
        largest_support = _support_limit(sizes)


def _follow_final_paths(fits: Sequence[CrossValidatedLasso]) -> None:
    # A path is checked on all columns only where it stops. So it stops at the best step of each
    # variant: first at the earlier of the two, and then at the later.
    earlier = [min(fit.best_step) for fit in fits]
    later = [max(fit.best_step) for fit in fits]
    for stops in (earlier, later):
        ends = {fit.final: step + 1 for fit, step in zip(fits, stops, strict=True)}
        sizes = [fit.mean_support_size(step) for fit, step in zip(fits, stops, strict=True)]
        largest_support = _support_limit(sizes)
        while any(path.steps_done < end and not path.is_finished for path, end in ends.items()):
            advance(ends, largest_support)
            largest_support *= 2


def _support_limit(sizes: Sequence[float]) -> int:
    """The support at which paths next stop: twice the largest of these sizes."""
    return max(_FIRST_SUPPORT, 2 * round(max(sizes, default=0)))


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
