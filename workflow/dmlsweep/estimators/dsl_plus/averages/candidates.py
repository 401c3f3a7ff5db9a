"""How much the fit would gain from a candidate: a parent term times one more factor.

`rough_gains` ranks all columns, ignoring the model's other terms. `log_bayes_factors` is exact, for
every shape and knot of one column. Both pass once over the rows to sum by level, and then get all
knots from running totals, as MARS does (Friedman, 1991).

B is the basis, Λ its penalties and r the residual, as in spline_regression.py. The parent and all
of these are scaled by the roots of the rows' weights.
"""

from typing import NamedTuple

import numpy as np

from dmlsweep.core.kernels import summing_kernel
from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_DOWN,
    HINGE_UP,
    LINEAR,
    STEP_DOWN,
    SplineGrid,
)

# Keeps a candidate that is all but constant from being scored on its rounding errors.
_TINY = 1e-8
# As a share of a term's squared length. It keeps the updates of (B'B + Λ)⁻¹ stable.
LEAST_PENALTY = 1e-6
# A term that the others already span has a Bayes factor near 1, so copies would fill the model. Its
# odds are multiplied by this power of the share of its coefficient's precision that is due to data.
_REDUNDANCY_POWER = 6

# The columns of `totals`, which are sums over the rows where the parent is not zero.
RESPONSE = 0  # parent · response
_SQUARE = 1  # parent²
_WEIGHT = 2  # the rows' weights


class LevelLayout(NamedTuple):
    """The grid as a sparse matrix of dummies, stored by row, with one dummy for each level.

    Each column's commonest level is left out, and its sums are found by subtraction. That saves
    most of the work on a column that is mostly zero.
    """

    # All columns' levels, end to end. Column j has those from starts[j] up to starts[j + 1].
    levels: np.ndarray
    starts: np.ndarray
    # (p,): the index in `levels` of each column's commonest level.
    commonest: np.ndarray
    # Indices in `levels`. Row i has those from row_starts[i] up to row_starts[i + 1].
    entries: np.ndarray
    row_starts: np.ndarray

    @classmethod
    def from_grid(cls, grid: SplineGrid) -> "LevelLayout":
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
    """(p,): the fall in the sum of squares from each column's best step or hinge.

    It is (b'r)² / b'b, where b is the candidate with the parent alone partialled out. `parent` and
    `residual` are (n,), and the other arguments are a `LevelLayout`.
    """
    # One complex addition makes two sums: parent · residual is real, and parent² imaginary.
    sums = np.zeros(len(levels), np.complex128)
    total = 0j
    for i in range(len(parent)):
        if parent[i] != 0:
            both = complex(parent[i] * residual[i], parent[i] ** 2)
            total += both
            for entry in entries[row_starts[i] : row_starts[i + 1]]:
                sums[entry] += both
    gains = np.zeros(len(commonest))
    parent_square = total.imag
    if not parent_square > 0:
        return gains
    for j in range(len(gains)):
        sums[commonest[j]] = total - sums[starts[j] : starts[j + 1]].sum()
        for upwards in (False, True):
            # Over the levels x passed so far, rₖ = Σ r·xᵏ and wₖ = Σ w·xᵏ.
            r0 = r1 = w0 = w1 = w2 = 0.0
            for step in range(starts[j + 1] - starts[j]):
                level = starts[j] + step if upwards else starts[j + 1] - 1 - step
                x = levels[level]
                w = sums[level].imag
                r = sums[level].real - w * (total.real / parent_square)
                r0 += r
                r1 += r * x
                w0 += w
                w1 += w * x
                w2 += w * x * x
                hinge_square = w2 - 2 * x * w1 + x * x * w0 - (w1 - x * w0) ** 2 / parent_square
                step_gain = r0**2 / (w0 - w0**2 / parent_square + _TINY * parent_square)
                hinge_gain = (r1 - x * r0) ** 2 / (hinge_square + _TINY * parent_square)
                gains[j] = max(gains[j], step_gain, hinge_gain)
    return gains


@summing_kernel
def sums_by_level(
    basis: np.ndarray,
    width: int,
    parent: np.ndarray,
    response: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    level_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Sums within each level of one column, whose `codes` are (n,).

    `with_basis` (levels, width) holds the parent's products with the first `width` columns of the
    basis. `totals` (levels, 3) has the columns RESPONSE, _SQUARE and _WEIGHT.
    """
    with_basis = np.zeros((level_count, width))
    totals = np.zeros((level_count, 3))
    for i in range(len(parent)):
        value = parent[i]
        level = codes[i]
        if value != 0:
            totals[level, RESPONSE] += value * response[i]
            totals[level, _SQUARE] += value * value
            totals[level, _WEIGHT] += weights[i]
            for m in range(width):
                with_basis[level, m] += value * basis[i, m]
    return with_basis, totals


@summing_kernel
def _tail_sums(sums: np.ndarray, levels: np.ndarray, powers: int) -> np.ndarray:
    """(powers, levels + 1, m): entry [q, k] is the sum of levels[l]^q · sums[l] over l ≥ k."""
    tails = np.zeros((powers, len(levels) + 1, sums.shape[1]))
    for power in range(powers):
        for k in range(len(levels) - 1, -1, -1):
            multiple = levels[k] ** power
            for m in range(sums.shape[1]):
                tails[power, k, m] = tails[power, k + 1, m] + multiple * sums[k, m]
    return tails


@summing_kernel
def log_bayes_factors(
    with_basis: np.ndarray,
    projections: np.ndarray,
    totals: np.ndarray,
    levels: np.ndarray,
    noise_variance: float,
    prior_variance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The log Bayes factor of each candidate b, and its penalty λ. Both are (shapes, knots).

    With S = b'b − b'B(B'B + Λ)⁻¹B'b + λ, the log ratio of the marginal likelihoods with b and
    without it is

        (b'r)² / (2σ²S) + ½ log(λ/S).

    To this is added _REDUNDANCY_POWER · log(1 − λ/S). The step up at knot 0 is the parent itself.

    `with_basis` and `totals` are from `sums_by_level`, but with the residual in place of the
    response. `projections` is `with_basis` times (B'B + Λ)⁻¹.
    """
    left = _tail_sums(with_basis, levels, 2)
    right = _tail_sums(projections, levels, 2)
    moments = _tail_sums(totals, levels, 3)
    log_factors = np.zeros((LINEAR + 1, len(levels)))
    penalties = np.zeros((LINEAR + 1, len(levels)))
    for shape in range(LINEAR + 1):
        # Every factor is (a + c·x) · (upper·[x ≥ knot] + whole). So a sum over its rows combines
        # the tail sum from the knot with the tail sum from level 0, which covers all rows.
        if shape == LINEAR:
            upper, whole = 0.0, 1.0
        elif shape in (STEP_DOWN, HINGE_DOWN):
            upper, whole = -1.0, 1.0
        else:
            upper, whole = 1.0, 0.0
        for k in range(len(levels)):
            a, c = (1.0, 0.0) if shape < HINGE_UP else (-levels[k], 1.0)
            # b'B(B'B + Λ)⁻¹B'b.
            explained = 0.0
            for m in range(with_basis.shape[1]):
                explained += (
                    upper * (a * left[0, k, m] + c * left[1, k, m])
                    + whole * (a * left[0, 0, m] + c * left[1, 0, m])
                ) * (
                    upper * (a * right[0, k, m] + c * right[1, k, m])
                    + whole * (a * right[0, 0, m] + c * right[1, 0, m])
                )
            # b'r, b'b, and the weight of the rows in the candidate's support.
            with_residual = square = support = 0.0
            for sign, start in ((upper, k), (whole, 0)):
                with_residual += sign * (
                    a * moments[0, start, RESPONSE] + c * moments[1, start, RESPONSE]
                )
                square += sign * (
                    a * a * moments[0, start, _SQUARE] + 2 * a * c * moments[1, start, _SQUARE]
                )
                square += sign * c * c * moments[2, start, _SQUARE]
                support += sign * moments[0, start, _WEIGHT]
            if square <= _TINY * moments[0, 0, _SQUARE] or support <= 0:
                log_factors[shape, k] = -np.inf
                continue
            # The prior is for the term's size on the rows where it is not zero.
            penalty = (noise_variance / prior_variance / support + LEAST_PENALTY) * square
            schur_complement = max(square - explained, _TINY * square) + penalty
            prior_share = penalty / schur_complement
            complexity = np.log(prior_share * (1 - prior_share) ** (2 * _REDUNDANCY_POWER))
            chi_square = with_residual**2 / (noise_variance * schur_complement)
            log_factors[shape, k] = (chi_square + complexity) / 2
            penalties[shape, k] = penalty
    return log_factors, penalties
