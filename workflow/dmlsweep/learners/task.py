"""The interface of a learner: a function from a Batch of tasks to one Prediction for each.

A task is one nuisance function in one outer fold of cross-fitting. Its training rows are divided
again into inner folds, on which the learner tunes itself and on which nested stacking weights the
learners. A learner gets all folds and nuisances at once, so that it can share work between them.
It may read a task's target at the training rows only.

A set of rows is always an array of row numbers in the whole data, which have n rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.target import Target
from dmlsweep.learners.weights import Weights, on_rows

Shared = TypeVar("Shared")

# More validation rows than this hardly improve the choice of one tuning parameter.
_ENOUGH_VALIDATION_ROWS = 2000


class Split(NamedTuple):
    """A task's training rows, divided into one inner fold (`validation`) and the others (`fit`)."""

    fit: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    """Predict `column` at the `test` rows from the `train` rows."""

    column: Target
    train: np.ndarray
    test: np.ndarray
    # (len(train),): the inner fold of each training row.
    inner_folds: np.ndarray
    seed: int
    # Whether stacking needs out-of-fold predictions for the training rows too.
    wants_inner: bool = False
    # (n,): sample weights with a mean of one.
    weights: Weights = None

    @property
    def target(self) -> np.ndarray:
        """(n,): the standardised values, in whose units a learner predicts."""
        return self.column.values

    @property
    def binary(self) -> bool:
        return self.column.binary

    def weights_on(self, rows: np.ndarray) -> Weights:
        """The sample weights of `rows`, rescaled to a mean of one."""
        return on_rows(self.weights, rows)

    def effective_counts(self, rows: np.ndarray) -> np.ndarray:
        """The weights of `rows`, rescaled to add up to Kish's effective sample size, (Σw)² / Σw².

        A limit such as the smallest leaf size then counts effective rows.
        """
        weights = self.weights_on(rows)
        return np.ones(len(rows)) if weights is None else weights / np.mean(weights**2)

    def total_loss(self, losses: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The weighted sum of `losses` (..., len(rows)) over the rows.

        The weights are not rescaled, so that the sums of different splits can be added.
        """
        return losses.sum(axis=-1) if self.weights is None else losses @ self.weights[rows]

    @cached_property
    def splits(self) -> list[Split]:
        """The inner splits: all of them for stacking, otherwise as many as tuning needs."""
        splits = []
        validation_rows = 0
        for fold in np.flatnonzero(np.bincount(self.inner_folds)):
            in_fold = self.inner_folds == fold
            splits.append(Split(self.train[~in_fold], self.train[in_fold]))
            validation_rows += len(splits[-1].validation)
            if validation_rows >= _ENOUGH_VALIDATION_ROWS and not self.wants_inner:
                break
        return splits

    def inner_tasks(self) -> list["Task"]:
        """A task for each inner split, which tunes on the remaining inner folds."""
        folds = np.empty(len(self.target), np.int64)
        folds[self.train] = self.inner_folds
        return [
            Task(
                self.column,
                train=split.fit,
                test=split.validation,
                inner_folds=folds[split.fit],
                seed=self.seed + 1 + index,
                weights=self.weights,
            )
            for index, split in enumerate(self.splits)
        ]

    def in_training_order(self, by_split: Sequence[np.ndarray]) -> np.ndarray | None:
        """Join the predictions for each split's validation rows into a `Prediction.inner`."""
        if not self.wants_inner:
            return None
        joined = np.empty(len(self.target))
        for split, values in zip(self.splits, by_split, strict=True):
            joined[split.validation] = values
        return joined[self.train]


class Prediction(NamedTuple):
    """A learner's estimates of E[target | X] for one task."""

    # (len(test),).
    test: np.ndarray
    # (len(train),), out of fold. If they are wanted and missing, stacking refits on each split.
    inner: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Batch:
    """Tasks that have the same controls and the same library of learners."""

    controls: Controls
    tasks: Sequence[Task]
    # The estimator's resolved options.
    options: Mapping[str, Any] = field(default_factory=dict)
    # The learners that will be run on this batch.
    library: Sequence[Any] = ()
    _shared: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def uses_published_settings(self) -> bool:
        """Whether learners take the settings of the papers, and not our tuned ones."""
        return self.options.get("settings") == "published"

    def shared(self, name: str, compute: Callable[[], Shared]) -> Shared:
        """Return the result of `compute`, which only the first learner to ask for `name` runs."""
        if name not in self._shared:
            self._shared[name] = compute()
        return self._shared[name]

    def by_training_set(self, fit: Callable[[list[Task]], list[Prediction]]) -> list[Prediction]:
        """Call `fit` once for each group of tasks with the same rows, inner folds and weights."""
        groups: dict[tuple[bytes, bytes, bytes, int], list[Task]] = {}
        for task in self.tasks:
            rows = (task.train.tobytes(), task.test.tobytes(), task.inner_folds.tobytes())
            groups.setdefault((*rows, id(task.weights)), []).append(task)
        by_group = parallel_map(fit, groups.values())
        by_task: dict[Task, Prediction] = {}
        for tasks, predictions in zip(groups.values(), by_group, strict=True):
            by_task.update(zip(tasks, predictions, strict=True))
        return [by_task[task] for task in self.tasks]


def best_steps(losses: np.ndarray) -> tuple[int, np.ndarray]:
    """From validation losses (splits, steps): the best step, and the best without each split.

    A step is one value of a tuning parameter. The second result, (splits,), is for inner
    predictions: it keeps a validation row from choosing the step at which it is itself predicted.
    """
    total = losses.sum(axis=0)
    return int(total.argmin()), (total - losses).argmin(axis=1)
