"""The scales of the axes of a figure of measures."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from dmlsweep.report.figures.sheet import CHARACTER
from dmlsweep.report.figures.style import LARGEST, shorten
from dmlsweep.report.measures import RATES
from dmlsweep.report.scenarios import numeric, value_text


def stack(lines: Iterable[pd.DataFrame], column: str) -> np.ndarray:
    return np.array([r[column] if column in r else np.full(len(r), np.nan) for r in lines], float)


def median(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else 0


def reach(values: np.ndarray, sd: np.ndarray, measure: str) -> float:
    """The size beyond which a value would flatten the others, and is put at the edge instead."""
    sizes = np.sort(np.abs(values[np.abs(values) <= LARGEST]))
    if measure in RATES or not sizes.any():
        return LARGEST
    usual, power = sizes[(len(sizes) - 1) * 3 // 4], 2 if measure in ("variance", "mse") else 1
    far = max(10 * usual, 3 * median(sd)) if measure.endswith("bias") else usual * 4**power
    # A steady rise is a trend, however far it goes. Only a jump is wild.
    jumps = (sizes[1:] > far) & (sizes[1:] > 2.5**power * sizes[:-1]) & (sizes[:-1] > 0)
    return sizes[:-1][jumps].min(initial=LARGEST)


def positions(values: list[Any]) -> np.ndarray:
    return np.array(values, float) if numeric(values) else np.arange(len(values), dtype=float)


def scale_across(axes: Axes, values: list[Any]) -> None:
    """Linear or logarithmic, whichever spreads the values more evenly."""
    x = positions(values)
    if not numeric(values) or len(x) == 1:
        axes.set_xlim(x[0] - 0.5, x[-1] + 0.5)
        return
    if x[0] >= 0 and len(logs := np.log10(x[x > 0])) > 1:
        # A zero lies one usual step before the smallest positive value.
        step = float(np.median(np.diff(logs)))
        if _unevenness(logs if x[0] else np.append(logs[0] - step, logs)) < _unevenness(x):
            scale = {"value": "symlog", "linthresh": x[1], "linscale": step * 0.9}
            axes.set_xscale(**({"value": "log"} if x[0] else scale))
            axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(*padded(axes.xaxis, x[0], x[-1], 0.05, 0.05))


def _unevenness(x: np.ndarray) -> float:
    return np.square(np.diff(x) / (x[-1] - x[0])).sum().round(9)


def scale_logarithmically(axes: Axes, decades: float) -> None:
    axes.set_yscale("log")
    subs = (1, 2, 5) if decades < 2 else (1, 3) if decades < 3 else (1,)
    axes.yaxis.set_major_locator(LogLocator(subs=subs, numticks=6))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def padded(axis: Axis, low: float, high: float, below: float, above: float) -> tuple[float, float]:
    """Limits with these shares of the range to spare, on the axis's own scale."""
    transform = axis.get_transform()
    start, stop = transform.transform(np.array([low, high], float))
    span = stop - start
    span = span if span > 1e-9 * abs(stop) else abs(stop) or 1
    start, stop = transform.inverted().transform(
        np.array([start - below * span, stop + above * span])
    )
    return start, stop


def label_values(
    axis: Axis, x: np.ndarray, values: list[Any], inches: float, slanted: bool
) -> None:
    """Label as many of the swept values as fit."""
    labels = [shorten(value_text(value), 22) for value in values]
    room = [0.14 if slanted else CHARACTER * len(label) + 0.07 for label in labels]
    transform = axis.get_transform()
    at = transform.transform(x) * inches / np.ptp(transform.transform(axis.get_view_interval()))

    def apart(i: int, j: int) -> bool:
        return bool(abs(at[i] - at[j]) >= (room[i] + room[j]) / 2)

    kept, last = [0], len(x) - 1
    for i in range(1, last):
        if apart(i, kept[-1]) and apart(i, last):
            kept.append(i)
    kept = sorted({*kept, last})
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(x[kept], [labels[i] for i in kept], **(slant if slanted else {}))
