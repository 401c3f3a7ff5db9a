"""Instruments that add nothing to the others, such as the last judge's dummy in each court."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.linear_algebra import COLLINEAR
from dmlsweep.core.span import Span
from dmlsweep.core.standardise import unit_columns
from dmlsweep.estimators import contrasts

# More controls than this are left to the check that names those which reproduce an instrument.
_MOST_CONTROLS = 2000


def without_redundant_instruments(data: Data, reads_controls: bool) -> tuple[Data, str | None]:
    """And a warning, if any went. Learners would leave a function of the controls in its place."""
    if data.instruments is None or (count := data.instruments.shape[1]) == 1:
        return data, None
    span, x = Span.of(data), contrasts.group_dummies(data)
    if reads_controls and data.p <= min(_MOST_CONTROLS, (data.n - span.rank) / 2):
        x = np.hstack([x, data.x[:, ~np.isnan(data.x).any(axis=0)]])
    rests = span.extended(x).residual(unit_columns(data.instruments)[0].T)
    kept = []
    for place, rest in enumerate(rests):
        if (length := np.linalg.norm(rest)) > 10 * COLLINEAR:
            kept.append(place)
            later = rests[place + 1 :]
            later -= np.outer(later @ rest / length**2, rest)
    if len(kept) in (0, count):
        return data, None
    warning = (
        f"{count - len(kept)} of the {count} instruments follow from the others and the controls, "
        "and are left out"
    )
    return replace(data, instruments=data.instruments[:, kept]), warning
