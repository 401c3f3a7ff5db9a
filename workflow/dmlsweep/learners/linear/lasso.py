"""The lasso and the relaxed lasso, with the penalty chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.linear.lasso_path import Path, advance, gradients, share_memory
from dmlsweep.learners.linear.path_steps import PENALISED, RELAXED
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps

# No penalty above the target's SD selects anything, so every tuned path can use these fractions.
FRACTIONS = np.geomspace(1, 1e-4, 58)
# The paths are first looked at when they have this many columns, and then every so many steps.
_FIRST_SUPPORT, _ROUND_STEPS = 24, 7
# A loss that is this many times the best, so many steps after it, has turned.
_RISE, _STEPS_PAST_BEST = 1.005, 4
# The log odds of a probability of 1e-5.
_SUREST = 11.5


@dataclass(eq=False)
class Tuning:
    """A task's paths: one for each inner split, and one on all its training rows."""

    task: Task
    inner: list[Path]
    final: Path

    @property
    def paths(self) -> list[Path]:
        return [*self.inner, self.final]

    def __post_init__(self) -> None:
        # By variant, split and step.
        self.losses = np.empty((len(self.final.coefficients), len(self.inner), 0))

    def validate(self) -> None:
        """Score the further steps that every inner path has reached."""
        steps = slice(self.losses.shape[2], min(path.steps_done for path in self.inner))
        losses = [
            self.task.total(_losses(self.task, rows, path.margins(rows, steps)), rows)
            for path, (_, rows) in zip(self.inner, self.task.splits, strict=True)
        ]
        self.losses = np.concatenate([self.losses, np.stack(losses, axis=1)], axis=2)
        self.best = self.losses.sum(axis=1).argmin(axis=1).tolist()

    def support_size(self, step: int) -> float:
        return sum(path.support_size(step) for path in self.inner) / len(self.inner)

    @property
    def settled(self) -> bool:
        """Whether the paths have ended, or have gone well past their best step to no avail."""
        last, best = self.losses.shape[2] - 1, max(self.best)
        if any(path.finished and path.steps_done == last + 1 for path in self.inner):
            return True
        totals = self.losses.sum(axis=1)
        if last - best >= _STEPS_PAST_BEST and all(totals[:, -1] > _RISE * totals.min(axis=1)):
            return True
        then, now = self.support_size(best), self.support_size(last)
        return best < last and now >= max(then + 12, 1.25 * then)

    def prediction(self, variant: int) -> Prediction:
        step = min(self.best[variant], self.final.steps_done - 1)
        test = self.final.predict(self.task.test, variant, step)
        if not self.task.wants_inner:
            return Prediction(test)
        by_split = zip(
            self.inner, self.task.splits, best_steps(self.losses[variant])[1], strict=True
        )
        inner = [path.predict(split.validation, variant, own) for path, split, own in by_split]
        return Prediction(test, self.task.in_training_order(inner))


def _losses(task: Task, rows: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Squared errors, or log losses that no one row can dominate. This overwrites `margins`."""
    target = task.target[rows].astype(np.float32)
    if not task.binary:
        margins -= target
        return np.square(margins, out=margins)
    margins *= 1 - 2 * target
    odds_against = np.exp(margins.clip(-_SUREST, _SUREST, out=margins), out=margins)
    odds_against += 1
    return np.log(odds_against, out=odds_against)


def tune(tunings: Sequence[Tuning]) -> None:
    """Follow the inner paths until their loss has turned, then the final ones to the best step."""
    ends = {path: len(path.penalties) for tuning in tunings for path in tuning.inner}
    share_memory(ends)
    unsettled, support = list(tunings), _FIRST_SUPPORT
    while unsettled:
        advance(ends, support)
        for tuning in unsettled:
            tuning.validate()
        unsettled, ends = [tuning for tuning in unsettled if not tuning.settled], {}
        for tuning in unsettled:
            steps = len(tuning.final.penalties)
            further = tuning.losses.shape[2] + _ROUND_STEPS * steps // len(FRACTIONS)
            ends |= {p: max(min(further, steps), ends.get(p, 0)) for p in tuning.inner}
        support = _room([tuning.support_size(tuning.losses.shape[2] - 1) for tuning in unsettled])
    # Each variant's step is a stop of its own, since a path is checked on all columns at its stops.
    for pick in (min, max):
        ends = {tuning.final: pick(tuning.best) + 1 for tuning in tunings}
        support = _room([tuning.support_size(pick(tuning.best)) for tuning in tunings])
        while any(path.steps_done < end and not path.finished for path, end in ends.items()):
            advance(ends, support)
            support *= 2


def _room(supports: Sequence[float]) -> int:
    """How many columns the paths may take in before they are looked at again."""
    return max(_FIRST_SUPPORT, 2 * round(max(supports, default=0)))


def _published_fractions(path: Path) -> np.ndarray:
    """100 penalties, down from the smallest that selects nothing."""
    (gradient,) = gradients([path])
    largest = gradient.max() / (np.sqrt(path.variance) or 1)
    return largest * np.geomspace(1, 0.05 if path.controls.p >= len(path.rows) else 0.001, 100)


def _tuned(batch: Batch, relax: bool) -> list[Tuning]:
    controls = batch.controls
    scalings = {}
    for weights in {id(task.weights): task.weights for task in batch.tasks}.values():
        alike = [task for task in batch.tasks if task.weights is weights]
        row_sets = [rows for t in alike for rows in (t.train, *(s.fit for s in t.splits))]
        for rows, scaling in zip(row_sets, controls.scalings(row_sets, weights), strict=True):
            scalings[id(weights), rows.tobytes()] = scaling

    def path(task: Task, rows: np.ndarray, fractions: np.ndarray, every_step: bool) -> Path:
        scaling = scalings[id(task.weights), rows.tobytes()]
        return Path(controls, scaling, rows, task, fractions, relax=relax, every_step=every_step)

    # Where the inner folds are the other outer folds, two tasks need the same inner path.
    shared: dict[tuple[object, ...], Path] = {}
    tunings = []
    for task in batch.tasks:
        fractions, inner = FRACTIONS, []
        if batch.published:
            fractions = _published_fractions(path(task, task.train, FRACTIONS, False))
        for rows, _ in task.splits:
            key = (id(task.target), id(task.weights), rows.tobytes(), fractions[-1])
            if key not in shared:
                shared[key] = path(task, rows, fractions, every_step=True)
            inner.append(shared[key])
        tunings.append(Tuning(task, inner, path(task, task.train, fractions, every_step=False)))
    tune(tunings)
    return tunings


def tuned_paths(batch: Batch, relax: bool) -> list[Tuning]:
    """Shared between the learners of a batch; relaxed paths hold the penalised ones too."""
    return batch.shared(f"lasso paths, relax={relax}", lambda: _tuned(batch, relax))


def lasso(batch: Batch) -> list[Prediction]:
    relax = "relaxed-lasso" in batch.library
    return [tuning.prediction(PENALISED) for tuning in tuned_paths(batch, relax)]


def relaxed_lasso(batch: Batch) -> list[Prediction]:
    """The lasso chooses the columns, which are then refitted with next to no penalty."""
    return [tuning.prediction(RELAXED) for tuning in tuned_paths(batch, relax=True)]


def cross_validated_penalty(
    columns: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> float:
    """The best penalty by five-fold cross-validation, on the scale of `solve_lasso`."""
    rows, sd = np.arange(len(target)), target.std()
    folds = rng.permutation(rows) % 5
    task = Task(Target(target, target / (sd or 1), False), rows, rows[:0], folds, seed=0)
    (tuning,) = _tuned(Batch(Controls(np.asarray(columns, np.float32)), [task]), relax=False)
    return float(FRACTIONS[tuning.best[PENALISED]] * sd * len(target))
