"""What a learner is asked and what it answers.

A learner is a function from a Batch to one Prediction for each task. It gets all folds and
nuisances at once, so that it can share work between them. It may read a task's target at the
training rows only.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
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
    fit: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    """Predict `column` at the `test` rows from the `train` rows."""

    column: Target
    train: np.ndarray
    test: np.ndarray
    # The inner fold of each training row, for tuning and for stacking.
    inner_folds: np.ndarray
    seed: int
    wants_inner: bool = False
    # Sample weights with a mean of one, for all rows.
    weights: Weights = None

    @property
    def target(self) -> np.ndarray:
        return self.column.values

    @property
    def binary(self) -> bool:
        return self.column.binary

    def weights_on(self, rows: np.ndarray) -> Weights:
        return on_rows(self.weights, rows)

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """Weights that add up to the effective number of rows (Kish), for limits on leaf sizes."""
        weights = self.weights_on(rows)
        return np.ones(len(rows)) if weights is None else weights / np.mean(weights**2)

    def total(self, losses: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The weighted sum over the last axis, on one scale for all sets of rows."""
        return losses.sum(axis=-1) if self.weights is None else losses @ self.weights[rows]

    @cached_property
    def splits(self) -> list[Split]:
        """The inner splits: all of them for stacking, otherwise as many as tuning needs."""
        splits: list[Split] = []
        for fold in np.flatnonzero(np.bincount(self.inner_folds)):
            held = self.inner_folds == fold
            splits.append(Split(self.train[~held], self.train[held]))
            validated = sum(len(split.validation) for split in splits)
            if validated >= _ENOUGH_VALIDATION_ROWS and not self.wants_inner:
                break
        return splits

    def refits(self) -> list["Task"]:
        """A task for each inner split, which tunes on the remaining inner folds."""
        folds = np.empty(len(self.target), np.int64)
        folds[self.train] = self.inner_folds
        return [
            Task(
                self.column,
                rows,
                validation,
                folds[rows],
                self.seed + 1 + index,
                weights=self.weights,
            )
            for index, (rows, validation) in enumerate(self.splits)
        ]

    def in_training_order(self, by_split: Sequence[np.ndarray]) -> np.ndarray | None:
        """Join the predictions for each split's validation rows, if they are wanted."""
        if not self.wants_inner:
            return None
        joined = np.empty(len(self.target))
        for split, values in zip(self.splits, by_split, strict=True):
            joined[split.validation] = values
        return joined[self.train]


class Prediction(NamedTuple):
    test: np.ndarray
    # Out-of-fold predictions for the training rows. Without them, stacking refits on each split.
    inner: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Batch:
    controls: Controls
    tasks: Sequence[Task]
    # The estimator's resolved options, and the learners that will be run on this batch.
    options: Mapping[str, Any] = field(default_factory=dict)
    library: Sequence[Any] = ()
    _shared: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def published(self) -> bool:
        return self.options.get("settings") == "published"

    def shared(self, name: str, compute: Callable[[], Shared]) -> Shared:
        """Work that several learners need, done by the first to ask."""
        if name not in self._shared:
            self._shared[name] = compute()
        return self._shared[name]

    def by_training_set(self, fit: Callable[[list[Task]], list[Prediction]]) -> list[Prediction]:
        """Fit together the tasks that differ only in their target."""
        groups: dict[tuple[bytes | int, ...], list[Task]] = {}
        for task in self.tasks:
            key = (task.train.tobytes(), task.test.tobytes(), task.inner_folds.tobytes())
            groups.setdefault((*key, id(task.weights)), []).append(task)
        fitted = parallel_map(fit, groups.values())
        found = dict(zip(chain(*groups.values()), chain(*fitted), strict=True))
        return [found[task] for task in self.tasks]


def best_steps(losses: np.ndarray) -> tuple[int, np.ndarray]:
    """From losses by split and tuning step: the best step, and the best without each split.

    The second keeps a validation row from choosing the step at which it is itself predicted.
    """
    total = losses.sum(axis=0)
    return int(total.argmin()), (total - losses).argmin(axis=1)
