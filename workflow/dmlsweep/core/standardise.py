"""Centring and scaling, so that no result depends on a column's units or offset."""

import numpy as np

# A spread below this share of a column's magnitude is rounding error, so the column is constant.
_ROUNDING = 4 * np.finfo(float).eps


def mean_and_sd(
    columns: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Both are (1,) for a column (n,), and (k, 1) for columns (k, n).

    `weights` are (n,), with a mean of one. A constant column is given an SD of 1, so that dividing
    by it is safe.
    """

    def average(values: np.ndarray) -> np.ndarray:
        if weights is not None:
            values = values * weights.astype(values.dtype, copy=False)
        return values.mean(axis=-1, keepdims=True)

    mean = average(columns)
    sd = np.sqrt(average(np.square(columns - mean)))
    return mean, np.where(sd > _ROUNDING * np.abs(mean), sd, 1)


def standardised(columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(x − mean) / SD, for a column (n,) or for each of (k, n), in the same precision."""
    mean, sd = mean_and_sd(columns, weights)
    return (columns - mean) / sd


def unit_columns(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns of x (n, p) that vary, centred and of length one, and their numbers in x.

    This is the form for least squares: double precision, with X'X the correlation matrix.
    """
    # Subtracting a row first keeps the digits of a column such as a time stamp.
    origin = x[0].astype(float)
    columns = x - origin
    columns -= columns.sum(axis=0) / len(columns)
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    varies = lengths > _ROUNDING * len(columns) ** 0.5 * np.abs(origin)
    if not varies.all():
        columns, lengths = columns[:, varies], lengths[varies]
    columns /= lengths
    return columns, np.flatnonzero(varies)


def all_unit_columns(x: np.ndarray) -> np.ndarray:
    """`unit_columns` in the shape of x: zero in a constant column, and where a value is missing."""
    missing = np.isnan(x)
    if missing.any():
        x = x.astype(float)
        means = np.nansum(x, axis=0) / np.maximum(len(x) - missing.sum(axis=0), 1)
        np.copyto(x, means, where=missing)
    varying, numbers = unit_columns(x)
    if len(numbers) == x.shape[1]:
        return varying
    columns = np.zeros(x.shape)
    columns[:, numbers] = varying
    return columns
