"""The mean target of the nearest training rows."""

from math import isqrt

import numpy as np

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.compiled import kernel
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import screen, strongest
from dmlsweep.learners.task import Batch, Prediction, Task

_PUBLISHED_NEIGHBOURS = 10
_TUNED_COLUMNS = 16
# Every query is compared with every known row, so more would make the time quadratic.
_MOST_KNOWN_ROWS = 8000
_QUERIES_AT_ONCE = 64
# The known rows are dealt into this many groups, which is more than any number of neighbours.
_GROUPS = 64


def _nearest_mean(
    task: Task, rows: np.ndarray, known: np.ndarray, asked: np.ndarray, k: int
) -> np.ndarray:
    """By Euclidean distance. `known`, at `rows`, and `asked` hold one column to a line."""
    target, counts = task.target[rows], task.counts(rows)
    half_norms = 0.5 * np.einsum("ji,ji->i", known, known)
    means = []
    for start in range(0, asked.shape[1], _QUERIES_AT_ONCE):
        products = asked[:, start : start + _QUERIES_AT_ONCE].T @ known
        means.append(_mean_of_closest(products, half_norms, target, counts, min(k, len(target))))
    return np.concatenate(means)


@kernel
def _distance_bound(distances: np.ndarray, k: int) -> float:
    """Few rows but the k nearest lie within the distance at which k groups have a member."""
    least = np.full(_GROUPS, np.inf, np.float32)
    for first in range(0, len(distances), _GROUPS):
        dealt = distances[first : first + _GROUPS]
        for group in range(len(dealt)):
            least[group] = dealt[group] if dealt[group] < least[group] else least[group]
    bound = np.inf
    for value in least:
        within = np.int32(0)
        for group in range(len(least)):
            within = np.int32(within + (least[group] <= value))
        bound = min(bound, float(value) if within >= k else np.inf)
    return bound


@kernel
def _mean_of_closest(
    products: np.ndarray, half_norms: np.ndarray, target: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    means, distances = np.empty(len(products)), np.empty(k, np.float32)
    closest, candidates = np.zeros(k, np.int64), np.empty(len(target), np.int64)
    for query in range(len(products)):
        line = products[query]
        for row in range(len(line)):
            line[row] = half_norms[row] - line[row]
        bound, near_enough = _distance_bound(line, k), 0
        for row in range(len(line)):
            candidates[np.uint64(near_enough)] = row
            near_enough += line[row] <= bound
        distances[:] = np.inf
        for candidate in range(near_enough):
            row, place = candidates[candidate], k - 1
            distance = line[row]
            if distance < distances[place]:
                while place and distance < distances[place - 1]:
                    distances[place], closest[place] = distances[place - 1], closest[place - 1]
                    place -= 1
                distances[place], closest[place] = distance, row
        total = weight = 0.0
        for near in closest:
            total, weight = total + weights[near] * target[near], weight + weights[near]
        means[query] = total / weight
    return means


def _published(batch: Batch) -> list[Prediction]:
    """On all columns, in their own units."""
    x = batch.controls.original
    centred = x - x.mean(axis=0)
    centred /= max(centred.max(), -centred.min()) or 1
    controls = Controls(np.ascontiguousarray(centred.T, np.float32))

    def fit(task: Task) -> Prediction:
        known, asked = controls.take(task.train), controls.take(task.test)
        return Prediction(_nearest_mean(task, task.train, known, asked, _PUBLISHED_NEIGHBOURS))

    return parallel_map(fit, batch.tasks)


def _tuned(batch: Batch, task: Task, signals: np.ndarray) -> Prediction:
    """On the screened columns, each stretched by its correlation with the target."""

    def predict(rows: np.ndarray, asked: np.ndarray, signal: np.ndarray) -> np.ndarray:
        if len(rows) > _MOST_KNOWN_ROWS:
            rows = np.random.default_rng(task.seed).choice(rows, _MOST_KNOWN_ROWS, replace=False)
        chosen = strongest(signal, _TUNED_COLUMNS)
        stretch = np.sqrt(signal[chosen])[:, None]
        known, queries = (batch.controls.take(part, chosen) * stretch for part in (rows, asked))
        return _nearest_mean(task, rows, known, queries, int(np.clip(isqrt(len(rows)), 10, 30)))

    splits = task.splits if task.wants_inner else []
    inner = [predict(*split, signal) for split, signal in zip(splits, signals, strict=False)]
    return Prediction(predict(task.train, task.test, signals[-1]), task.in_training_order(inner))


def knn(batch: Batch) -> list[Prediction]:
    if batch.published:
        return _published(batch)
    signals = screen(batch)
    return parallel_map(lambda task: _tuned(batch, task, signals[task]), batch.tasks)
