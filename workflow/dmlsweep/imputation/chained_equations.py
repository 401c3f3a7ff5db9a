"""Draw the missing controls from their distribution given all else that is known of a row.

Chained equations, compatible with the outcome model as in Bartlett, Seaman, White and Carpenter
(2015): candidates come from a model of the control, and are weighed by how well they explain the
instruments, D and Y. A regression of the control on those would miss a confounder that acts
through a curve or a product.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within, means_within
from dmlsweep.errors import InputError
from dmlsweep.imputation.incomplete_control import IncompleteControl, keys
from dmlsweep.imputation.observed import ObservedVariables, standardised

MIN_OBSERVED = 20
_SWEEPS = 15
# Products are chosen on the first rough values, and again once those have settled.
_CHOOSING_SWEEPS = (0, 5)
# A control belongs to whole clusters if chance alone would have made this many rows differ.
_BEYOND_CHANCE = 5


def complete(data: Data, rng: np.random.Generator) -> Data:
    """One copy of `data` with its gaps filled. Units, signs and column order change nothing."""
    x = data.x.T.astype(float, order="C")
    incomplete = np.isnan(x).any(axis=1)
    spans = {name: span for name, span in sorted(data.control_columns()) if incomplete[span.start]}
    known, wanted = ObservedVariables.of(data), []
    for name, span in spans.items():
        if (count := np.sum(~np.isnan(x[span.start]))) < MIN_OBSERVED:
            raise InputError(
                f"control {name!r} has {count} values, and imputing it needs {MIN_OBSERVED}"
            )
        wanted.append((span, *_start(x[span], known.effects.factors, rng)))
    z = standardised(x)
    gaps = [
        (span, units, IncompleteControl(span, missing, *_by_unit(units, x[span], z, known)))
        for span, units, missing in wanted
        if missing.any()
    ]
    for sweep in range(_SWEEPS):
        for span, units, gap in gaps:
            controls = z if units is None else means_within(z, units)
            values = gap.redraw(controls, sweep in _CHOOSING_SWEEPS, rng)
            x[span] = values if units is None else values[:, units]
            z[span] = standardised(x[span])
    return replace(data, x=x.T, imputations=0)


def _start(
    values: np.ndarray, factors: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray | None, np.ndarray]:
    """Fill the gaps with observed values.

    Gives the units that the control belongs to, if it does, and which units or rows lack it.
    """
    seen = np.flatnonzero(~np.isnan(values[0]))
    units = next((each for each in factors if _belongs_to(keys(values)[seen], each[seen])), None)
    places = np.arange(values.shape[1]) if units is None else units
    donors = np.full(places.max() + 1, -1)
    donors[places[seen]] = seen
    missing = donors < 0
    donors[missing] = rng.choice(donors[~missing], missing.sum())
    values[:] = values[:, donors[places]]
    return units, missing


def _belongs_to(values: np.ndarray, units: np.ndarray) -> bool:
    shares = np.unique(values, return_counts=True)[1] / len(values)
    repeats = len(units) - len(np.unique(units))
    differing = float(repeats * (1 - shares @ shares))
    return differing >= _BEYOND_CHANCE and is_constant_within(values, units)


def _by_unit(
    units: np.ndarray | None, values: np.ndarray, z: np.ndarray, known: ObservedVariables
) -> tuple[np.ndarray, np.ndarray, ObservedVariables]:
    """A control of whole units is drawn for each unit, from the means of its rows."""
    if units is None:
        return values.copy(), z, known
    first_rows = np.unique(units, return_index=True)[1]
    return values[:, first_rows], means_within(z, units), known.by_unit(units)
