"""Questions about columns of labels, which are whole numbers from 0."""

from typing import Any

import numpy as np


def codes_of(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label for each pair, in the order of the first and then of the second."""
    return codes_of(first * (second.max() + 1) + second)


def is_constant_within(lines: np.ndarray, codes: np.ndarray) -> Any:
    """Whether a line of values never varies within a level, or that for each of several lines."""
    last_row = np.empty(codes.max() + 1, int)
    last_row[codes] = np.arange(len(codes))
    return np.all(lines[..., last_row[codes]] == lines, axis=-1)


def means_within(lines: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each of several lines, its mean in each level."""
    sizes = np.bincount(codes)
    return np.reshape([np.bincount(codes, line) for line in lines], (-1, len(sizes))) / sizes
