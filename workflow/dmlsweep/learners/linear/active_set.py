"""An active-set method for the lasso (Osborne, Presnell and Turlach, 2000).

For k terms with a Gram matrix G and penalties λⱼ, the objective is

    ½β'Gβ − c'β + Σⱼ λⱼ|βⱼ|.

Call s = c − Gβ the score: it is minus the gradient of the smooth part. Then β is optimal if
sⱼ = λⱼ·sign(βⱼ) wherever βⱼ ≠ 0, and |sⱼ| ≤ λⱼ elsewhere (the KKT conditions).

The active set A holds the terms that may be nonzero. With their signs fixed the objective is
quadratic, and the step δ to its minimum solves

    G_AA δ = s_A − λ_A·sign_A.

A term that would change sign on the way leaves A. At the minimum, terms with |sⱼ| > λⱼ enter A,
and so on until there are none. The Cholesky factor of G_AA is updated as terms come and go, and is
kept from one penalty to the next. Unlike coordinate descent, this is not slowed by collinear terms.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_part

# A term enters once its score exceeds its penalty by this factor, which rounding cannot do.
ENTRY_FACTOR = 1.0001
# Callers add this share to the diagonal of G, which keeps it positive definite: it is more than
# the error of single-precision products.
RIDGE = 1e-5
# A guard against cycling. From a warm start, a few rounds are enough.
_MOST_ROUNDS = 100


class QuadraticModel(NamedTuple):
    """½β'Gβ − c'β at the point `beta`, with the solver's state. Kernels change it in place."""

    # (k, k): G.
    gram: np.ndarray
    # (k,): c − Gβ, which stands in for c.
    score: np.ndarray
    beta: np.ndarray
    # (k, k): its top left corner is the lower triangular L, with LL' = G_AA.
    cholesky: np.ndarray
    # (k,): it starts with the terms of A, in the order of L.
    active: np.ndarray
    # (1,): the size of A. Whoever changes G must set it to zero, so that L is computed again.
    active_count: np.ndarray


def new_model(gram: np.ndarray, beta: np.ndarray) -> QuadraticModel:
    """A model with an empty active set, whose score is yet to be filled in."""
    k = len(beta)
    return QuadraticModel(
        gram,
        score=np.empty(k),
        beta=beta.copy(),
        cholesky=np.empty((k, k)),
        active=np.empty(k, np.int64),
        active_count=np.zeros(1, np.int64),
    )


@summing_part
def minimise(model: QuadraticModel, penalties: np.ndarray) -> None:
    """Move to the minimum under `penalties` (k,). An infinite penalty holds a term at zero."""
    beta = model.beta
    k = len(beta)
    is_active = np.zeros(k, np.bool_)
    _match_active_set_to_support(model, penalties, is_active)
    signs = np.empty(k)
    # sⱼ − λⱼ·signⱼ for each active term j: the right-hand side of the step's equations.
    violations = np.empty(k)
    for a in range(model.active_count[0]):
        j = model.active[a]
        signs[j] = np.sign(beta[j])
        violations[j] = model.score[j] - signs[j] * penalties[j]

    scratch = np.empty(k)
    last_beta = beta.copy()
    for _ in range(_MOST_ROUNDS):
        _minimise_with_signs_fixed(model, penalties, is_active, signs, violations, scratch)
        for j in range(k):
            if beta[j] != last_beta[j]:
                _update_score(model.gram, model.score, j, beta[j] - last_beta[j])
                last_beta[j] = beta[j]
        if _admit_violators(model, penalties, is_active, signs, violations, scratch) == 0:
            return


@summing_part
def _match_active_set_to_support(
    model: QuadraticModel, penalties: np.ndarray, is_active: np.ndarray
) -> None:
    """Make A the nonzero and the unpenalised terms, and keep as much of L as still applies."""
    gram, score, beta, cholesky, active, active_count = model
    size = active_count[0]
    for a in range(size - 1, -1, -1):
        j = active[a]
        is_active[j] = penalties[j] == 0 or (beta[j] != 0 and penalties[j] < np.inf)
        if not is_active[j]:
            _cholesky_delete(cholesky, active, size, a)
            size -= 1
    for j in range(len(beta)):
        if penalties[j] == np.inf and beta[j] != 0:
            _update_score(gram, score, j, -beta[j])
            beta[j] = 0
        if (beta[j] != 0 or penalties[j] == 0) and not is_active[j]:
            _cholesky_append(gram, cholesky, active, size, j)
            is_active[j] = True
            size += 1
    active_count[0] = size


@summing_part
def _minimise_with_signs_fixed(
    model: QuadraticModel,
    penalties: np.ndarray,
    is_active: np.ndarray,
    signs: np.ndarray,
    violations: np.ndarray,
    step: np.ndarray,
) -> None:
    """Head for the minimum on A. If a term reaches zero first, drop it and set out again."""
    _, _, beta, cholesky, active, active_count = model
    while True:
        size = active_count[0]
        for a in range(size):
            step[a] = violations[active[a]]
        _forward_substitute(cholesky, step, size)
        _back_substitute(cholesky, step, size)
        length = 1.0
        leaving = -1
        for a in range(size):
            j = active[a]
            if penalties[j] > 0 and signs[j] * (beta[j] + length * step[a]) < 0:
                length = -beta[j] / step[a]
                leaving = a
        for a in range(size):
            beta[active[a]] += length * step[a]
            violations[active[a]] *= 1 - length
        if leaving < 0:
            return
        beta[active[leaving]] = 0
        is_active[active[leaving]] = False
        _cholesky_delete(cholesky, active, size, leaving)
        active_count[0] = size - 1


@summing_part
def _admit_violators(
    model: QuadraticModel,
    penalties: np.ndarray,
    is_active: np.ndarray,
    signs: np.ndarray,
    violations: np.ndarray,
    substituted: np.ndarray,
) -> int:
    """At the minimum on A, add the terms that violate the KKT conditions. Return how many.

    Each must still violate them once those before it have entered, which a copy of one of them
    does not. Forward substitution gives that remaining violation, one term at a time:
    `substituted` is L⁻¹ times the violations, and is zero for the terms that were already active.
    """
    gram, score, beta, cholesky, active, active_count = model
    old_size = active_count[0]
    for a in range(old_size):
        violations[active[a]] = 0.0
    size = old_size
    for j in range(len(beta)):
        if not is_active[j] and abs(score[j]) > ENTRY_FACTOR * penalties[j]:
            _cholesky_append(gram, cholesky, active, size, j)
            signs[j] = np.sign(score[j])
            violations[j] = score[j] - signs[j] * penalties[j]
            remaining = violations[j]
            for a in range(old_size, size):
                remaining -= cholesky[size, a] * substituted[a]
            if signs[j] * remaining > (ENTRY_FACTOR - 1) * penalties[j]:
                substituted[size] = remaining / cholesky[size, size]
                is_active[j] = True
                size += 1
    active_count[0] = size
    return size - old_size


@summing_part
def _update_score(gram: np.ndarray, score: np.ndarray, term: int, change: float) -> None:
    """Keep s = c − Gβ true after one term's coefficient has moved by `change`."""
    for j in range(len(score)):
        score[j] -= change * gram[term, j]


@summing_part
def _forward_substitute(cholesky: np.ndarray, values: np.ndarray, size: int) -> None:
    """Replace the first `size` values v by L⁻¹v."""
    for a in range(size):
        total = values[a]
        for b in range(a):
            total -= cholesky[a, b] * values[b]
        values[a] = total / cholesky[a, a]


@summing_part
def _back_substitute(cholesky: np.ndarray, values: np.ndarray, size: int) -> None:
    """Replace the first `size` values v by (L')⁻¹v."""
    for a in range(size - 1, -1, -1):
        solved = values[a] / cholesky[a, a]
        values[a] = solved
        for b in range(a):
            values[b] -= solved * cholesky[a, b]


@summing_part
def _cholesky_append(
    gram: np.ndarray, cholesky: np.ndarray, active: np.ndarray, size: int, term: int
) -> None:
    """Write the next row of L, for `term`. It takes effect only if the caller raises the size."""
    row = cholesky[size]
    for a in range(size):
        row[a] = gram[term, active[a]]
    _forward_substitute(cholesky, row, size)
    # The term's residual sum of squares on the active terms.
    pivot = gram[term, term]
    for a in range(size):
        pivot -= row[a] * row[a]
    row[size] = np.sqrt(max(pivot, RIDGE * gram[term, term]))
    active[size] = term


@summing_part
def _cholesky_delete(cholesky: np.ndarray, active: np.ndarray, size: int, position: int) -> None:
    """Delete a row of L: move the later rows up, and make them triangular by Givens rotations."""
    cosines = np.empty(size)
    sines = np.empty(size)
    for a in range(position, size - 1):
        active[a] = active[a + 1]
        for b in range(position):
            cholesky[a, b] = cholesky[a + 1, b]
        # Apply the earlier rows' rotations, each of which mixes columns b and b + 1.
        left = cholesky[a + 1, position]
        for b in range(position, a):
            right = cholesky[a + 1, b + 1]
            cholesky[a, b] = cosines[b] * left + sines[b] * right
            left = cosines[b] * right - sines[b] * left
        # This row's rotation removes its entry above the diagonal.
        right = cholesky[a + 1, a + 1]
        length = np.sqrt(left * left + right * right)
        cholesky[a, a] = length
        cosines[a] = left / length
        sines[a] = right / length
