"""Fill in the missing controls with a draw from their distribution given all that is observed.

This is imputation by chained equations, in the form that is compatible with the analysis model
(Bartlett, Seaman, White and Carpenter, 2015). Each sweep redraws each incomplete control xⱼ from

    p(xⱼ | x₋ⱼ, Z, D, Y) ∝ p(xⱼ | x₋ⱼ) · p(Z | x) · p(D | x, Z) · p(Y | x, Z, D),

where x₋ⱼ are the other controls and Z the instruments. A plain regression of xⱼ on Z, D and Y would
miss a confounder that acts through a curve or a product.
"""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_constant_within, means_within
from dmlsweep.errors import InputError
from dmlsweep.imputation.incomplete_control import IncompleteControl, level_keys
from dmlsweep.imputation.observed import ObservedVariables, sign_standardised

# With fewer observed values than this, a control's equation cannot be estimated.
MIN_OBSERVED = 20
# Enough for the chain to forget its random start.
_SWEEPS = 15
# Products are selected on the first rough values, and again once those have settled.
_SELECTION_SWEEPS = (0, 5)
# A control that never varies within units is taken to describe them, if independent draws would
# have been expected to differ in at least this many rows.
_LEAST_EXPECTED_DIFFERENCES = 5


def complete(data: Data, rng: np.random.Generator) -> Data:
    """One copy of `data` with its gaps filled. Units, signs and column order change nothing."""
    x = data.x.T.astype(float, order="C")
    observed = ObservedVariables.from_data(data)
    # A control has one column, or a slice of dummies. It is drawn by row, or else by unit.
    started = []
    for name, columns in sorted(data.control_columns()):
        count = np.sum(~np.isnan(x[columns.start]))
        if count == data.n:
            continue
        if count < MIN_OBSERVED:
            raise InputError(
                f"control {name!r} has {count} values, and imputing it needs {MIN_OBSERVED}"
            )
        units = _units_described(x[columns], observed.effects.factors)
        missing = _fill_from_donors(x[columns], units, rng)
        if missing.any():
            started.append((columns, units, missing))

    standardised = sign_standardised(x)
    incomplete = [
        (_incomplete_control(columns, units, missing, x, standardised, observed), columns, units)
        for columns, units, missing in started
    ]
    for sweep in range(_SWEEPS):
        for control, columns, units in incomplete:
            controls = standardised if units is None else means_within(standardised, units)
            values = control.redraw(controls, sweep in _SELECTION_SWEEPS, rng)
            x[columns] = values if units is None else values[:, units]
            standardised[columns] = sign_standardised(x[columns])
    return replace(data, x=x.T, imputations=0)


def _units_described(values: np.ndarray, factors: list[np.ndarray]) -> np.ndarray | None:
    """The first factor, if any, whose levels the control describes, as with a school's size.

    `values` are the control's columns (k, n). The factors are the absorbed ones and the clusters.
    """
    is_observed = ~np.isnan(values[0])
    keys = level_keys(values)[is_observed]
    shares = np.unique(keys, return_counts=True)[1] / len(keys)
    probability_of_differing = 1 - shares @ shares
    for factor in factors:
        units = factor[is_observed]
        repeats = len(units) - len(np.unique(units))
        informative = repeats * probability_of_differing >= _LEAST_EXPECTED_DIFFERENCES
        if informative and is_constant_within(keys, units):
            return factor
    return None


def _fill_from_donors(
    values: np.ndarray, units: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Fill the gaps in a control's columns (k, n), in place, with randomly drawn observed values.

    Without `units`, each row is a unit. A unit with an observed value gets it in all its rows. The
    result is a mask of the units that have none.
    """
    if units is None:
        units = np.arange(values.shape[1])
    observed_rows = np.flatnonzero(~np.isnan(values[0]))
    donors = np.full(units.max() + 1, -1)
    donors[units[observed_rows]] = observed_rows
    missing = donors < 0
    donors[missing] = rng.choice(donors[~missing], missing.sum())
    values[:] = values[:, donors[units]]
    return missing


def _incomplete_control(
    columns: slice,
    units: np.ndarray | None,
    missing: np.ndarray,
    x: np.ndarray,
    standardised: np.ndarray,
    observed: ObservedVariables,
) -> IncompleteControl:
    """A control that describes units is drawn once for each, from the means of its rows."""
    if units is None:
        return IncompleteControl(columns, missing, x[columns].copy(), standardised, observed)
    first_rows = np.unique(units, return_index=True)[1]
    return IncompleteControl(
        columns,
        missing,
        x[columns][:, first_rows],
        means_within(standardised, units),
        observed.by_unit(units),
    )
