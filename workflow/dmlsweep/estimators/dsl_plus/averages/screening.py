"""Choose the controls that the spline search sees, where there are too many to search all.

Columns are kept for the outcome and for each arm, and the search gets their union, as in double
selection (Belloni, Chernozhukov and Hansen, 2014).
"""

import numpy as np

from dmlsweep.core.forward_selection import forward_selection
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.screening import marginal_signals, strongest

# Most moves pass over all columns.
_MOST_COLUMNS = 200
# Each forward step passes over all controls.
_MOST_FORWARD_STEPS = 40
# On a small table, more steps would leave little of the residual to screen on.
_ROWS_PER_FORWARD_STEP = 8


def screened_controls(controls: Controls, targets: list[np.ndarray]) -> np.ndarray:
    """The sorted indices of the columns to search. Each target is (n,), and gets an equal share.

    Forward selection first takes the target's clear linear predictors. The other columns are ranked
    by their marginal signal for its residual, which shows those that matter only given the first.
    """
    if controls.p <= _MOST_COLUMNS:
        return np.arange(controls.p)
    count = max(_MOST_COLUMNS // len(targets), _MOST_FORWARD_STEPS)
    kept = []
    for target in targets:
        chosen, (residual,) = forward_selection(
            controls.columns,
            (target - target.mean())[None],
            most=min(_MOST_FORWARD_STEPS, controls.n // _ROWS_PER_FORWARD_STEP),
            # About the largest t² among p columns of noise.
            threshold=2 * np.log(controls.p),
            degrees_of_freedom=controls.n,
            partial_out=False,
        )
        (signal,) = marginal_signals(controls, [np.arange(controls.n)], [residual])
        signal[chosen] = np.inf
        kept.append(strongest(signal, count))
    return np.unique(kept)
