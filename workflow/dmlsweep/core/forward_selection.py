"""Forward selection: add the column that best explains the residual, while it is significant.

With r the residual on the columns chosen so far, a candidate x has the gain (x'r)² / x'x. The best
one joins if

    gain / (r'r / degrees of freedom) > threshold,

so the threshold is on the scale of t². With several targets, the gains and r'r are summed over
them.
"""

import numpy as np

# A candidate's mean square counts as at least this. One that the chosen columns span has only
# rounding error left, which must not earn a gain.
_LEAST_MEAN_SQUARE = 1e-4


def forward_selection(
    candidates: np.ndarray,
    targets: np.ndarray,
    *,
    most: int,
    threshold: float,
    degrees_of_freedom: int,
    partial_out: bool,
) -> tuple[list[int], np.ndarray]:
    """The indices of up to `most` candidates, as chosen, and the targets' residuals on them.

    `candidates` are (k, n), and `targets` and the residuals (m, n). No constant is fitted.

    With `partial_out`, x is the candidate's residual on the chosen columns, so the gain is the
    exact fall in the sum of squares: this is forward stepwise regression. Without it, x is the
    candidate itself, which must be standardised: this is orthogonal matching pursuit (Pati,
    Rezaiifar and Krishnaprasad, 1993). It understates the gain of a column that is correlated with
    the chosen ones, but reads the candidates once a step and never copies them.
    """
    n = candidates.shape[1]
    chosen: list[int] = []
    # An orthonormal basis of the chosen columns, by Gram and Schmidt's method.
    basis: list[np.ndarray] = []
    residuals = targets
    squared_lengths = np.full(len(candidates), float(n))
    while len(chosen) < most:
        if partial_out:
            squared_lengths = np.einsum("ij,ij->i", candidates, candidates)
            squared_lengths = np.maximum(squared_lengths, _LEAST_MEAN_SQUARE * n)
        # In the candidates' precision, as a mixed product would copy them.
        products = candidates @ residuals.T.astype(candidates.dtype, copy=False)
        gains = np.square(products).sum(axis=1) / squared_lengths
        best = int(gains.argmax())
        if gains[best] * degrees_of_freedom <= threshold * np.square(residuals).sum():
            break
        chosen.append(best)
        if partial_out:
            direction = candidates[best] / np.sqrt(squared_lengths[best])
            candidates = _without(direction, candidates)
        else:
            direction = candidates[best].astype(float)
            for earlier in basis:
                direction -= (direction @ earlier) * earlier
            direction /= np.linalg.norm(direction) or 1
            basis.append(direction)
        residuals = _without(direction, residuals)
    return chosen, residuals


def _without(direction: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The residuals of columns (k, n) on a direction (n,) of length one."""
    return columns - np.outer(columns @ direction, direction)
