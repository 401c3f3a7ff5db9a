"""Basis expansion: transformations and products of columns, with which a linear model can curve.

The dictionary lasso and `dsl-plus` draw their nonlinear terms from here. Columns are standardised,
and held as (k, n).
"""

import numpy as np

from dmlsweep.learners.screening import strongest

# No value within this many SDs of the mean is clipped, even outside the training rows' range.
_UNCLIPPED_SDS = 3.5


def clip_to_training_range(columns: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Clip `columns` (k, n) to their range in `train` (k, training rows).

    Powers and products of the result level off, instead of extrapolating to an outlying row.
    """
    low = np.minimum(train.min(axis=1), -_UNCLIPPED_SDS)
    high = np.maximum(train.max(axis=1), _UNCLIPPED_SDS)
    return columns.clip(low[:, None], high[:, None])


def has_many_values(columns: np.ndarray) -> np.ndarray:
    """Mark the columns with more than two values, as (k,). Any function of the others is linear."""
    low = columns.min(axis=1, keepdims=True)
    high = columns.max(axis=1, keepdims=True)
    return ((columns > low) & (columns < high)).any(axis=1)


def nonlinear_terms(columns: np.ndarray) -> np.ndarray:
    """Return x², x³, |x| and tanh(1.5x) of each column x, as (4k, n), with all squares first."""
    squares = columns * columns
    return np.vstack([squares, squares * columns, np.abs(columns), np.tanh(1.5 * columns)])


def best_pairs(
    columns: np.ndarray, residuals: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the `count` pairs of `columns` (k, n) whose products best explain `residuals` (m, n).

    Return the pairs' first indices and their second ones, best pair first. A product z scores

        Σ_r (z·r)² / (z·z + 1),

    over the residuals r. That is the sum of squares that regressing each on z would explain, but
    for the 1, which guards against a product that is zero throughout.
    """
    squares = columns * columns
    numerators = np.zeros((len(columns), len(columns)), np.float32)
    for residual in residuals.astype(np.float32):
        numerators = numerators + np.square((columns * residual) @ columns.T)
    scores = numerators / (squares @ squares.T + 1)
    first, second = np.triu_indices(len(columns), 1)
    best = strongest(scores[first, second], count)
    return first[best], second[best]
