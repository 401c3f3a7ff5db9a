"""The errors that least squares would make on each row or cluster, had it been left out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.span import Span, is_nested
from dmlsweep.errors import InfeasibleError

if TYPE_CHECKING:
    from dmlsweep.core.fixed_effects import FixedEffects

_FULL_LEVERAGE = 1 - 1e-9
# Of a unit vector. More than this in what is fitted exactly is no rounding error.
_NEGLIGIBLE = 1e-4


def leave_out_errors(
    span: Span, axes: np.ndarray, errors: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """`axes` are orthonormal lines for the regressors of interest, beyond `span`.

    Times their weights, these errors give HC3, or the cluster jackknife of MacKinnon, Nielsen and
    Webb (2023). What has a dummy of its own is fitted exactly, and counts as zero.
    """
    weights = 1.0 if span.weights is None else span.weights
    constant = weights / span.n * (span.swept is None)
    swept = 0.0 if span.swept is None else _swept_leverage(span.swept, clusters)
    if clusters is None:
        leverage = np.einsum("ai,ai->i", axes, axes)
        leverage += constant + swept
        if span.basis.size:
            leverage += np.einsum("ij,ij->i", span.basis, span.basis)
        return errors / _remainder(leverage, axes, "row")
    errors = errors / np.where(swept > _FULL_LEVERAGE, np.inf, 1 - swept)
    regressors = np.column_stack([np.broadcast_to(np.sqrt(constant), span.n), axes.T, span.basis])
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
    if leverage.max() <= _FULL_LEVERAGE:
        return 1 - leverage
    fitted_exactly = leverage > _FULL_LEVERAGE
    if (np.abs(axes[:, fitted_exactly]) > _NEGLIGIBLE).any():
        raise InfeasibleError(
            f"the effect rests on a single {unit}, so its standard error cannot be estimated"
        )
    return np.where(fitted_exactly, np.inf, 1 - leverage)


def _swept_leverage(swept: "FixedEffects", clusters: np.ndarray | None) -> np.ndarray:
    """Exact for one factor and for a balanced panel. A cluster's own effects leave with it."""
    remainder, weights = np.ones(len(swept.weights)), swept.weights
    for factor in swept.factors:
        if not is_nested(factor, clusters):
            remainder *= 1 - weights / np.bincount(factor, weights)[factor]
    return 1 - remainder


def _rows_by_cluster_size(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """For each size, the row numbers of the clusters of that size, one cluster per line."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)[clusters[order]]
    for size in np.unique(sizes):
        yield order[sizes == size].reshape(-1, size)
