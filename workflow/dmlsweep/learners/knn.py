"""k-nearest-neighbour regression: the weighted mean target of the k closest training rows.

Distance is Euclidean. If several rows tie for the k-th place, the earliest ones are used. The
search is by brute force, with one matrix product for many queries: as

    ‖x − q‖² / 2 = ‖x‖² / 2 − q·x + ‖q‖² / 2,

and the last term is the same for all training rows x, the first two rank them for a query q. The
kernels call those two terms the distance.
"""

from math import isqrt

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dmlsweep.core.blocks import blocks
from dmlsweep.core.kernels import inner_kernel, kernel
from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import strongest, task_signals
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees import simd

# The k of Alanazi's (2022) super learner.
_PUBLISHED_NEIGHBOURS = 10
# The tuned k is √n within these limits, which weighs variance against bias.
_MIN_NEIGHBOURS = 10
_MAX_NEIGHBOURS = 30
# The tuned learner uses only so many columns, as in more dimensions no row is near any other.
_TUNED_COLUMNS = 16
# It subsamples the training rows to this many, as its time would otherwise be quadratic.
_MAX_TRAINING_ROWS = 8000
# The products of this many queries with all training rows stay in the cache.
_QUERIES_AT_ONCE = 64
# The training rows are dealt into this many groups to bound the k-th distance. It must exceed k.
_GROUPS = 64
_INFINITY = np.float32(np.inf)
_LARGEST_FINITE = np.finfo(np.float32).max


def knn(batch: Batch) -> list[Prediction]:
    if batch.uses_published_settings:
        return _fit_published(batch)
    signals = task_signals(batch)
    return parallel_map(lambda task: _fit_tuned(batch, task, signals[task]), batch.tasks)


def _fit_published(batch: Batch) -> list[Prediction]:
    """The distance is over all columns, in their original units."""
    x = batch.controls.original
    # Centring, and one scale for all columns, change no neighbour but keep float32 accurate.
    centred = x - x.mean(axis=0)
    largest = max(centred.max(), -centred.min())
    if largest > 0:
        centred /= largest
    controls = Controls(np.ascontiguousarray(centred.T, np.float32))

    def fit(task: Task) -> Prediction:
        train = controls.take(task.train)
        queries = controls.take(task.test)
        return Prediction(_predict(task, task.train, train, queries, _PUBLISHED_NEIGHBOURS))

    return parallel_map(fit, batch.tasks)


def _fit_tuned(batch: Batch, task: Task, signals: np.ndarray) -> Prediction:
    """The distance is over the screened columns, each times its correlation with the target.

    `signals` are the squared correlations, (inner splits + 1, p), from `task_signals`.
    """

    def predict(rows: np.ndarray, query_rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        if len(rows) > _MAX_TRAINING_ROWS:
            rows = np.random.default_rng(task.seed).choice(rows, _MAX_TRAINING_ROWS, replace=False)
        columns = strongest(signal, _TUNED_COLUMNS)
        correlations = np.sqrt(signal[columns])[:, None]
        train = batch.controls.take(rows, columns) * correlations
        queries = batch.controls.take(query_rows, columns) * correlations
        k = int(np.clip(isqrt(len(rows)), _MIN_NEIGHBOURS, _MAX_NEIGHBOURS))
        return _predict(task, rows, train, queries, k)

    inner = []
    if task.wants_inner:
        for (rows, validation), signal in zip(task.splits, signals[:-1], strict=True):
            inner.append(predict(rows, validation, signal))
    return Prediction(predict(task.train, task.test, signals[-1]), task.in_training_order(inner))


def _predict(
    task: Task, rows: np.ndarray, train: np.ndarray, queries: np.ndarray, k: int
) -> np.ndarray:
    """Predict at `queries` (columns, m) from `train` (columns, n), which is taken at `rows`."""
    target = task.target[rows]
    weights = task.effective_counts(rows)
    half_norms = 0.5 * np.einsum("ji,ji->i", train, train)
    means = []
    for part in blocks(queries.shape[1], _QUERIES_AT_ONCE):
        products = queries[:, part].T @ train
        means.append(_mean_of_closest(products, half_norms, target, weights, min(k, len(rows))))
    return np.concatenate(means)


# With `np.partition` in place of this kernel, a whole `dsl` fit on 20 controls took 7 to 9% longer
# at n = 1,000, and 26 to 29% longer at n = 5,000.
@kernel
def _mean_of_closest(
    products: np.ndarray, half_norms: np.ndarray, target: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Return each query's weighted mean of `target` over its k nearest training rows.

    `products` holds q·x and is (queries, n). `half_norms` holds ‖x‖² / 2 and is (n,), as are
    `target` and `weights`. A cheap bound first rules out nearly all rows, and the k nearest are
    then picked from the few candidates that remain.
    """
    n = len(target)
    means = np.empty(len(products))
    # Arrays of distances have room for one vector of padding.
    distances = np.empty(n + simd.WIDTH, np.float32)
    candidate_distances = np.empty(n + simd.WIDTH, np.float32)
    candidates = np.empty(n, np.uint64)
    scratch = np.empty(_GROUPS, np.float32)
    for query, query_products in enumerate(products):
        for row in range(n):
            distances[row] = half_norms[row] - query_products[row]
        bound = _bound_on_kth_smallest(distances, n, k, scratch)
        count = _rows_within(distances, n, bound, candidates, candidate_distances)
        if count <= _GROUPS:
            kth_distance = _bound_on_kth_smallest(candidate_distances, count, k, scratch)
        else:
            kth_distance = _kth_smallest(candidate_distances[:count], k, scratch)

        # The closer rows are all used, and rows at the k-th distance make up the number.
        ties_wanted = k
        for i in range(count):
            ties_wanted -= candidate_distances[i] < kth_distance
        total = 0.0
        total_weight = 0.0
        for i in range(count):
            is_closer = candidate_distances[i] < kth_distance
            is_tied = candidate_distances[i] == kth_distance
            # Multiplying by 0 or 1 avoids a branch that cannot be predicted.
            weight = weights[candidates[i]] * (is_closer | (is_tied & (ties_wanted > 0)))
            total += weight * target[candidates[i]]
            total_weight += weight
            ties_wanted -= is_tied
        means[query] = total / total_weight
    return means


@inner_kernel
def _bound_on_kth_smallest(
    distances: np.ndarray, count: int, k: int, scratch: np.ndarray
) -> np.float32:
    """Return an upper bound on the k-th smallest of the first `count` distances, and pad them.

    The distances are dealt into 64 groups. The bound is the k-th smallest of the groups' minima, as
    k different rows lie within that. It is exact if no group has more than one row.
    """
    infinity = simd.splat(_INFINITY)
    zero = simd.splat(np.float32(0))
    one = simd.splat(np.float32(1))
    simd.store(distances, count, infinity)
    for group in range(0, _GROUPS, simd.WIDTH):
        minima = infinity
        for first in range(group, count, _GROUPS):
            minima = simd.minimum(minima, simd.load(distances, first))
        simd.store(scratch, group, minima)

    # A minimum's rank is the number of minima at or below it. Those of rank k or more are bounds.
    groups = min(count, _GROUPS)
    min_rank = simd.splat(np.float32(k))
    bounds = infinity
    for group in range(0, groups, simd.WIDTH):
        minima = simd.load(scratch, group)
        # Two partial counts, so that no addition waits for the one before it.
        even = zero
        odd = zero
        for other in range(0, groups, 2):
            even = even + simd.if_at_most(simd.splat(scratch[other]), minima, one, zero)
            odd = odd + simd.if_at_most(simd.splat(scratch[other + 1]), minima, one, zero)
        bounds = simd.minimum(bounds, simd.if_at_most(min_rank, odd + even, minima, infinity))
    simd.store(scratch, 0, bounds)
    # The bound is finite, so that the padding never lies within it.
    bound = _LARGEST_FINITE
    for lane in range(simd.WIDTH):
        bound = min(bound, scratch[lane])
    return bound


@inner_kernel
def _rows_within(
    distances: np.ndarray, n: int, bound: np.float32, rows: np.ndarray, row_distances: np.ndarray
) -> int:
    """Write the rows within `bound`, in order, and their distances. Return their number."""
    bounds = simd.splat(bound)
    count = 0
    for first in range(0, n, 64):
        # One bit for each of 64 rows, which is set if the row is within the bound.
        bits = np.uint64(0)
        for part in range(first, min(first + 64, n), simd.WIDTH):
            within = simd.bits_at_most(simd.load(distances, part), bounds)
            bits |= within << np.uint64(part - first)
        while bits:
            row = np.uint64(first) + trailing_zeros(bits)  # type: ignore[call-arg]
            rows[count] = row
            row_distances[count] = distances[row]
            count += 1
            # This clears the lowest bit that is set.
            bits &= bits - np.uint64(1)
    return count


@inner_kernel
def _kth_smallest(distances: np.ndarray, k: int, smallest: np.ndarray) -> np.float32:
    """Keep the k smallest distances sorted by insertion, which is cheap when many of them tie."""
    for i in range(k):
        smallest[i] = _INFINITY
    for distance in distances:
        if distance < smallest[k - 1]:
            i = k - 1
            while i > 0 and distance < smallest[i - 1]:
                smallest[i] = smallest[i - 1]
                i -= 1
            smallest[i] = distance
    return smallest[k - 1]
