"""Out-of-fold predictions of a column from the controls, by a stack of learners."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmlsweep import learners
from dmlsweep.estimators.folds import Folds
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import Candidates, run_library, stacking_weights
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task


@dataclass(frozen=True, eq=False)
class Nuisance:
    target: Target
    controls: Controls
    library: Sequence[Any]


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
    nuisances: Sequence[Nuisance], folds: Folds, options: CrossFitOptions
) -> list[NuisanceFit]:
    """Nuisances with the same controls and learners are fitted in one batch, to share work."""
    first = nuisances[0]
    if any(n.controls is not first.controls or n.library != first.library for n in nuisances):
        return [fit_nuisances([nuisance], folds, options)[0] for nuisance in nuisances]
    nested = options.stacking == "nested" and len(first.library) > 1
    tasks: list[Task] = []
    for nuisance in nuisances:
        for fold, inner in enumerate(folds.inner):
            train, test = np.flatnonzero(folds.labels != fold), np.flatnonzero(folds.labels == fold)
            tasks.append(
                Task(nuisance.target, train, test, inner, folds.seed + 100 * len(tasks), nested)
            )
    candidates = run_library(Batch(first.controls, tasks, dict(options), first.library))
    return [_stack(nuisance, tasks, candidates) for nuisance in nuisances]


def _stack(nuisance: Nuisance, tasks: list[Task], candidates: Candidates) -> NuisanceFit:
    target, ran = nuisance.target, list(candidates.predictions)
    out_of_fold = np.empty((len(ran), len(target.values)))
    stacks: list[tuple[np.ndarray | slice, np.ndarray]] = []
    for index, task in enumerate(tasks):
        if task.column is target:
            found = [by_task[index] for by_task in candidates.predictions.values()]
            out_of_fold[:, task.test] = [prediction.test for prediction in found]
            if task.wants_inner:
                inner = np.array([prediction.inner for prediction in found])
                stacks.append((task.test, stacking_weights(inner, target.values[task.train])))
    stacks = stacks or [(slice(None), stacking_weights(out_of_fold, target.values))]
    combined, weights = np.empty(len(target.values)), np.zeros((len(stacks), len(nuisance.library)))
    for line, (rows, stack) in zip(weights, stacks, strict=True):
        combined[rows], line[ran] = stack @ out_of_fold[:, rows], stack
    names = learners.names(nuisance.library)
    return NuisanceFit(
        target.to_original(combined), out_of_fold, names, weights, candidates.failures
    )
