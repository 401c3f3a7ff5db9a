"""The lasso and the relaxed lasso, with the penalty chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.lasso_path import PENALISED, RELAXED, Path, advance, refresh_gradients
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Prediction, Task, best_steps

# No penalty above the target's SD selects anything, so every tuned path can use these fractions.
FRACTIONS = np.geomspace(1, 1e-4, 58)
_FIRST_SUPPORT = 24


@dataclass(eq=False)
class Tuning:
    """A task's paths: one for each inner split, and one on all its training rows."""

    task: Task
    inner: list[Path]
    final: Path

    @property
    def paths(self) -> list[Path]:
        return [*self.inner, self.final]

    def validate(self) -> None:
        """Score the steps that every inner path has reached."""
        steps = slice(min(path.steps_done for path in self.inner))
        splits = self.task.splits
        self.fitted = [
            p.predict(s.validation, steps) for p, s in zip(self.inner, splits, strict=True)
        ]
        losses = [
            self.task.total(_loss(self.task.target[rows], fitted, self.task.binary), rows)
            for (_, rows), fitted in zip(splits, self.fitted, strict=True)
        ]
        # By variant, split and step.
        self.losses = np.stack(losses, axis=1)
        self.best = [best_steps(variant)[0] for variant in self.losses]

    @property
    def settled(self) -> bool:
        """Whether the paths have ended, or have taken in many more columns to no avail."""
        last, best = self.losses.shape[2] - 1, max(self.best)
        if any(path.finished and path.steps_done == last + 1 for path in self.inner):
            return True
        then, now = (np.mean([p.support_size(step) for p in self.inner]) for step in (best, last))
        return bool(best < last and now >= max(then + 12, 1.25 * then))

    def prediction(self, variant: int) -> Prediction:
        step = min(self.best[variant], self.final.steps_done - 1)
        test = self.final.predict(self.task.test, slice(step, step + 1))[variant, 0]
        own_steps = best_steps(self.losses[variant])[1]
        inner = [fitted[variant, own] for fitted, own in zip(self.fitted, own_steps, strict=True)]
        return Prediction(test, self.task.in_training_order(inner))


def _loss(target: np.ndarray, fitted: np.ndarray, logistic: bool) -> np.ndarray:
    if logistic:
        return -np.log(np.maximum(1 - np.abs(target - fitted), 1e-5))
    return np.square(target - fitted)


def tune(tunings: Sequence[Tuning]) -> None:
    """Follow the inner paths until their loss has turned, then the final ones to the best step."""
    unsettled, support = list(tunings), _FIRST_SUPPORT
    while unsettled:
        advance({path: len(path.penalties) for t in unsettled for path in t.inner}, support)
        for tuning in unsettled:
            tuning.validate()
        unsettled, support = [t for t in unsettled if not t.settled], 2 * support
    # Each variant's step is a stop of its own, since a path is checked on all columns at its stops.
    for pick in (min, max):
        ends, support = {t.final: pick(t.best) + 1 for t in tunings}, _FIRST_SUPPORT
        while any(path.steps_done < end and not path.finished for path, end in ends.items()):
            advance(ends, support)
            support *= 2


def _published_fractions(path: Path) -> np.ndarray:
    """100 penalties, down from the smallest that selects nothing."""
    refresh_gradients([path])
    assert path.gradient is not None
    largest = path.gradient.max() / (np.sqrt(path.variance) or 1)
    return largest * np.geomspace(1, 0.05 if path.controls.p >= len(path.rows) else 0.001, 100)


def _tuned(batch: Batch, relax: bool) -> list[Tuning]:
    controls = batch.controls
    scalings = {}
    for weights in {id(task.weights): task.weights for task in batch.tasks}.values():
        alike = [task for task in batch.tasks if task.weights is weights]
        row_sets = [rows for t in alike for rows in (t.train, *(s.fit for s in t.splits))]
        for rows, scaling in zip(row_sets, controls.scalings(row_sets, weights), strict=True):
            scalings[id(weights), rows.tobytes()] = scaling
    paths: dict[tuple[object, ...], Path] = {}

    def path(task: Task, rows: np.ndarray, fractions: np.ndarray) -> Path:
        # Where the inner folds are the other outer folds, two tasks need the same path.
        sample = (id(task.weights), rows.tobytes())
        key = (id(task.target), sample, fractions[-1])
        if key not in paths:
            paths[key] = Path(controls, scalings[sample], rows, task, fractions, relax=relax)
        return paths[key]

    tunings = []
    for task in batch.tasks:
        fractions = FRACTIONS
        if batch.published:
            fractions = _published_fractions(path(task, task.train, FRACTIONS))
        inner = [path(task, split.fit, fractions) for split in task.splits]
        tunings.append(Tuning(task, inner, path(task, task.train, fractions)))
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
