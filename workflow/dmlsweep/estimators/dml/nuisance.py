"""Out-of-fold predictions of a column from the controls, by a stack of learners.

A nested stack fits its weights within each training set, on inner folds: the super learner. A short
stack fits them once, to the out-of-fold predictions of all rows, and so needs no inner fits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.learners import registry as learners
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import LibraryPredictions, run_library, stacking_weights
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task

# Tasks' seeds lie this far apart, which leaves room for the seeds of their inner fits.
_SEED_STEP = 100
# A nested stack holds out one inner fold, and its learners tune on two others at least.
_FEWEST_INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A conditional mean E[target | controls] that a model needs."""

    # What its weights are reported under: "outcome", "treatment" or "instrument".
    role: str
    target: Target
    controls: Controls
    library: Sequence[Any]
    # (n,): which rows it may learn from, such as one arm's. All rows are predicted.
    rows: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class NuisanceFit:
    # (n,): the stack's predictions, in the column's own units.
    predictions: np.ndarray
    # (learners that ran, n): their predictions, in the target's standardised units.
    by_learner: np.ndarray
    learner_names: list[str]
    # (stacks, learners): a nested fit has a stack for each fold, and a short one has one in all.
    stacking_weights: np.ndarray
    failures: list[str]


NuisanceFits = Mapping[Any, NuisanceFit]


def fit_nuisances(
    nuisances: Mapping[Any, Nuisance],
    folds: Folds,
    options: CrossFitOptions,
    weights: np.ndarray | None,
) -> NuisanceFits:
    """Nuisances with the same controls and learners are fitted in one batch, to share work."""
    fits = {key: fit for key, each in nuisances.items() if (fit := _fit_if_constant(each))}
    for key, first in nuisances.items():
        if key in fits:
            continue
        batched = {
            other: each
            for other, each in nuisances.items()
            if other not in fits and each.controls is first.controls
            if each.library == first.library
        }
        nested = options.stacking == "nested" and len(first.library) > 1
        tasks: list[Task] = []
        task_indexes = {}
        for other, nuisance in batched.items():
            start = len(tasks)
            tasks += _tasks(nuisance, folds, folds.seed + _SEED_STEP * start, nested, weights)
            task_indexes[other] = range(start, len(tasks))
        candidates = run_library(Batch(first.controls, tasks, dict(options), first.library))
        for other, indexes in task_indexes.items():
            fits[other] = _stack(batched[other], {i: tasks[i] for i in indexes}, candidates)
    return fits


def _fit_if_constant(nuisance: Nuisance) -> NuisanceFit | None:
    """A target may be constant in an arm, as is the treatment of those not eligible for it."""
    target = nuisance.target
    known = target.values if nuisance.rows is None else target.values[nuisance.rows]
    if known.min() < known.max():
        return None
    names = learners.names(nuisance.library)
    values = np.full((1, len(target.values)), known[0])
    return NuisanceFit(target.to_original(values[0]), values, names, np.empty((0, len(names))), [])


def _tasks(
    nuisance: Nuisance, folds: Folds, seed: int, nested: bool, weights: np.ndarray | None
) -> list[Task]:
    """One for each fold."""
    tasks = []
    for fold, inner in enumerate(folds.inner):
        train = np.flatnonzero(folds.labels != fold)
        test = np.flatnonzero(folds.labels == fold)
        if nuisance.rows is not None:
            usable = nuisance.rows[train]
            train, inner = train[usable], inner[usable]
            if len(np.unique(inner)) < _FEWEST_INNER_FOLDS:
                raise InfeasibleError("an arm has too few rows or clusters to learn its outcome")
        fold_seed = seed + _SEED_STEP * fold
        tasks.append(Task(nuisance.target, train, test, inner, fold_seed, nested, weights))
    return tasks


def _stack(
    nuisance: Nuisance, tasks: dict[int, Task], candidates: LibraryPredictions
) -> NuisanceFit:
    """Combine the learners' predictions. `tasks` are keyed by their index in the batch."""
    target, n = nuisance.target, len(nuisance.target.values)
    row_weights = next(iter(tasks.values())).weights

    def weights_for(predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        root = 1.0 if row_weights is None else np.sqrt(row_weights[rows])
        return stacking_weights(predictions * root, target.values[rows] * root)

    # The indexes in the library of the learners that did not fail.
    ran = list(candidates.predictions)
    out_of_fold = np.empty((len(ran), n))
    # Each stack's weights, after the rows that it predicts.
    stacks: list[tuple[np.ndarray | slice, np.ndarray]] = []
    for index, task in tasks.items():
        by_learner = [by_task[index] for by_task in candidates.predictions.values()]
        out_of_fold[:, task.test] = [prediction.test for prediction in by_learner]
        if task.wants_inner:
            inner = np.array([prediction.inner for prediction in by_learner])
            stacks.append((task.test, weights_for(inner, task.train)))
    if not stacks:
        known = slice(None) if nuisance.rows is None else nuisance.rows
        stacks.append((slice(None), weights_for(out_of_fold[:, known], known)))

    combined = np.empty(n)
    all_weights = np.zeros((len(stacks), len(nuisance.library)))
    for number, (rows, weights) in enumerate(stacks):
        combined[rows] = weights @ out_of_fold[:, rows]
        all_weights[number, ran] = weights
    names = learners.names(nuisance.library)
    predictions = target.to_original(combined)
    return NuisanceFit(predictions, out_of_fold, names, all_weights, candidates.failures)
