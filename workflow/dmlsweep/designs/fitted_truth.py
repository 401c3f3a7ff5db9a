"""g, m and the errors of a real table, and new draws of D and Y from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.parallel import one_library_thread
from dmlsweep.designs import coded_table
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import run_library
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task

_FOLDS = 5
# No row's treatment is certain, so that every row says something about the effect.
_LEAST_PROPENSITY = 0.01


@dataclass(frozen=True, eq=False)
class Truth:
    """Functions of the controls at the table's rows, and the table's out-of-fold errors."""

    real: Data
    effect: float
    g: np.ndarray
    m: np.ndarray
    u: np.ndarray
    v: np.ndarray

    def draw(self, rng: np.random.Generator, theta: float) -> tuple[np.ndarray, ...]:
        """Y, D and g, with E[Y | D, X] = θD + g exactly.

        Each row keeps the size of its errors, and each cluster their pattern. Only signs are drawn.
        """
        real, groups = self.real, _groups(self.real)
        signs = rng.choice([-1.0, 1.0], (2, groups.max() + 1))[:, groups]
        binary = is_two_valued(real.d)
        d = _events(rng, self.m, real.d, groups) if binary else self.m + signs[0] * self.v
        low, step = real.y.min(), np.ptp(real.y)
        if binary and is_two_valued(real.y) and abs(theta) < step:
            g = np.clip(self.g, low + max(-theta, 0), low + step - max(theta, 0))
            return low + step * _events(rng, (theta * d + g - low) / step, self.u, groups), d, g
        return theta * d + self.g + signs[1] * self.u, d, self.g


def fitted_truth(path: Path, learner: str) -> Truth:
    """Fitted once in a process, and to the same values in every process."""
    status = path.stat()
    return _cached(path.resolve(), learner, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _cached(path: Path, learner: str, version: tuple[int, int]) -> Truth:
    real = coded_table.read(path)
    # Every replication hands out this one array.
    real.x.flags.writeable = False
    with one_library_thread():
        return fit(real, learner)


def fit(real: Data, learner: str) -> Truth:
    """Fit the learner to its own out-of-fold predictions.

    A fit to the table itself would remember each row's errors, as confounding that no estimator
    can learn. The out-of-fold predictions do not, but they are no function of the controls alone.
    """
    coded_table.check(real)
    controls, groups = Controls.standardised(real.x), _groups(real)
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    folds, everyone = (order % _FOLDS)[groups], np.arange(real.n)
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(_FOLDS)]

    def predict(
        columns: Sequence[np.ndarray], splits: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        targets = list(map(Target.standardised, columns))
        tasks = [Task(each, *split, folds[split[0]], 0) for each in targets for split in splits]
        found = run_library(Batch(controls, tasks, {}, [learner])).predictions[0]
        predictions = np.empty((len(columns), real.n))
        for i, (task, prediction) in enumerate(zip(tasks, found, strict=True)):
            predictions[i // len(splits), task.test] = task.column.to_original(prediction.test)
        return predictions

    out_of_fold = predict([real.y, real.d], splits)
    y_errors, v = real.y - out_of_fold[0], real.d - out_of_fold[1]
    effect = float(v @ y_errors / (v @ v))
    mean_y, m = predict(list(out_of_fold), [(everyone, everyone)])
    if is_two_valued(real.d):
        m = np.clip(m, _LEAST_PROPENSITY, 1 - _LEAST_PROPENSITY)
        if real.clusters is not None and np.array_equal(_means(real.d, groups), real.d):
            m = _means(m, groups)
    return Truth(real, effect, mean_y - effect * m, m, y_errors - effect * v, v)


def _groups(data: Data) -> np.ndarray:
    return np.arange(data.n) if data.clusters is None else data.clusters


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return (np.bincount(groups, values) / np.bincount(groups))[groups]


def _events(
    rng: np.random.Generator, chances: np.ndarray, like: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """0 or 1 with these chances, about as alike within a cluster as the values of `like` are."""
    within = np.sum((like - _means(like, groups)) ** 2) / max(len(like) - groups.max() - 1, 1)
    correlation = max(0, 1 - within / like.var())
    shares_draw = rng.random(len(like)) < np.sqrt(correlation)
    draws = np.where(shares_draw, rng.random(groups.max() + 1)[groups], rng.random(len(like)))
    return (draws < chances).astype(float)
