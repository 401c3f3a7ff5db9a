"""Nonlinear terms built from scaled columns, one term to a line."""

import numpy as np

from dmlsweep.learners.screening import strongest

# Powers and products level off beyond the fitted rows' range, or this many SDs if that is more.
_REACH = 3.5


def bounded(columns: np.ndarray, known: np.ndarray) -> np.ndarray:
    low, high = np.minimum(known.min(axis=1), -_REACH), np.maximum(known.max(axis=1), _REACH)
    return columns.clip(low[:, None], high[:, None])


def many_valued(columns: np.ndarray) -> np.ndarray:
    """Which columns can bend at all: any function of a column with two values is linear."""
    low, high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    return ((columns > low) & (columns < high)).any(axis=1)


def curves(columns: np.ndarray) -> np.ndarray:
    """Four smooth functions of each column, grouped by function."""
    squares = columns * columns
    return np.vstack([squares, squares * columns, np.abs(columns), np.tanh(1.5 * columns)])


def best_pairs(
    factors: np.ndarray, residuals: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of factors whose products are most correlated with the lines of `residuals`."""
    squares = factors * factors
    evidence = sum(np.square((factors * line) @ factors.T) for line in residuals.astype(np.float32))
    first, second = np.triu_indices(len(factors), 1)
    best = strongest((evidence / (squares @ squares.T + 1))[first, second], count)
    return first[best], second[best]
