"""The linear moment equations in which every model ends: Σᵢ zᵢ (yᵢ − θ'xᵢ) = 0.

With instruments Z and regressors X, both (k, n), the solution is θ̂ = Wy, for W = (ZX')⁻¹Z. Least
squares has Z = X. The same W, times the errors y − θ̂'X, gives the influence values.
"""

import numpy as np

from dmlsweep.errors import InfeasibleError

# Past this condition number, the equations count as singular.
_SINGULAR = 1e12


def linear_weights(
    instruments: np.ndarray, regressors: np.ndarray, folds: np.ndarray | None = None
) -> np.ndarray:
    """W, as (k, n). Given each row's fold, θ̂ is the mean of the solutions within the folds."""
    if folds is None:
        return _solve(instruments, regressors)
    weights = np.empty(instruments.shape)
    count = folds.max() + 1
    for fold in range(count):
        rows = folds == fold
        weights[:, rows] = _solve(instruments[:, rows], regressors[:, rows])
    return weights / count


def _solve(instruments: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    jacobian = instruments @ regressors.T
    scale = np.sqrt(np.abs(jacobian.diagonal()))
    if scale.all() and len(jacobian) == 1:
        return instruments / jacobian
    if not scale.all() or np.linalg.cond(jacobian / np.outer(scale, scale)) > _SINGULAR:
        raise InfeasibleError(
            "the treatment or an instrument does not vary beyond the controls in some arm, group "
            "or fold; merge small arms or groups, or use pooling: pooled"
        )
    return np.linalg.solve(jacobian, instruments)
