"""The mean target of the nearest training rows."""

from math import isqrt

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dmlsweep.core.kernels import inner_kernel, kernel
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import screen, strongest
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees import lanes

_PUBLISHED_NEIGHBOURS = 10
_TUNED_COLUMNS = 16
# Every query is compared with every known row, so more would make the time quadratic.
_MOST_KNOWN_ROWS = 8000
_QUERIES_AT_ONCE = 64
# The known rows are dealt into this many groups, which is more than any number of neighbours.
_GROUPS = 64
_FAR, _LARGEST = np.float32(np.inf), np.finfo(np.float32).max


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


@inner_kernel
def _distance_bound(distances: np.ndarray, count: int, k: int, least: np.ndarray) -> np.float32:
    """Of `count` rows, few but the k nearest lie within the distance that k groups reach."""
    far, zero, one = lanes.splat(_FAR), lanes.splat(np.float32(0)), lanes.splat(np.float32(1))
    lanes.store(distances, count, far)
    for group in range(0, _GROUPS, lanes.WIDTH):
        low = far
        for first in range(group, count, _GROUPS):
            low = lanes.lower(low, lanes.load(distances, first))
        lanes.store(least, group, low)
    bounds, needed, groups = far, lanes.splat(np.float32(k)), min(count, _GROUPS)
    for group in range(0, groups, lanes.WIDTH):
        own, odd, even = lanes.load(least, group), zero, zero
        for other in range(0, groups, 2):
            even = even + lanes.if_at_most(lanes.splat(least[other]), own, one, zero)
            odd = odd + lanes.if_at_most(lanes.splat(least[other + 1]), own, one, zero)
        bounds = lanes.lower(bounds, lanes.if_at_most(needed, odd + even, own, far))
    lanes.store(least, 0, bounds)
    # Finite, so that it never takes in the padding.
    bound = _LARGEST
    for lane in range(lanes.WIDTH):
        bound = min(bound, least[lane])
    return bound


@inner_kernel
def _kth_least(distances: np.ndarray, k: int, least: np.ndarray) -> np.float32:
    """By insertion, which costs little where many rows tie."""
    for place in range(k):
        least[place] = _FAR
    for distance in distances:
        if distance < least[k - 1]:
            place = k - 1
            while place and distance < least[place - 1]:
                least[place], place = least[place - 1], place - 1
            least[place] = distance
    return least[k - 1]


@kernel
def _mean_of_closest(
    products: np.ndarray, half_norms: np.ndarray, target: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Of rows that tie for the last place, the first count."""
    n, means, least = len(target), np.empty(len(products)), np.empty(_GROUPS, np.float32)
    distances, near = np.empty(n + lanes.WIDTH, np.float32), np.empty(n + lanes.WIDTH, np.float32)
    rows = np.empty(n, np.uint64)
    for query, line in enumerate(products):
        for row in range(n):
            distances[row] = half_norms[row] - line[row]
        bound, count = lanes.splat(_distance_bound(distances, n, k, least)), 0
        for first in range(0, n, 64):
            bits = np.uint64(0)
            for part in range(first, min(first + 64, n), lanes.WIDTH):
                within = lanes.bits_at_most(lanes.load(distances, part), bound)
                bits |= within << np.uint64(part - first)
            while bits:
                found = np.uint64(first) + trailing_zeros(bits)  # type: ignore[call-arg]
                rows[count], near[count], count = found, distances[found], count + 1
                bits &= bits - np.uint64(1)
        # With one row in each group the bound is exact.
        kth = _distance_bound(near, count, k, least)
        if count > _GROUPS:
            kth = _kth_least(near[:count], k, least)
        ties, total, weight = k, 0.0, 0.0
        for place in range(count):
            ties -= near[place] < kth
        for place in range(count):
            is_tied = near[place] == kth
            share = weights[rows[place]] * ((near[place] < kth) | (is_tied & (ties > 0)))
            total, weight, ties = (
                total + share * target[rows[place]],
                weight + share,
                ties - is_tied,
            )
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
