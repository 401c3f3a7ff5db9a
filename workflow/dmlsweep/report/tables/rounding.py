"""How many digits a table shows: as many as the Monte Carlo error supports, in any units."""

import math

import numpy as np

from dmlsweep.report.collected import EXTRA
from dmlsweep.report.measures import HEADINGS, RATES

# Columns without units have a fixed number of decimals.
_FIXED_DECIMALS = {
    "z": 1,
    "sd_z": 1,
    "rejection_z": 1,
    "model_se_error": 1,
    "rmse_ratio": 2,
    "share": 1,
}
# So do proportions, which are known by the ending of their name or heading.
_PROPORTIONS = (*RATES, *(HEADINGS[name] for name in RATES), "weight")
_PROPORTION_DECIMALS = 3
# Beyond either of these, a number is shorter in scientific notation.
_MOST_DECIMALS = 8
_LARGEST_PLAIN = 1e9
# A Monte Carlo SE below this share of its value comes from rounding alone.
_ROUNDING_ERROR = 1e-12


def choose_decimals(name: str, values: np.ndarray, mcses: np.ndarray) -> int:
    """Return the decimals for all `values` of one measure, whose `mcses` have the same shape.

    They show two significant digits of the median MCSE, or else three of the median value.
    """
    if name in _FIXED_DECIMALS:
        return _FIXED_DECIMALS[name]
    if name.endswith(_PROPORTIONS) and not name.startswith(EXTRA):
        return _PROPORTION_DECIMALS
    mcses = without_rounding_error(values, mcses)
    if (mcses > 0).any():
        return _decimals_for(mcses[mcses > 0], significant_digits=2)
    sizes = np.abs(values[np.isfinite(values)])
    if (sizes % 1 == 0).all():
        return 0
    return _decimals_for(sizes[sizes > 0], significant_digits=3)


def _decimals_for(sizes: np.ndarray, significant_digits: int) -> int:
    median = np.quantile(sizes, 0.5, method="lower").clip(max=_LARGEST_PLAIN)
    exponent = int(np.floor(np.log10(median)))
    return max(0, significant_digits - 1 - exponent)


def without_rounding_error(values: np.ndarray, mcses: np.ndarray) -> np.ndarray:
    """Return `mcses`, with zero for those of values that are constant but for rounding."""
    return np.where(mcses < _ROUNDING_ERROR * np.abs(values), 0, mcses)


def format_number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST_PLAIN:
        return f"{value:.3g}".replace("inf", "∞")
    return f"{value:z,.{decimals}f}"
