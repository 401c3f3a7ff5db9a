"""The linear moment equations that every model ends in."""

import numpy as np

from dmlsweep.errors import InfeasibleError

# Past this condition number, the equations have no solution worth the name.
_SINGULAR = 1e12


def linear_weights(
    instruments: np.ndarray, regressors: np.ndarray, blocks: np.ndarray | None = None
) -> np.ndarray:
    """The lines whose products with an outcome solve Σ instruments · (outcome − θ·regressors) = 0.

    With `blocks`, θ is the mean of the solutions within each. Times the errors, the same lines
    give the influence values.
    """
    if blocks is None:
        return _solved(instruments, regressors)
    found = np.empty(instruments.shape)
    for block in range(blocks.max() + 1):
        rows = blocks == block
        found[:, rows] = _solved(instruments[:, rows], regressors[:, rows])
    return found / (blocks.max() + 1)


def _solved(instruments: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    slopes = instruments @ regressors.T
    scale = np.sqrt(np.abs(slopes.diagonal()))
    if scale.all() and len(slopes) == 1:
        return instruments / slopes
    if not scale.all() or np.linalg.cond(slopes / np.outer(scale, scale)) > _SINGULAR:
        raise InfeasibleError(
            "the treatment or an instrument does not vary beyond the controls in some arm, group "
            "or fold; merge small arms or groups, or use pooling: pooled"
        )
    return np.linalg.solve(slopes, instruments)
