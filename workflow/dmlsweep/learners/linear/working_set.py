"""The columns that a lasso path is solved on, and the three products that its solver needs.

The working set Z has k terms on n rows. Term 0 is the constant, and term 1 + a is the a-th of the
controls that the path has admitted. The products are Zβ, Z'v and Z'WZ, for a diagonal W.

Most terms are stored dense. Those that `sparse_columns.py` found, such as rare dummies, are stored
as their few nonzero entries, so that hundreds of them cost little more than a few dense terms.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel, summing_part
from dmlsweep.learners.controls import Controls, Scaling

# Z'WZ is added up over blocks of this many rows, which stay in the cache.
_BLOCK_ROWS = 1024
# A block's product is formed for this many terms at a time, to skip most of the upper triangle.
_PANEL_TERMS = 64


class WorkingSet(NamedTuple):
    # (dense terms, n), in float32: `dense[a]` holds the values of term `dense_terms[a]`.
    dense: np.ndarray
    dense_terms: np.ndarray
    # The sparse terms, in compressed sparse row (CSR) format: row i has the entries from starts[i]
    # up to starts[i + 1], in rising order of term. If no term is sparse, `starts` is just [0].
    starts: np.ndarray
    entry_terms: np.ndarray
    entry_values: np.ndarray


def gather_working_set(
    controls: Controls, rows: np.ndarray, indices: np.ndarray, scaling: Scaling
) -> WorkingSet:
    """Copy the controls `indices` at `rows`. `scaling` is from `Controls.centred_at_modes`."""
    sparse = controls.sparse
    is_sparse = sparse.is_sparse[indices]
    (dense_positions,) = (~is_sparse).nonzero()
    (sparse_positions,) = is_sparse.nonzero()
    dense = np.empty((1 + len(dense_positions), len(rows)), np.float32)
    dense[0] = 1
    controls.take(rows, indices[dense_positions], scaling, out=dense[1:])
    entries = _compress_by_row(
        sparse.starts,
        sparse.rows,
        sparse.values,
        controls.n,
        rows,
        indices,
        sparse_positions,
        scaling.inverse_sd,
    )
    return WorkingSet(dense, np.concatenate([[0], 1 + dense_positions]), *entries)


@summing_kernel
def _compress_by_row(
    column_starts: np.ndarray,
    column_rows: np.ndarray,
    column_values: np.ndarray,
    all_rows: int,
    rows: np.ndarray,
    indices: np.ndarray,
    positions: np.ndarray,
    inverse_sd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert the columns `indices[positions]` at `rows` from CSC to CSR, by a counting sort."""
    if len(positions) == 0:
        return np.zeros(1, np.uint64), np.empty(0, np.uint32), np.empty(0, np.float32)
    counts = np.zeros(all_rows, np.int64)
    for position in positions:
        column = indices[position]
        for entry in range(column_starts[column], column_starts[column + 1]):
            counts[column_rows[entry]] += 1

    starts = np.zeros(len(rows) + 1, np.uint64)
    # Where each row's next entry goes, or −1 for a row that is not among `rows`.
    next_slot = np.full(all_rows, -1)
    total = 0
    for i, row in enumerate(rows):
        next_slot[row] = total
        total += counts[row]
        starts[i + 1] = total

    terms = np.empty(total, np.uint32)
    values = np.empty(total, np.float32)
    for position in positions:
        column = indices[position]
        for entry in range(column_starts[column], column_starts[column + 1]):
            slot = next_slot[column_rows[entry]]
            if slot >= 0:
                terms[slot] = 1 + position
                values[slot] = column_values[entry] * inverse_sd[column]
                next_slot[column_rows[entry]] = slot + 1
    return starts, terms, values


@summing_part
def fill_linear_predictor(terms: WorkingSet, beta: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (n,) with Zβ."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    out[:] = 0
    for i in range(len(starts) - 1):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += beta[entry_terms[entry]] * entry_values[entry]
        out[i] = total
    for a, term in enumerate(dense_terms):
        coefficient = np.float32(beta[term])
        if coefficient != 0:
            for i in range(len(out)):
                out[i] += coefficient * dense[a, i]


@summing_part
def fill_inner_products(
    terms: WorkingSet, values: np.ndarray, wanted: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (k,) with Z'v for `values` v (n,). A dense term that is not `wanted` gets 0."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    out[:] = 0
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):
            out[entry_terms[entry]] += values[i] * entry_values[entry]
    for a, term in enumerate(dense_terms):
        if wanted[term]:
            total = np.float32(0)
            for i in range(len(values)):
                total += dense[a, i] * values[i]
            out[term] = total


@summing_part
def fill_gram(terms: WorkingSet, weights: np.ndarray, wanted: np.ndarray, gram: np.ndarray) -> None:
    """Fill `gram` (k, k) with Z'WZ for `weights` (n,). A dense term that is not `wanted` gets 0."""
    # The positions in `terms.dense` of the wanted terms.
    positions = np.empty(len(terms.dense_terms), np.int64)
    count = 0
    for a, term in enumerate(terms.dense_terms):
        if wanted[term]:
            positions[count] = a
            count += 1
    root_weights = np.sqrt(weights)
    gram.ravel()[:] = 0
    _add_dense_products(terms, positions[:count], root_weights, gram)
    if len(terms.entry_terms) > 0:
        _add_sparse_products(terms, positions[:count], root_weights, gram)
    for j in range(len(gram)):
        for k in range(j):
            gram[k, j] = gram[j, k]


@summing_part
def _add_dense_products(
    terms: WorkingSet, positions: np.ndarray, root_weights: np.ndarray, gram: np.ndarray
) -> None:
    """Add to the lower triangle of `gram` the products among the dense terms at `positions`."""
    count = len(positions)
    # An unsigned index spares numba the test for a negative one.
    term_at = np.empty(count, np.uint64)
    for a in range(count):
        term_at[a] = terms.dense_terms[positions[a]]
    for first_row in range(0, len(root_weights), _BLOCK_ROWS):
        roots = root_weights[first_row : first_row + _BLOCK_ROWS]
        block = np.empty((count, len(roots)), np.float32)
        for a in range(count):
            column = terms.dense[positions[a], first_row:]
            for i in range(len(roots)):
                block[a, i] = roots[i] * column[i]
        for low in range(0, count, _PANEL_TERMS):
            high = low + _PANEL_TERMS
            products = block[low:high] @ block[:high].T
            for a in range(len(products)):
                gram_row = gram[term_at[low + a]]
                for b in range(low + a + 1):
                    gram_row[term_at[b]] += products[a, b]


@summing_part
def _add_sparse_products(
    terms: WorkingSet, positions: np.ndarray, root_weights: np.ndarray, gram: np.ndarray
) -> None:
    """Add to the lower triangle of `gram` the products that involve a sparse term."""
    dense, dense_terms, starts, entry_terms, entry_values = terms
    count = len(positions)
    sparse_by_dense = np.zeros((len(gram), count))
    dense_row = np.empty(count)
    for i, root in enumerate(root_weights):
        start = starts[i]
        end = starts[i + 1]
        if start == end:
            continue
        for a in range(count):
            dense_row[a] = root * dense[positions[a], i]
        for entry in range(start, end):
            term = entry_terms[entry]
            scaled = np.float64(root) * entry_values[entry]
            for a in range(count):
                sparse_by_dense[term, a] += scaled * dense_row[a]
            scaled *= root
            for other in range(start, entry + np.uint64(1)):
                gram[term, entry_terms[other]] += scaled * entry_values[other]
    for j in range(len(gram)):
        for a in range(count):
            dense_term = dense_terms[positions[a]]
            gram[max(j, dense_term), min(j, dense_term)] += sparse_by_dense[j, a]
