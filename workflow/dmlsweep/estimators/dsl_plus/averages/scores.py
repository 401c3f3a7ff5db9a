"""How much a term would gain from one more factor: roughly on all columns, exactly on one."""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel
from dmlsweep.estimators.dsl_plus.averages.grid import HINGE_DOWN, HINGE_UP, LINE, STEP_DOWN, Grid

# Keeps a candidate that is all but constant from being scored on its rounding errors.
_TINY = 1e-8
# As a share of a term's squared length. It keeps the inverse's updates stable.
LEAST_PENALTY = 1e-6
# A term that the others already span would cost no evidence, and copies would fill the model. So
# its odds are multiplied by this power of the share of its slope that the data decide.
_AGAINST_COPIES = 6


class LevelLayout(NamedTuple):
    """All columns' `levels` end to end, from `starts`, and each row's places among them.

    A column's `commonest` level has no `entries`, as its sums are found by subtraction.
    """

    levels: np.ndarray
    starts: np.ndarray
    commonest: np.ndarray
    entries: np.ndarray
    row_starts: np.ndarray

    @classmethod
    def of(cls, grid: Grid) -> "LevelLayout":
        starts = np.cumsum([0, *map(len, grid.levels)])
        commonest = np.array([np.bincount(codes).argmax() for codes in grid.codes])
        listed = commonest != grid.codes.T
        entries = (grid.codes.T + starts[:-1].astype(np.uint32))[listed]
        row_starts = np.r_[0, np.cumsum(listed.sum(axis=1))]
        levels = np.concatenate(grid.levels)
        return cls(levels, starts, starts[:-1] + commonest, entries, row_starts)


@summing_kernel
def rough_gains(
    parent: np.ndarray,
    residual: np.ndarray,
    levels: np.ndarray,
    starts: np.ndarray,
    commonest: np.ndarray,
    entries: np.ndarray,
    row_starts: np.ndarray,
) -> np.ndarray:
    """Each column's largest fall in the sum of squares, were the parent the only other term."""
    # The real part sums parent · residual, and the imaginary part parent².
    sums, total = np.zeros(len(levels), np.complex128), 0j
    for i in range(len(parent)):
        if parent[i] != 0:
            both = complex(parent[i] * residual[i], parent[i] ** 2)
            total += both
            for entry in entries[row_starts[i] : row_starts[i + 1]]:
                sums[entry] += both
    gains, size = np.zeros(len(commonest)), total.imag
    for j in range(len(gains) if size > 0 else 0):
        sums[commonest[j]] = total - sums[starts[j] : starts[j + 1]].sum()
        for upwards in (False, True):
            # Of the levels so far: residuals and weights, times powers of the level.
            r0 = r1 = w0 = w1 = w2 = 0.0
            for step in range(starts[j + 1] - starts[j]):
                at = starts[j] + step if upwards else starts[j + 1] - 1 - step
                x, w = levels[at], sums[at].imag
                r = sums[at].real - w * (total.real / size)
                r0, r1, w0, w1, w2 = r0 + r, r1 + r * x, w0 + w, w1 + w * x, w2 + w * x * x
                hinge = w2 - 2 * x * w1 + x * x * w0 - (w1 - x * w0) ** 2 / size
                of_step = r0**2 / (w0 - w0**2 / size + _TINY * size)
                gains[j] = max(gains[j], of_step, (r1 - x * r0) ** 2 / (hinge + _TINY * size))
    return gains


@summing_kernel
def sums_by_level(
    basis: np.ndarray,
    width: int,
    parent: np.ndarray,
    response: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """At each level of a column, the parent's products with the basis, and three sums of its own.

    Those are its products with the response and with itself, and the weight of its rows.
    """
    crossed, own = np.zeros((count, width)), np.zeros((count, 3))
    for i in range(len(parent)):
        value, level = parent[i], codes[i]
        if value != 0:
            own[level, 0] += value * response[i]
            own[level, 1] += value * value
            own[level, 2] += weights[i]
            for m in range(width):
                crossed[level, m] += value * basis[i, m]
    return crossed, own


@summing_kernel
def _from_each_level_up(sums: np.ndarray, levels: np.ndarray, powers: int) -> np.ndarray:
    """Running totals of `sums` times the first powers of the levels."""
    totals = np.zeros((powers, len(levels) + 1, sums.shape[1]))
    for power in range(powers):
        for k in range(len(levels) - 1, -1, -1):
            multiple = levels[k] ** power
            for m in range(sums.shape[1]):
                totals[power, k, m] = totals[power, k + 1, m] + multiple * sums[k, m]
    return totals


@summing_kernel
def exact_scores(
    crossed: np.ndarray,
    solved: np.ndarray,
    own: np.ndarray,
    levels: np.ndarray,
    noise: float,
    slope_variance: float,
) -> np.ndarray:
    """The log Bayes factors and the penalties, by shape and knot.

    The step up at the lowest level is the parent itself. `solved` is `crossed` times the inverse
    Gram matrix, and `own` starts with the products with the residual.
    """
    left, right = _from_each_level_up(crossed, levels, 2), _from_each_level_up(solved, levels, 2)
    moments, found = _from_each_level_up(own, levels, 3), np.zeros((2, LINE + 1, len(levels)))
    for shape in range(LINE + 1):
        # A factor is a + b·x, times `up` on the levels from the knot up plus `whole` on all.
        up, whole = (-1.0, 1.0) if shape in (STEP_DOWN, HINGE_DOWN) else (1.0, 0.0)
        if shape == LINE:
            up, whole = 0.0, 1.0
        for k in range(len(levels)):
            a, b = (1.0, 0.0) if shape < HINGE_UP else (-levels[k], 1.0)
            within = product = length = support = 0.0
            for m in range(crossed.shape[1]):
                within += (
                    up * (a * left[0, k, m] + b * left[1, k, m])
                    + whole * (a * left[0, 0, m] + b * left[1, 0, m])
                ) * (
                    up * (a * right[0, k, m] + b * right[1, k, m])
                    + whole * (a * right[0, 0, m] + b * right[1, 0, m])
                )
            for share, at in ((up, k), (whole, 0)):
                product += share * (a * moments[0, at, 0] + b * moments[1, at, 0])
                length += share * (a * a * moments[0, at, 1] + 2 * a * b * moments[1, at, 1])
                length += share * b * b * moments[2, at, 1]
                support += share * moments[0, at, 2]
            if length <= _TINY * moments[0, 0, 1] or support <= 0:
                found[0, shape, k] = -np.inf
                continue
            # The prior is for the term's size on the rows where it is not zero.
            penalty = (noise / slope_variance / support + LEAST_PENALTY) * length
            beyond = max(length - within, _TINY * length) + penalty
            undecided = penalty / beyond
            occam = np.log(undecided * (1 - undecided) ** (2 * _AGAINST_COPIES))
            found[0, shape, k] = (product**2 / (noise * beyond) + occam) / 2
            found[1, shape, k] = penalty
    return found
