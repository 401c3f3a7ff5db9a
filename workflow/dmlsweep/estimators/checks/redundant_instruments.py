"""Instruments that add nothing to the others, such as the last judge's dummy in each court.

Learners would leave such an instrument a residual made of their own errors, which is a function of
the controls and so no valid instrument.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import unit_columns
from dmlsweep.estimators import contrasts

# More controls than this are left to the check that names those which reproduce an instrument.
_MOST_CONTROLS = 2000


def without_redundant_instruments(data: Data, reads_controls: bool) -> tuple[Data, list[str]]:
    """The data without them, and a warning if there were any."""
    if data.instruments is None or data.instruments.shape[1] == 1:
        return data, []
    count = data.instruments.shape[1]
    span = Span.of_fixed_effects(data)
    controls = contrasts.group_dummies(data)
    if reads_controls and data.p <= min(_MOST_CONTROLS, (data.n - span.rank) / 2):
        controls = np.hstack([controls, data.x[:, ~np.isnan(data.x).any(axis=0)]])
    residuals = span.extended(controls).residual(unit_columns(data.instruments)[0].T)
    # Gram–Schmidt: an instrument stays if it has a residual from those before it.
    kept = []
    for index, residual in enumerate(residuals):
        length = np.linalg.norm(residual)
        if length > 10 * COLLINEAR:
            kept.append(index)
            later = residuals[index + 1 :]
            later -= np.outer(later @ residual / length**2, residual)
    # If none has, the method refuses the data.
    if len(kept) in (0, count):
        return data, []
    warning = (
        f"{count - len(kept)} of the {count} instruments follow from the others and the controls, "
        "and are left out"
    )
    return replace(data, instruments=data.instruments[:, kept]), [warning]
