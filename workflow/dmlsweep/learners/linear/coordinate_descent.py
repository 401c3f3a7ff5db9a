"""One lasso fit to full precision, by coordinate descent on a working set of columns.

For a target y and p columns xⱼ, each with a penalty λⱼ ≥ 0 of its own, the objective is

    ½‖y − Xβ‖² + Σⱼ λⱼ|βⱼ|.

Call sⱼ = xⱼ'(y − Xβ) the score of column j. Then β is optimal if sⱼ = λⱼ·sign(βⱼ) wherever βⱼ ≠ 0,
and |sⱼ| ≤ λⱼ elsewhere: these are the Karush-Kuhn-Tucker (KKT) conditions.

The problem is solved on a working set of a few columns, by the covariance updates of Friedman,
Hastie and Tibshirani (2010). Columns outside it that violate the KKT conditions then join it, and
so on until none does.
"""

import numpy as np

from dmlsweep.core.kernels import summing_kernel, summing_part

# Descent ends once no update moves the fitted values by more than this share of ‖y‖², in squared
# length: by about 3e-10 of ‖y‖.
_TOLERANCE = 1e-19
# Nearly collinear columns might never reach that tolerance.
_MOST_SWEEPS = 10_000
# The working set at most doubles in a round, but may always grow by this many columns.
_LEAST_GROWTH = 10


def solve_lasso(
    columns: np.ndarray, target: np.ndarray, penalties: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """(p,): the β that minimises the objective, for `columns` (p, n), from an optional `start`."""
    beta = np.zeros(len(columns)) if start is None else np.array(start, dtype=float)
    if len(columns):
        target = np.array(target, dtype=float)
        _solve_on_working_sets(columns, target, np.array(penalties, dtype=float), beta)
    return beta


@summing_kernel
def _solve_on_working_sets(
    columns: np.ndarray, target: np.ndarray, penalties: np.ndarray, beta: np.ndarray
) -> None:
    p, n = columns.shape
    tolerance = _TOLERANCE * _dot(target, target)
    is_working = (beta != 0) | (penalties == 0)
    score = np.empty(p)
    # |sⱼ| / λⱼ outside the working set. A ratio above 1 violates the KKT conditions.
    kkt_ratio = np.empty(p)
    has_descended = False
    while True:
        residual = target.copy()
        for k in np.flatnonzero(beta):
            for i in range(n):
                residual[i] -= beta[k] * columns[k, i]
        for j in range(p):
            score[j] = _dot(columns[j], residual)
            kkt_ratio[j] = 0.0 if is_working[j] else abs(score[j]) / penalties[j]
        if has_descended and kkt_ratio.max() <= 1:
            return

        for _ in range(max(_LEAST_GROWTH, is_working.sum())):
            worst = kkt_ratio.argmax()
            if kkt_ratio[worst] <= 1:
                break
            is_working[worst] = True
            kkt_ratio[worst] = 0.0

        working = np.flatnonzero(is_working)
        working_beta = beta[working]
        gram = _gram_matrix(columns, working)
        _coordinate_descent(gram, score[working], working_beta, penalties[working], tolerance)
        for a in range(len(working)):
            beta[working[a]] = working_beta[a]
        has_descended = True


@summing_part
def _coordinate_descent(
    gram: np.ndarray, score: np.ndarray, beta: np.ndarray, penalties: np.ndarray, tolerance: float
) -> None:
    """Cycle through βⱼ ← S(sⱼ + Gⱼⱼβⱼ, λⱼ) / Gⱼⱼ in place, where G = X'X, and update the scores."""
    size = len(beta)
    for _ in range(_MOST_SWEEPS):
        largest_change = 0.0
        for j in range(size):
            curvature = gram[j, j]
            updated = 0.0
            if curvature > 0:
                updated = _soft_threshold(score[j] + curvature * beta[j], penalties[j]) / curvature
            step = updated - beta[j]
            if step != 0:
                beta[j] = updated
                for k in range(size):
                    score[k] -= step * gram[j, k]
                largest_change = max(largest_change, curvature * step * step)
        if largest_change <= tolerance:
            return


@summing_part
def _soft_threshold(value: float, penalty: float) -> float:
    """S(z, λ) = sign(z) · max(|z| − λ, 0)."""
    excess = abs(value) - penalty
    return np.sign(value) * excess if excess > 0 else 0.0


@summing_part
def _gram_matrix(columns: np.ndarray, indices: np.ndarray) -> np.ndarray:
    gram = np.empty((len(indices), len(indices)))
    for a in range(len(indices)):
        for b in range(a + 1):
            gram[a, b] = _dot(columns[indices[a]], columns[indices[b]])
            gram[b, a] = gram[a, b]
    return gram


@summing_part
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    """The inner product in double precision, even of single-precision columns."""
    total = 0.0
    for i in range(len(first)):
        total += np.float64(first[i]) * second[i]
    return total
