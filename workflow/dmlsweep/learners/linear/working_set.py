"""The terms of a regression on some rows, with dummies and their like held by their few entries."""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel, summing_part
from dmlsweep.learners.controls import Controls, Scaling

# Products are formed from this many rows and lines at a time, which stay in the cache. Only the
# panels on one side of the diagonal are needed.
_ROWS_AT_ONCE, _LINES_AT_ONCE = 1024, 64


class WorkingSet(NamedTuple):
    """Term 0 is the constant. Term `dense_terms[a]` has the values `dense[a]`."""

    dense: np.ndarray
    dense_terms: np.ndarray
    # The other terms' nonzero entries, by row: row i has those from `starts[i]` to `starts[i + 1]`.
    starts: np.ndarray
    entry_terms: np.ndarray
    entry_values: np.ndarray


def working_set(
    controls: Controls, rows: np.ndarray, chosen: np.ndarray, scaling: Scaling
) -> WorkingSet:
    """`scaling` must come from `Controls.keeping_sparse`."""
    sparse = controls.sparse
    is_sparse = sparse.is_sparse[chosen]
    (dense_places,), (sparse_places,) = (~is_sparse).nonzero(), is_sparse.nonzero()
    dense = np.empty((1 + len(dense_places), len(rows)), np.float32)
    dense[0] = 1
    controls.take(rows, chosen[dense_places], scaling, out=dense[1:])
    entries = _by_row(
        sparse.starts,
        sparse.rows,
        sparse.values,
        controls.n,
        rows,
        chosen,
        sparse_places,
        scaling.inverse_sd,
    )
    return WorkingSet(dense, np.concatenate([[0], 1 + dense_places]), *entries)


@summing_kernel
def _by_row(
    column_starts: np.ndarray,
    column_rows: np.ndarray,
    column_values: np.ndarray,
    n: int,
    rows: np.ndarray,
    chosen: np.ndarray,
    places: np.ndarray,
    factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort of the entries of the columns `chosen[places]` that lie in `rows`."""
    if not len(places):
        return np.zeros(1, np.uint64), np.empty(0, np.uint32), np.empty(0, np.float32)
    counts, starts = np.zeros(n, np.int64), np.zeros(len(rows) + 1, np.uint64)
    for place in places:
        for entry in range(column_starts[chosen[place]], column_starts[chosen[place] + 1]):
            counts[column_rows[entry]] += 1
    free, total = np.full(n, -1), 0
    for i, row in enumerate(rows):
        free[row] = total
        total += counts[row]
        starts[i + 1] = total
    terms, values = np.empty(total, np.uint32), np.empty(total, np.float32)
    for place in places:
        column = chosen[place]
        for entry in range(column_starts[column], column_starts[column + 1]):
            slot = free[column_rows[entry]]
            if slot >= 0:
                terms[slot], values[slot] = 1 + place, column_values[entry] * factors[column]
                free[column_rows[entry]] = slot + 1
    return starts, terms, values


@summing_part
def combine(terms: WorkingSet, beta: np.ndarray, margin: np.ndarray) -> None:
    """Fill `margin` with Σ β·term."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    margin[:] = 0
    for i in range(len(starts) - 1):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += beta[entry_terms[entry]] * entry_values[entry]
        margin[i] = total
    for a, term in enumerate(dense_terms):
        coefficient = np.float32(beta[term])
        if coefficient != 0:
            for i in range(len(margin)):
                margin[i] += coefficient * dense[a, i]


@summing_part
def sum_products(
    terms: WorkingSet, values: np.ndarray, wanted: np.ndarray, sums: np.ndarray
) -> None:
    """Fill `sums` with Σ values·term, at least for the `wanted` terms."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    sums[:] = 0
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):
            sums[entry_terms[entry]] += values[i] * entry_values[entry]
    for a, term in enumerate(dense_terms):
        if wanted[term]:
            total = np.float32(0)
            for i in range(len(values)):
                total += dense[a, i] * values[i]
            sums[term] = total


@summing_part
def fill_gram(terms: WorkingSet, weights: np.ndarray, wanted: np.ndarray, gram: np.ndarray) -> None:
    """Σ weights·term·term among the sparse and the `wanted` dense terms; zero for other pairs."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    lines, places, size = np.empty(len(dense), np.int64), np.empty(len(dense), np.uint64), 0
    for a, term in enumerate(dense_terms):
        lines[size], places[size] = a, term
        size += wanted[term]
    sparse_by_dense = np.zeros((len(gram) if len(entry_terms) else 0, size))
    row = np.empty(size)
    # Only the lower triangle is added up, as the terms of either kind come in rising order.
    gram.ravel()[:] = 0
    for first in range(0, len(weights), _ROWS_AT_ONCE):
        roots = np.sqrt(weights[first : first + _ROWS_AT_ONCE])
        block = np.empty((size, len(roots)), np.float32)
        for a in range(size):
            source = dense[lines[a], first:]
            for i in range(len(roots)):
                block[a, i] = roots[i] * source[i]
        for low in range(0, size, _LINES_AT_ONCE):
            high = low + _LINES_AT_ONCE
            products = block[low:high] @ block[:high].T
            for a in range(len(products)):
                sums = gram[places[low + a]]
                for b in range(low + a + 1):
                    sums[places[b]] += products[a, b]
        for i in range(len(roots) if len(entry_terms) else 0):
            start, end = starts[first + i], starts[first + i + 1]
            # Not from `block`, whose lines all compete for the same few places in the cache.
            for a in range(size if start < end else 0):
                row[a] = roots[i] * dense[lines[a], first + i]
            for entry in range(start, end):
                term, scaled = entry_terms[entry], np.float64(roots[i]) * entry_values[entry]
                for a in range(size):
                    sparse_by_dense[term, a] += scaled * row[a]
                scaled *= roots[i]
                for other in range(start, entry + np.uint64(1)):
                    gram[term, entry_terms[other]] += scaled * entry_values[other]
    for j in range(len(sparse_by_dense)):
        for a in range(size):
            place = int(dense_terms[lines[a]])
            gram[max(j, place), min(j, place)] += sparse_by_dense[j, a]
    for j in range(len(gram)):
        for k in range(j):
            gram[k, j] = gram[j, k]
