"""Out-of-fold predictions of a column from the controls, by a stack of learners."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.folds import Folds
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.learners import registry
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import Candidates, run_library, stacking_weights
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Nuisance:
    # What its weights are reported under: "outcome", "treatment" or "instrument".
    role: str
    target: Target
    controls: Controls
    library: Sequence[Any]
    # Which rows it may learn from, such as one arm's. All rows are predicted.
    rows: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class NuisanceFit:
    # In the column's own units.
    predictions: np.ndarray
    # The predictions of each learner that ran, in the target's standard units.
    by_learner: np.ndarray
    names: list[str]
    # By stack (one for each fold, or one in all when short-stacked) and learner.
    weights: np.ndarray
    failures: list[str]


def fit_nuisances(
    nuisances: Mapping[Name, Nuisance],
    folds: Folds,
    options: CrossFitOptions,
    weights: np.ndarray | None,
) -> dict[Name, NuisanceFit]:
    """Nuisances with the same controls and learners are fitted in one batch, to share work."""
    fits = {name: fit for name, each in nuisances.items() if (fit := _if_constant(each))}
    for name, first in nuisances.items():
        if name in fits:
            continue
        alike = {
            other: each
            for other, each in nuisances.items()
            if other not in fits and each.controls is first.controls
            if each.library == first.library
        }
        nested = options.stacking == "nested" and len(first.library) > 1
        tasks: list[Task] = []
        for nuisance in alike.values():
            tasks += _tasks(nuisance, folds, folds.seed + 100 * len(tasks), nested, weights)
        candidates = run_library(Batch(first.controls, tasks, dict(options), first.library))
        for place, (other, nuisance) in enumerate(alike.items()):
            own = range(place * len(folds.inner), (place + 1) * len(folds.inner))
            fits[other] = _stack(nuisance, {index: tasks[index] for index in own}, candidates)
    return fits


def _if_constant(nuisance: Nuisance) -> NuisanceFit | None:
    """As is the treatment of those who are not eligible for it."""
    target, names = nuisance.target, registry.names(nuisance.library)
    known = target.values if nuisance.rows is None else target.values[nuisance.rows]
    if known.min() < known.max():
        return None
    values = np.full((1, len(target.values)), known[0])
    return NuisanceFit(target.to_original(values[0]), values, names, np.empty((0, len(names))), [])


def _tasks(
    nuisance: Nuisance, folds: Folds, seed: int, nested: bool, weights: np.ndarray | None
) -> list[Task]:
    tasks = []
    for fold, inner in enumerate(folds.inner):
        train, test = np.flatnonzero(folds.labels != fold), np.flatnonzero(folds.labels == fold)
        if nuisance.rows is not None:
            train, inner = train[nuisance.rows[train]], inner[nuisance.rows[train]]
            if len(np.unique(inner)) < 3:
                raise InfeasibleError("an arm has too few rows or clusters to learn its outcome")
        tasks.append(Task(nuisance.target, train, test, inner, seed + 100 * fold, nested, weights))
    return tasks


def _stack(nuisance: Nuisance, tasks: dict[int, Task], candidates: Candidates) -> NuisanceFit:
    target, ran = nuisance.target, list(candidates.predictions)
    row_weights = next(iter(tasks.values())).weights

    def best_mix(predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        root = 1.0 if row_weights is None else np.sqrt(row_weights[rows])
        return stacking_weights(predictions * root, target.values[rows] * root)

    out_of_fold = np.empty((len(ran), len(target.values)))
    stacks: list[tuple[np.ndarray | slice, np.ndarray]] = []
    for index, task in tasks.items():
        found = [by_task[index] for by_task in candidates.predictions.values()]
        out_of_fold[:, task.test] = [prediction.test for prediction in found]
        if task.wants_inner:
            inner = np.array([prediction.inner for prediction in found])
            stacks.append((task.test, best_mix(inner, task.train)))
    known = slice(None) if nuisance.rows is None else nuisance.rows
    stacks = stacks or [(slice(None), best_mix(out_of_fold[:, known], known))]
    combined, weights = np.empty(len(target.values)), np.zeros((len(stacks), len(nuisance.library)))
    for line, (rows, stack) in zip(weights, stacks, strict=True):
        combined[rows], line[ran] = stack @ out_of_fold[:, rows], stack
    names = registry.names(nuisance.library)
    return NuisanceFit(
        target.to_original(combined), out_of_fold, names, weights, candidates.failures
    )
