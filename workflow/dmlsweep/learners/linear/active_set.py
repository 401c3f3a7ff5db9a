"""An active-set method for the lasso (Osborne, Presnell and Turlach, 2000).

It keeps a Cholesky factor of the nonzero terms' Gram matrix from one penalty to the next. Unlike
coordinate descent, it is not slowed by collinear terms.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_part

# A term enters once its gradient exceeds its penalty by this factor, which rounding cannot do.
ENTRY = 1.0001
# Added to a Gram matrix's diagonal, as a share of it: more than the error of float32 products.
RIDGE = 1e-5
_MOST_ROUNDS = 100


class Quadratic(NamedTuple):
    """½βᵀGβ − cᵀβ about the point `beta`, where `gradient` is c − Gβ."""

    gram: np.ndarray
    gradient: np.ndarray
    beta: np.ndarray
    # The factor of the first `size[0]` terms in `order`. A new `gram` needs a size of zero.
    lower: np.ndarray
    order: np.ndarray
    size: np.ndarray


@summing_part
def _forward(lower: np.ndarray, values: np.ndarray, size: int) -> None:
    for a in range(size):
        total = values[a]
        for b in range(a):
            total -= lower[a, b] * values[b]
        values[a] = total / lower[a, a]


@summing_part
def _backward(lower: np.ndarray, values: np.ndarray, size: int) -> None:
    for a in range(size - 1, -1, -1):
        values[a] = solved = values[a] / lower[a, a]
        for b in range(a):
            values[b] -= solved * lower[a, b]


@summing_part
def _prepare(gram: np.ndarray, lower: np.ndarray, order: np.ndarray, size: int, term: int) -> None:
    """Write the factor's next line, which counts once the size is raised."""
    line, rest = lower[size], gram[term, term]
    for a in range(size):
        line[a] = gram[term, order[a]]
    _forward(lower, line, size)
    for a in range(size):
        rest -= line[a] * line[a]
    line[size], order[size] = np.sqrt(max(rest, RIDGE * gram[term, term])), term


@summing_part
def _remove(lower: np.ndarray, order: np.ndarray, size: int, place: int) -> None:
    """Move the later lines up, and make them triangular again by Givens rotations."""
    cosines, sines = np.empty(size), np.empty(size)
    for a in range(place, size - 1):
        order[a] = order[a + 1]
        for b in range(place):
            lower[a, b] = lower[a + 1, b]
        carried = lower[a + 1, place]
        for b in range(place, a):
            following = lower[a + 1, b + 1]
            lower[a, b] = cosines[b] * carried + sines[b] * following
            carried = cosines[b] * following - sines[b] * carried
        last = lower[a + 1, a + 1]
        lower[a, a] = length = np.sqrt(carried * carried + last * last)
        cosines[a], sines[a] = carried / length, last / length


@summing_part
def _move(gram: np.ndarray, gradient: np.ndarray, term: int, step: float) -> None:
    for k in range(len(gradient)):
        gradient[k] -= step * gram[term, k]


@summing_part
def minimise(problem: Quadratic, penalties: np.ndarray) -> None:
    """Add Σ penalties·|β| and move to the minimum. An infinite penalty keeps a term out."""
    gram, gradient, beta, lower, order, _ = problem
    size, terms = problem.size[0], len(beta)
    active, signs = np.zeros(terms, np.bool_), np.empty(terms)
    for a in range(size - 1, -1, -1):
        j = order[a]
        active[j] = penalties[j] == 0 or (beta[j] != 0 and penalties[j] < np.inf)
        if not active[j]:
            _remove(lower, order, size, a)
            size -= 1
    for j in range(terms):
        if penalties[j] == np.inf and beta[j] != 0:
            _move(gram, gradient, j, -beta[j])
            beta[j] = 0
        if (beta[j] != 0 or penalties[j] == 0) and not active[j]:
            _prepare(gram, lower, order, size, j)
            size, active[j] = size + 1, True
        signs[j] = np.sign(beta[j])

    # `slack` is how far each active term's gradient is from its penalty.
    slack, step, before = np.empty(terms), np.zeros(terms), beta.copy()
    for round_ in range(_MOST_ROUNDS):
        settled = size
        for a in range(size):
            j = order[a]
            slack[j], step[a] = (0.0 if round_ else gradient[j] - signs[j] * penalties[j]), 0.0
        for j in range(terms if round_ else 0):
            if not active[j] and abs(gradient[j]) > ENTRY * penalties[j]:
                # It must still want to enter once those before it have, which a copy does not.
                _prepare(gram, lower, order, size, j)
                signs[j] = np.sign(gradient[j])
                slack[j] = left = gradient[j] - signs[j] * penalties[j]
                for a in range(settled, size):
                    left -= lower[size, a] * step[a]
                if signs[j] * left > (ENTRY - 1) * penalties[j]:
                    step[size] = left / lower[size, size]
                    size, active[j] = size + 1, True
        if round_ and size == settled:
            break
        # Head for the minimum under these signs. A term that reaches zero on the way leaves.
        while True:
            for a in range(size):
                step[a] = slack[order[a]]
            _forward(lower, step, size)
            _backward(lower, step, size)
            length, leaving = 1.0, -1
            for a in range(size):
                j = order[a]
                if penalties[j] > 0 and signs[j] * (beta[j] + length * step[a]) < 0:
                    length, leaving = -beta[j] / step[a], a
            for a in range(size):
                beta[order[a]] += length * step[a]
                slack[order[a]] *= 1 - length
            if leaving < 0:
                break
            beta[order[leaving]], active[order[leaving]] = 0, False
            _remove(lower, order, size, leaving)
            size -= 1
        for j in range(terms):
            if beta[j] != before[j]:
                _move(gram, gradient, j, beta[j] - before[j])
                before[j] = beta[j]
    problem.size[0] = size
