"""The mean target of the nearest training rows."""

from math import isqrt

import numpy as np

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.compiled import kernel
from dmlsweep.learners.screening import screen, strongest
from dmlsweep.learners.task import Batch, Prediction, Task

_PUBLISHED_NEIGHBOURS = 10
_TUNED_COLUMNS = 16
# Every query is compared with every known row, so more would make the time quadratic.
_MOST_KNOWN_ROWS = 8000
_QUERIES_AT_ONCE = 256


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
def _mean_of_closest(
    products: np.ndarray, half_norms: np.ndarray, target: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    means, distances = np.empty(len(products)), np.empty(k, np.float32)
    closest = np.zeros(k, np.int64)
    for query in range(len(products)):
        distances[:] = np.inf
        for row in range(len(target)):
            distance, place = half_norms[row] - products[query, row], k - 1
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


def _published(batch: Batch, task: Task) -> Prediction:
    units = (batch.controls.units / batch.controls.units.max()).astype(np.float32)[:, None]
    known, asked = batch.controls.take(task.train), batch.controls.take(task.test)
    known *= units
    asked *= units
    return Prediction(_nearest_mean(task, task.train, known, asked, _PUBLISHED_NEIGHBOURS))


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
        return parallel_map(lambda task: _published(batch, task), batch.tasks)
    signals = screen(batch)
    return parallel_map(lambda task: _tuned(batch, task, signals[task]), batch.tasks)
