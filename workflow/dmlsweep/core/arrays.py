"""Turns what a user passes to `Data` into arrays, or says what is wrong with it.

In each function, `name` is the argument's name for the message, and n the number of rows of x.
"""

from typing import Any

import numpy as np

from dmlsweep.core.levels import level_name
from dmlsweep.errors import InputError

_ROLES = {"y": "outcome", "d": "treatment", "z": "instrument"}


def check_same_index(*arguments: Any) -> None:
    """Rows are matched by position, which would be wrong for differently sorted pandas objects."""
    indexes = [each.index for each in arguments if hasattr(each, "iloc")]
    if any(len(index) == len(indexes[0]) and not index.equals(indexes[0]) for index in indexes):
        raise InputError("y, d and x have different pandas indexes, so their rows may not match")


def as_floats(values: Any, name: str) -> np.ndarray:
    """float32 is kept, as converting the largest x would triple its memory."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "iloc"):
            array = values.astype("Float64").to_numpy(float, na_value=np.nan)
        # numpy would silently make numbers of complex values, durations and dates.
        if array.dtype.kind in "cmM" or array.ndim == 0:
            raise TypeError
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    except (TypeError, ValueError):
        advice = "Data.from_frame codes text and dates"
        if name == "d":
            advice += ", and baseline= takes labels as arms"
        raise InputError(f"{name} must be a dense array of real numbers; {advice}") from None


def as_matrix(values: Any, name: str) -> np.ndarray:
    """(rows, columns) of floats. A single column may be given flat."""
    array = as_floats(values, name)
    if array.ndim > 2:
        raise InputError(f"{name} must have rows and columns, not the shape {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def with_rows(array: np.ndarray, name: str, n: int) -> np.ndarray:
    if len(array) != n:
        raise InputError(f"{name} has {len(array):,} rows, but x has {n:,}")
    return array


def as_column(array: np.ndarray, name: str, n: int) -> np.ndarray:
    """(n,), from (n,) or (n, 1)."""
    if array.ndim == 0 or array.shape[1:] not in {(), (1,)}:
        raise InputError(f"{name} must be one column, not the shape {array.shape}")
    return with_rows(array, name, n).reshape(n)


def as_variable(values: Any, name: str, n: int) -> np.ndarray:
    """(n,) finite floats that are not all equal, for "y", "d" or "z"."""
    column = as_column(as_floats(values, name), name, n).astype(float, copy=False)
    if n < 2:
        raise InputError(f"at least 2 rows are needed, not {n}")
    finite = np.isfinite(column)
    if not finite.all():
        raise not_finite_error(name, column[finite.argmin()], int(finite.argmin()))
    if column.min() == column.max():
        raise InputError(f"the {_ROLES[name]} {name} is constant: it is {column[0]:g} in every row")
    return column


def as_weights(values: Any, n: int) -> np.ndarray:
    """(n,) finite floats from 0, not all of them 0."""
    weights = as_column(as_floats(values, "sample_weight"), "weights", n)
    usable = np.isfinite(weights) & (weights >= 0)
    if not usable.all():
        row = usable.argmin()
        raise InputError(f"the weight in row {row} is {weights[row]:g}; it must be from 0")
    if not weights.any():
        raise InputError("all weights are zero")
    return weights.astype(float, copy=False)


def not_finite_error(name: str, value: float, row: int) -> InputError:
    if np.isinf(value):
        return InputError(f"{name} is infinite in row {row}")
    return InputError(
        f"{name} is missing (NaN) in row {row}; Data.from_frame drops or imputes missing values"
    )


def as_levels(labels: Any, name: str, n: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The sorted labels' names, and (n,) codes that index them."""
    distinct, _, codes = _unique(labels, name, n)
    return tuple(map(level_name, distinct)), codes


def as_codes(labels: Any, name: str, n: int) -> np.ndarray:
    """(n,) codes in order of first appearance, so that the labels' spelling changes no result."""
    _, first_rows, codes = _unique(labels, name, n)
    return first_rows.argsort().argsort()[codes]


def _unique(labels: Any, name: str, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    column = as_column(np.asarray(labels), name, n)
    try:
        distinct, first_rows, codes = np.unique(column, return_index=True, return_inverse=True)
        # Only NaN differs from itself.
        if np.any(distinct != distinct):
            raise TypeError
    except TypeError:
        raise InputError(f"{name} must be all numbers or all text, with none missing") from None
    return distinct, first_rows, codes
