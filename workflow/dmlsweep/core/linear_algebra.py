"""Standardised columns and orthonormal bases, on numpy alone."""

import numpy as np

# A combination of unit-length columns that is shorter than this counts as zero.
COLLINEAR = 1e-6
# Up to this variance inflation, one Cholesky step gives a basis that is orthogonal to 1e-10.
_WELL_CONDITIONED = 1e5
_BLOCK_VALUES = 2_000_000
_ROUNDING = 4 * np.finfo(float).eps


def unit_columns(controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary by more than rounding, centred and of length one, and their numbers."""
    origin = controls[0].astype(float)
    columns = controls - origin
    columns -= columns.sum(axis=0) / len(columns)
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    varies = lengths > _ROUNDING * len(columns) ** 0.5 * np.abs(origin)
    if not varies.all():
        columns, lengths = columns[:, varies], lengths[varies]
    columns /= lengths
    return columns, np.flatnonzero(varies)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis from the Gram matrix, which is several times faster than QR or an SVD."""
    if columns.shape[1] > len(columns):
        columns = _independent(np.transpose(np.linalg.qr(columns.T, mode="r")))
    while (whitener := _whitener(columns)) is None:
        columns = _independent(columns)
    return columns @ whitener


def _whitener(columns: np.ndarray) -> np.ndarray | None:
    """The matrix that makes the columns orthonormal, unless they are nearly collinear."""
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(columns.T @ columns).T)
    except np.linalg.LinAlgError:
        return None
    inflation = np.einsum("ij,ij->i", whitener, whitener)
    return None if (inflation > _WELL_CONDITIONED).any() else whitener


def _independent(columns: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns with the same span."""
    rotated = columns @ np.linalg.eigh(columns.T @ columns).eigenvectors
    # Small eigenvalues are lost to rounding, so the lengths are measured afresh.
    lengths = np.linalg.norm(rotated, axis=0)
    return rotated[:, lengths > COLLINEAR] / lengths[lengths > COLLINEAR]


def correlations(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each column of x with each target, without a copy of all of x."""
    unit_targets = unit_columns_despite_missing(targets)
    step = max(1, _BLOCK_VALUES // len(x))
    blocks = range(0, max(x.shape[1], 1), step)
    return np.vstack(
        [unit_columns_despite_missing(x[:, j : j + step]).T @ unit_targets for j in blocks]
    )


def unit_columns_despite_missing(x: np.ndarray) -> np.ndarray:
    """Centred columns of length one. A missing value counts as the mean."""
    columns = x.astype(float)
    if np.isnan(means := columns.mean(axis=0)).any():
        gaps = np.isnan(columns)
        means = np.nansum(columns, axis=0) / np.maximum(len(x) - gaps.sum(axis=0), 1)
        np.copyto(columns, means, where=gaps)
    columns -= means
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    columns /= np.where(lengths > 0, lengths, 1)
    return columns
