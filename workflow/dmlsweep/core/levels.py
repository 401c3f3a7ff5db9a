"""Factors: columns of labels, held as (n,) whole numbers from 0, which are called codes."""

from typing import Any

import numpy as np


def codes_of(values: np.ndarray) -> np.ndarray:
    """Each value's rank among the distinct values."""
    return np.unique(values, return_inverse=True)[1]


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each pair of levels that occurs, ordered by `first` and then by `second`."""
    return codes_of(first * (second.max() + 1) + second)


def is_constant_within(values: np.ndarray, codes: np.ndarray) -> Any:
    """Whether the values never vary within a level: one answer for (n,), and k for (k, n)."""
    last_row = np.empty(codes.max() + 1, int)
    last_row[codes] = np.arange(len(codes))
    return np.all(values[..., last_row[codes]] == values, axis=-1)


def sums_within(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """From (n,) to (levels,), or from (k, n) to (k, levels)."""
    if values.ndim == 1:
        return np.bincount(codes, values)
    sums = [np.bincount(codes, column) for column in values]
    return np.reshape(sums, (len(values), codes.max() + 1))


def means_within(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """From (n,) to (levels,), or from (k, n) to (k, levels)."""
    return sums_within(values, codes) / np.bincount(codes)


def level_name(label: Any) -> str:
    """A label as text, in which 2.0 and 2 are the same level."""
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label)


def is_two_valued(values: np.ndarray) -> bool:
    """Whether there are at most two distinct values, however they are coded."""
    return bool(np.all((values == values.min()) | (values == values.max())))
