"""Orthonormal bases and correlations, on numpy alone."""

import numpy as np

from dmlsweep.core.blocks import blocks
from dmlsweep.core.standardise import all_unit_columns

# A combination of unit-length columns that is shorter than this counts as zero.
COLLINEAR = 1e-6
# Up to this variance inflation, one Cholesky step gives a basis that is orthogonal to 1e-10.
_WELL_CONDITIONED = 1e5
_BLOCK_VALUES = 2_000_000


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """(n, rank): an orthonormal basis for the span of unit-length columns X, which are (n, p).

    With X'X = R'R, the basis is XR⁻¹ (Cholesky QR), which is several times faster than
    Householder's QR or an SVD. It needs well-conditioned columns, so others are rotated first.
    """
    if columns.shape[1] > len(columns):
        columns = _independent(np.transpose(np.linalg.qr(columns.T, mode="r")))
    while (whitener := _whitener(columns)) is None:
        columns = _independent(columns)
    return columns @ whitener


def _whitener(columns: np.ndarray) -> np.ndarray | None:
    """R⁻¹, unless the columns are nearly collinear."""
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(columns.T @ columns).T)
    except np.linalg.LinAlgError:
        return None
    # The diagonal of (X'X)⁻¹ holds the variance inflation factors.
    inflation = np.einsum("ij,ij->i", whitener, whitener)
    return None if (inflation > _WELL_CONDITIONED).any() else whitener


def _independent(columns: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns with the same span: the principal components that are not zero."""
    rotated = columns @ np.linalg.eigh(columns.T @ columns).eigenvectors
    # Small eigenvalues are lost to rounding, so the lengths are measured afresh.
    lengths = np.linalg.norm(rotated, axis=0)
    return rotated[:, lengths > COLLINEAR] / lengths[lengths > COLLINEAR]


def correlations(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(p, k): of each column of x (n, p) with each of the targets (n, k), without copying x.

    A missing value counts as its column's mean.
    """
    unit_targets = all_unit_columns(targets)
    found = np.empty((x.shape[1], targets.shape[1]))
    for block in blocks(x.shape[1], _BLOCK_VALUES // len(x)):
        found[block] = all_unit_columns(x[:, block]).T @ unit_targets
    return found
