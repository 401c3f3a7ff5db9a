"""The errors that least squares would make on each row or cluster, had it been left out."""

from collections.abc import Iterator

import numpy as np

from dmlsweep.core.span import Span, is_nested
from dmlsweep.errors import InfeasibleError

_FULL_LEVERAGE = 1 - 1e-9
# Of a unit vector. More than this in what is fitted exactly is no rounding error.
_NEGLIGIBLE = 1e-4


def leave_out_errors(
    span: Span, axes: np.ndarray, errors: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """`axes` are orthonormal lines for the regressors of interest, beyond `span`.

    Times their loadings, these errors give HC3, or the cluster jackknife of MacKinnon, Nielsen and
    Webb (2023). What has a dummy of its own is fitted exactly, and counts as zero.
    """
    constant = span.root / np.sqrt(span.n) * (span.swept is None)
    swept = _swept_leverage(span, clusters)
    if clusters is None:
        leverage = constant**2 + np.square(axes).sum(axis=0) + swept
        leverage += np.einsum("ij,ij->i", span.basis, span.basis)
        return errors / _remainder(leverage, axes, "row")
    errors = errors / np.where(swept > _FULL_LEVERAGE, np.inf, 1 - swept)
    regressors = np.column_stack([constant, axes.T, span.basis])
    left_out = np.empty(span.n)
    for rows in _rows_by_cluster_size(clusters):
        # Along these directions the rows of a cluster do not influence each other's fit.
        directions, spread, _ = np.linalg.svd(regressors[rows], full_matrices=False)
        remainder = _remainder(
            spread**2, np.einsum("agi,gik->agk", axes[:, rows], directions), "cluster"
        )
        along = np.einsum("gi,gik->gk", errors[rows], directions)
        added = np.einsum("gk,gik->gi", along / remainder - along, directions)
        left_out[rows] = errors[rows] + added
    return left_out * np.sqrt(1 - 1 / (clusters.max() + 1))


def _remainder(leverage: np.ndarray, axes: np.ndarray, unit: str) -> np.ndarray:
    fitted_exactly = leverage > _FULL_LEVERAGE
    if (np.abs(axes[:, fitted_exactly]) > _NEGLIGIBLE).any():
        raise InfeasibleError(
            f"the effect rests on a single {unit}, so its standard error cannot be estimated"
        )
    return np.where(fitted_exactly, np.inf, 1 - leverage)


def _swept_leverage(span: Span, clusters: np.ndarray | None) -> np.ndarray:
    """Exact for one factor and for a balanced panel. A cluster's own effects leave with it."""
    remainder, weights = np.ones(span.n), span.row_weights
    for factor in () if span.swept is None else span.swept.factors:
        if not is_nested(factor, clusters):
            remainder *= 1 - weights / np.bincount(factor, weights)[factor]
    return 1 - remainder


def _rows_by_cluster_size(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """For each size, the row numbers of the clusters of that size, one cluster per line."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)[clusters[order]]
    for size in np.unique(sizes):
        yield order[sizes == size].reshape(-1, size)
