"""Signs of a shape that no single term shows, such as a wave times a column or a bent index."""

import numpy as np
from scipy.special import chdtri

from dmlsweep.core.kernels import kernel

# The chance that noise alone gives a hint.
_FALSE_ALARM = 0.02
# A column falls into this many bins, each this many SDs wide but for the outer two.
_BINS, _BIN_WIDTH = 5, 0.8
# Noise gives eigenvalues up to about 2√(columns / rows), and this many times 1 / √rows beyond.
_EIGENVALUE_MARGIN = 3.5


def pair(columns: np.ndarray, residuals: np.ndarray, p: int) -> list[int]:
    """The two columns, screened from p, in whose grid the residuals differ beyond chance."""
    if len(columns) < 2:
        return []
    codes = np.clip(columns / _BIN_WIDTH + _BINS / 2, 0, _BINS - 1).astype(np.uint8)
    evidence = _grid_evidence(codes, np.ascontiguousarray(residuals.T))
    if evidence.max() < chdtri(2 * _BINS**2, 2 * _FALSE_ALARM / p**2):
        return []
    return list(divmod(int(evidence.argmax()), len(columns)))


@kernel
def _grid_evidence(codes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Each cell's sum is set against its own squares, so unequal variances give no evidence."""
    evidence, sums = np.zeros((len(codes), len(codes))), np.empty((_BINS * _BINS, 4))
    for a in range(len(codes)):
        for b in range(a):
            sums[:] = 0
            for i in range(len(residuals)):
                cell, v, u = _BINS * codes[a, i] + codes[b, i], residuals[i, 0], residuals[i, 1]
                sums[cell, 0] += v
                sums[cell, 1] += u
                sums[cell, 2] += v * v
                sums[cell, 3] += u * u
            for cell in range(len(sums)):
                for k in range(2):
                    evidence[a, b] += sums[cell, k] ** 2 / (sums[cell, k + 2] + 1e-30)
    return evidence


def bent_index(columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, bool]:
    """The slopes of the sum along which a residual bends most, and whether beyond chance.

    This is the first principal Hessian direction of Li (1992).
    """
    centred = columns - columns.mean(axis=1, keepdims=True, dtype=float)
    count, n = centred.shape
    spreads, axes = np.linalg.eigh(centred @ centred.T / n)
    # The ridge keeps nearly collinear columns from magnifying their rounding.
    whitener = axes / np.sqrt(np.maximum(spreads, 0) + 0.01)
    z = whitener.T @ centred
    scaled = (residuals - residuals.mean(axis=1, keepdims=True)) / residuals.std(axis=1)[:, None]
    bends, directions = np.linalg.eigh([(z * line) @ z.T / n for line in scaled])
    which, place = divmod(int(np.abs(bends).argmax()), count)
    bar = (2 * np.sqrt(count) + _EIGENVALUE_MARGIN) / np.sqrt(n)
    return whitener @ directions[which, :, place], bool(abs(bends[which, place]) > bar)
