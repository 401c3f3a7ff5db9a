"""The limits, scales and ticks of the axes on which measures are drawn."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from dmlsweep.report.figures.style import CHARACTER_WIDTH, LINE_HEIGHT, shorten
from dmlsweep.report.measures import RATES
from dmlsweep.report.scenarios import is_numeric, value_text

# Beyond this size, Matplotlib's arithmetic on an axis overflows.
LARGEST = 1e100
_SLANT_DEGREES = 35


def stack(frames: Iterable[pd.DataFrame], column: str) -> np.ndarray:
    """Return (frames, rows): a column of each frame, or NaN if it has no such column."""
    return np.array([f[column] if column in f else np.full(len(f), np.nan) for f in frames], float)


def finite_median(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else 0


def outlier_threshold(values: np.ndarray, sd: np.ndarray, measure: str) -> float:
    """Return the size beyond which a value of the measure would flatten the others on its scale.

    With the absolute values sorted, this is the last one before the first jump by a factor of over
    2.5 to over 4 times their upper quartile. So a steady rise stays, however far it goes. Both
    factors are squared for a squared measure. A bias is often near zero, so it must jump to over
    10 times the quartile and 3 times the estimators' median `sd`.
    """
    sizes = np.sort(np.abs(values[np.abs(values) <= LARGEST]))
    if measure in RATES or not sizes.any():
        return LARGEST
    quartile = sizes[(len(sizes) - 1) * 3 // 4]
    power = 2 if measure in ("variance", "mse") else 1
    far = 4**power * quartile
    if measure.endswith("bias"):
        far = max(10 * quartile, 3 * finite_median(sd))
    before, after = sizes[:-1], sizes[1:]
    jumps = (after > far) & (after > 2.5**power * before) & (before > 0)
    return before[jumps].min(initial=LARGEST)


def positions(values: list[Any]) -> np.ndarray:
    """Return where a parameter's values lie on its axis. Names lie at 0, 1, 2 and so on."""
    return np.array(values, float) if is_numeric(values) else np.arange(len(values), dtype=float)


def set_parameter_scale(axes: Axes, values: list[Any]) -> None:
    """Make the x axis linear or logarithmic, whichever spreads the sorted values more evenly."""
    x = positions(values)
    if not is_numeric(values) or len(x) == 1:
        axes.set_xlim(x[0] - 0.5, x[-1] + 0.5)
        return
    logs = np.log10(x[x > 0])
    if x[0] >= 0 and len(logs) > 1:
        step = float(np.median(np.diff(logs)))
        if x[0] == 0:
            # Zero lies one usual step before the smallest positive value.
            logs = np.append(logs[0] - step, logs)
        if _unevenness(logs) < _unevenness(x):
            if x[0] == 0:
                axes.set_xscale("symlog", linthresh=x[1], linscale=0.9 * step)
            else:
                axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(*padded_limits(axes.xaxis, x[0], x[-1], 0.05, 0.05))


def _unevenness(x: np.ndarray) -> float:
    """Sum the squared gaps, as shares of the range. Equal gaps give the smallest sum."""
    return np.square(np.diff(x) / (x[-1] - x[0])).sum().round(9)


def set_log_y_scale(axes: Axes, decades: float) -> None:
    if decades < 2:
        multiples = [1.0, 2.0, 5.0]
    elif decades < 3:
        multiples = [1.0, 3.0]
    else:
        multiples = [1.0]
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=multiples, numticks=6))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def padded_limits(
    axis: Axis, low: float, high: float, below: float, above: float
) -> tuple[float, float]:
    """Widen a range by the shares `below` and `above` of its length on the axis's scale."""
    transform = axis.get_transform()
    start, stop = transform.transform(np.array([low, high], float))
    span = stop - start
    if span <= 1e-9 * abs(stop):
        span = abs(stop) or 1
    padded = np.array([start - below * span, stop + above * span])
    low, high = transform.inverted().transform(padded)
    return low, high


def slanted_height(values: list[Any]) -> float:
    """Estimate the height in inches of the values' tick labels, if they are slanted."""
    longest = max(len(_tick_label(value)) for value in values)
    return longest * CHARACTER_WIDTH * np.sin(np.radians(_SLANT_DEGREES))


def slanted_overhang(values: list[Any], inches: float) -> float:
    """Estimate how far slanted tick labels stick out to the left of an axis `inches` long."""
    widths = CHARACTER_WIDTH * np.array([len(_tick_label(value)) for value in values])
    ticks = inches * (np.arange(len(values)) + 0.5) / len(values)
    return max(0, np.max(widths * np.cos(np.radians(_SLANT_DEGREES)) - ticks))


def label_values(
    axis: Axis, x: np.ndarray, values: list[Any], inches: float, slanted: bool
) -> None:
    """Put ticks at the first and last of `x`, and at as many others as fit in `inches`."""
    labels = [_tick_label(value) for value in values]
    widths = [LINE_HEIGHT if slanted else CHARACTER_WIDTH * len(label) + 0.07 for label in labels]
    transform = axis.get_transform()
    span = np.ptp(transform.transform(axis.get_view_interval()))
    centres = transform.transform(x) * inches / span

    def are_apart(i: int, j: int) -> bool:
        return bool(abs(centres[i] - centres[j]) >= (widths[i] + widths[j]) / 2)

    last = len(x) - 1
    kept = [0]
    for i in range(1, last + 1):
        if i == last or (are_apart(i, kept[-1]) and are_apart(i, last)):
            kept.append(i)
    slant: dict[str, Any] = {}
    if slanted:
        slant = {"rotation": _SLANT_DEGREES, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(x[kept], [labels[i] for i in kept], **slant)


def _tick_label(value: Any) -> str:
    return shorten(value_text(value), 22)
