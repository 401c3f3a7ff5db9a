"""The eigenvectors of the controls, along which a sum of many columns has independent parts.

Let X hold the p standardised controls, with the fixed effects partialled out. If their coefficients
are independent draws, Xβ has a covariance proportional to the kernel XX' = UΛU'. So in the
coordinates U'y, a response is a set of independent values whose variances rise with λ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from dmlsweep.core.span import Span
from dmlsweep.learners.controls import Controls, column_blocks

# The kernel is in single precision, so an eigenvalue below this share of the largest is zero.
_LEAST_EIGENVALUE = 1e-6
# Of a standardised column. What the fixed effects leave below this SD is rounding error.
_LEAST_SD = 1e-4
# With no more rows or columns than this, the eigenvectors cost less than the rest of a fit.
_CHEAP_RANK = 200
# The quick test passes if each column's squared correlations with the others add up to this,
_CORRELATED = 4
# or if the residuals' score reaches this many SDs, which noise does once in forty.
_SUSPICIOUS = 2
# Random vectors, from which the spread of the eigenvalues is estimated.
_PROBES = 4


def columns_within(controls: Controls, fixed_effects: Span) -> np.ndarray:
    """(p, n): the controls' scaled residuals from the fixed effects, with an SD of 1 or 0."""
    if fixed_effects.rank == 1 and fixed_effects.weights is None:
        return controls.columns
    columns = np.empty_like(controls.columns)
    for block in column_blocks(controls.p, controls.n):
        residuals = fixed_effects.residual(controls.columns[block])
        sd = residuals.std(axis=1, keepdims=True)
        columns[block] = residuals / np.where(sd > _LEAST_SD, sd, np.inf)
    return columns


def may_hide_signal(columns: np.ndarray, residuals: np.ndarray, degrees_of_freedom: int) -> bool:
    """Whether the eigenvectors are worth their cost, judged by two passes over `columns` (p, n).

    With K the kernel scaled to a mean eigenvalue of one, noise e has e'Ke / e'e near 1, with the
    variance 2·Var(λ) / n. A dense signal in the `residuals` (k, n) raises it. But among correlated
    columns, the few that a sparse fit chose take away just what this test would see. So it counts
    only if Var(λ) is about n / p, as it is for independent columns.
    """
    p, n = columns.shape
    if min(p, n) <= _CHEAP_RANK:
        return True
    scale = degrees_of_freedom / np.einsum("ij,ij->i", columns, columns).sum(dtype=float)
    lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
    probes = np.random.default_rng(0).standard_normal((_PROBES, n))
    products = np.vstack([probes, residuals / lengths]).astype(np.float32) @ columns.T
    # The probes estimate the trace of (K − I)², in which each fixed effect has λ = 0.
    trace = np.square(scale * (products[:_PROBES] @ columns) - probes).sum() / _PROBES
    variance = max((trace - n) / degrees_of_freedom + 1, degrees_of_freedom / p)
    if variance * p / degrees_of_freedom - 1 > _CORRELATED:
        return True
    excess = scale * np.square(products[_PROBES:]).sum(axis=1) - 1
    return excess.sum() > _SUSPICIOUS * np.sqrt(2 * len(excess) * variance / degrees_of_freedom)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The r eigenvectors whose eigenvalues are positive, the largest first."""

    # (r, n): U'.
    eigenvectors: np.ndarray
    # (r,): λ, scaled to a mean of one over all the degrees of freedom.
    eigenvalues: np.ndarray
    # (p, r): X'U.
    columns: np.ndarray
    # The rows, less the rank of the fixed effects.
    degrees_of_freedom: int

    @classmethod
    def of(cls, columns: np.ndarray, degrees_of_freedom: int) -> "Spectrum":
        """From `columns` (p, n), by way of the smaller of their two Gram matrices."""
        p, n = columns.shape
        gram = columns @ columns.T if p < n else columns.T @ columns
        values, vectors = eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")
        rank = min(np.sum(values > _LEAST_EIGENVALUE * values[-1]), degrees_of_freedom)
        values = values[::-1][:rank]
        vectors = np.ascontiguousarray(vectors[:, ::-1][:, :rank])
        if p < n:
            eigenvectors = (vectors / np.sqrt(values)).T @ columns
            rotated = vectors * np.sqrt(values)
        else:
            eigenvectors = vectors.T
            rotated = columns @ vectors
        eigenvalues = values.astype(float) * degrees_of_freedom / values.sum()
        return cls(eigenvectors.astype(float), eigenvalues, rotated, degrees_of_freedom)
