"""One lasso fit to full precision, by coordinate descent on a working set of columns."""

import numpy as np

from dmlsweep.core.kernels import summing_kernel

_MOST_SWEEPS = 10_000


@summing_kernel
def _descend(
    gram: np.ndarray,
    gradient: np.ndarray,
    beta: np.ndarray,
    penalties: np.ndarray,
    tolerance: float,
) -> None:
    """Minimise ½βᵀGβ − cᵀβ + Σ penalties·|β| in place, keeping `gradient` equal to c − Gβ."""
    size = len(beta)
    for _ in range(_MOST_SWEEPS):
        largest_move = 0.0
        for j in range(size):
            curvature = gram[j, j]
            pull = gradient[j] + curvature * beta[j]
            excess = abs(pull) - penalties[j]
            updated = np.sign(pull) * excess / curvature if excess > 0 and curvature > 0 else 0.0
            step = updated - beta[j]
            if step != 0:
                beta[j] = updated
                for k in range(size):
                    gradient[k] -= step * gram[j, k]
                largest_move = max(largest_move, curvature * step * step)
        if largest_move <= tolerance:
            return


@summing_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += np.float64(first[i]) * second[i]
    return total


@summing_kernel
def _solve(
    columns: np.ndarray, target: np.ndarray, penalties: np.ndarray, beta: np.ndarray
) -> None:
    p, n = columns.shape
    tolerance = 1e-19 * _dot(target, target)
    working = (beta != 0) | (penalties == 0)
    gradient, excess = np.empty(p), np.empty(p)
    solved = False
    while True:
        residual = target.copy()
        for k in np.flatnonzero(beta):
            for i in range(n):
                residual[i] -= beta[k] * columns[k, i]
        for j in range(p):
            gradient[j] = _dot(columns[j], residual)
            excess[j] = 0.0 if working[j] else abs(gradient[j]) / penalties[j]
        if solved and excess.max() <= 1:
            return
        # The worst violators of the optimality conditions join, so that the set at most doubles.
        for _ in range(max(10, working.sum())):
            worst = excess.argmax()
            if excess[worst] <= 1:
                break
            working[worst], excess[worst] = True, 0.0
        chosen = np.flatnonzero(working)
        gram = np.empty((len(chosen), len(chosen)))
        for a in range(len(chosen)):
            for b in range(a + 1):
                gram[a, b] = gram[b, a] = _dot(columns[chosen[a]], columns[chosen[b]])
        part = beta[chosen]
        _descend(gram, gradient[chosen], part, penalties[chosen], tolerance)
        for a in range(len(chosen)):
            beta[chosen[a]] = part[a]
        solved = True


def solve_lasso(
    columns: np.ndarray, target: np.ndarray, penalties: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Minimise ½‖target − columnsᵀβ‖² + Σ penalties·|β| over all p rows of `columns` (p × n)."""
    beta = np.zeros(len(columns)) if start is None else np.array(start, dtype=float)
    if len(columns):
        _solve(columns, np.array(target, dtype=float), np.array(penalties, dtype=float), beta)
    return beta
