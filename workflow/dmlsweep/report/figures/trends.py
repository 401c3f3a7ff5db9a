"""Measures against a swept parameter, as lines with Monte Carlo bands and as heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from dmlsweep.report.figures.sheet import CHARACTER, LINE, Sheet
from dmlsweep.report.figures.style import GUIDE, Look, brief, handle, shorten, wrap
from dmlsweep.report.measures import Z95, wilson
from dmlsweep.report.scenarios import value_text

NAMES = {
    "bias": "Mean bias",
    "median_bias": "Median bias",
    "variance": "Variance",
    "sd": "SD",
    "rejection": "Rejection rate",
}
_TARGETS = {"bias": 0, "median_bias": 0, "rejection": 0.05}
# For each estimator, its row of the summary at each value of the axis; blank where it has none.
Lines = dict[str, pd.DataFrame]


def lines(
    columns: list[tuple[str, Lines]],
    axis: str,
    values: list[Any],
    measures: Sequence[str],
    looks: dict[str, Look],
) -> Sheet:
    """A row of panels for each measure. Columns with different estimators get a legend each."""
    keys = [[handle(label, **looks[label]._asdict()) for label in part] for _, part in columns]
    shared = all(list(part) == list(columns[0][1]) for _, part in columns)
    marks = []
    if any(_missing(rows).any() for _, part in columns for rows in part.values()):
        marks.append(handle("no estimate", color="#555555", marker="x", linestyle=""))
    x, text = _positions(values), not all(type(value) in (int, float) for value in values)
    longest = max(len(shorten(value_text(value), 22)) for value in values) if text else 0
    stacked = 0 if shared else LINE * max(map(len, keys))
    sheet = Sheet(
        len(measures),
        len(columns),
        (max(1.75 if shared else 2.2, 0.3 * min(len(values), 20) * text), 1.25),
        top=0.3 if shared else stacked + 0.15,
        bottom=0.55 + 0.028 * longest,
        legend=[*(keys[0] if shared else []), *marks],
    )
    for column, (title, part) in enumerate(columns):
        if not shared:
            left, top = sheet.corner(0, column)
            sheet.legend(keys[column], left - 0.1, top - stacked - 0.12)
        for row, measure in enumerate(measures):
            last = row == len(measures) - 1
            xlabel = shorten(axis, 30) if last and not text else ""
            axes = sheet.axes(row, column, xlabel, "" if column else NAMES[measure])
            _panel(axes, x, part, measure, looks, text)
            _ticks(axes.xaxis, x, values, sheet.panel[0], slanted=text)
            if not last:
                axes.tick_params(labelbottom=False)
            if not row:
                axes.set_title(shorten(title, 30))
    return sheet


def _missing(rows: pd.DataFrame) -> np.ndarray:
    return ((rows["replications"] == 0) & (rows["failed"] + rows["infeasible"] > 0)).to_numpy()


def _positions(values: list[Any]) -> np.ndarray:
    """From 0 to 1, on whichever of a linear and a logarithmic scale spreads the values better."""
    if not all(type(value) in (int, float) for value in values):
        return np.linspace(0, 1, len(values))
    x = np.array(values, float)
    scales = [x]
    if x[0] >= 0:
        # A zero lies one usual step before the smallest positive value.
        logs = np.log(x[x > 0])
        step = np.median(np.diff(logs)) if len(logs) > 1 else 1
        scales.append(logs if x[0] else np.append(logs[0] - step, logs))
    scales = [(scale - scale[0]) / (scale[-1] - scale[0]) for scale in scales]
    return min(scales, key=lambda scale: np.square(np.diff(scale)).sum().round(9))


def _ticks(axis: Axis, x: np.ndarray, values: list[Any], inches: float, slanted: bool) -> None:
    """Label as many of the swept values as fit."""
    labels = [shorten(value_text(value), 22) for value in values]
    room = [0.14 if slanted else CHARACTER * len(label) + 0.07 for label in labels]
    unit = inches / np.ptp(axis.get_view_interval())

    def apart(i: int, j: int) -> bool:
        return bool(abs(x[i] - x[j]) * unit >= (room[i] + room[j]) / 2)

    kept, last = [0], len(x) - 1
    for i in range(1, last):
        if apart(i, kept[-1]) and apart(i, last):
            kept.append(i)
    kept.append(last)
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(x[kept], [labels[i] for i in kept], **(slant if slanted else {}))


def _reach(values: np.ndarray, sd: np.ndarray, measure: str) -> float:
    """The size beyond which a value would flatten the others, and is put at the edge instead."""
    sizes = np.sort(np.abs(values[np.isfinite(values)]))
    if measure == "rejection" or not sizes.any():
        return np.inf
    usual, power = sizes[(len(sizes) - 1) * 3 // 4], 2 if measure == "variance" else 1
    reach = usual * 4**power
    if measure.endswith("bias"):
        reach = max(10 * usual, 3 * _median(sd))
    # A steady rise is a trend, however far it goes. Only a jump is wild.
    jumps = (sizes[1:] > reach) & (sizes[1:] > 2.5**power * sizes[:-1]) & (sizes[:-1] > 0)
    return sizes[:-1][jumps].min(initial=np.inf)


def _median(values: np.ndarray) -> float:
    return float(np.nanmedian(values)) if np.isfinite(values).any() else 0


def _stack(part: Lines, column: str) -> np.ndarray:
    return np.array([rows[column].to_numpy(float) for rows in part.values()])


def _panel(
    axes: Axes, x: np.ndarray, part: Lines, measure: str, looks: dict[str, Look], text: bool
) -> None:
    y, band = _stack(part, measure), Z95 * _stack(part, f"{measure}_mcse")
    wild = np.abs(y) > _reach(y, _stack(part, "sd"), measure)
    tame = np.where(wild, np.nan, y)
    lowers, uppers = tame - band, tame + band
    if measure == "rejection":
        lowers, uppers = wilson(y, _stack(part, "replications"))
        ends = np.r_[0, 0.1, uppers.ravel()]
    else:
        # A wild estimate's wide band may run off the panel.
        margin = np.fmin(band, 2 * _median(band)).ravel()
        ends = np.r_[tame.ravel() - margin, tame.ravel() + margin]
        ends = np.r_[ends, 0] if measure.endswith("bias") else ends.clip(0)
    low, high = (np.nanmin(ends), np.nanmax(ends)) if np.isfinite(ends).any() else (0, 1)
    span = (high - low) or high or 1
    low -= span * (0.2 if (wild & (y < 0)).any() else 0.06)
    high += span * (0.2 if (wild & (y > 0)).any() else 0.06)
    edge = 0.5 / (len(x) - 1) if text else 0.05
    axes.set(xlim=(-edge, 1 + edge), ylim=(low, high))
    if measure in _TARGETS:
        axes.plot([-1, 2], [_TARGETS[measure]] * 2, **GUIDE)
    for i, (label, rows) in enumerate(part.items()):
        look, lower, upper = looks[label], lowers[i], uppers[i]
        if text:
            at = x + 1.4 * edge * ((i + 0.5) / len(part) - 0.5)
            axes.vlines(at, lower, upper, color=look.color, linewidth=0.8)
            axes.plot(at, tame[i], **look._replace(linestyle="")._asdict())
        else:
            at = x
            axes.fill_between(at, lower, upper, color=look.color, alpha=0.13, linewidth=0)
            axes.plot(at, tame[i], **look._asdict())
        for marker, where, level in (
            ("^", wild[i] & (y[i] > 0), high),
            ("v", wild[i] & (y[i] < 0), low),
            ("x", _missing(rows), low),
        ):
            if where.any():
                levels = np.full(where.sum(), level)
                axes.plot(
                    at[where], levels, marker, color=look.color, ms=4.5, clip_on=False, zorder=5
                )
        if wild[i].any():
            worst = np.nanargmax(np.abs(y[i]))
            up = y[i, worst] > 0
            axes.annotate(
                brief(y[i, worst]),
                (at[worst], high if up else low),
                (0, -7 if up else 6),
                textcoords="offset points",
                ha="center",
                va="center",
                size=6,
                color=look.color,
            )


def heat_maps(part: Lines, across: tuple[str, list[Any]], down: tuple[str, list[Any]]) -> Sheet:
    """Each estimator's rows run through `across` for one value of `down` after another."""
    shape = (len(down[1]), len(across[1]))
    colours = {"bias": "RdBu_r", "sd": "Purples", "rejection": "Oranges"}
    cell = np.clip(0.08 + CHARACTER * max(len(value_text(value)) for value in across[1]), 0.29, 0.4)
    size = (float(np.clip(cell * shape[1], 1.3, 2.4)), float(np.clip(0.2 * shape[0], 1, 2)))
    labels = [shorten(value_text(value), 14) for value in down[1]]
    left = 0.45 + CHARACTER * max(map(len, labels))
    slanted = any(isinstance(value, str) for value in across[1])
    bottom = 1.2 if slanted else 0.58
    sheet = Sheet(3, len(part), size, (0.1, 0.14), left, top=0.35, bottom=bottom, right=0.95)
    for row, (measure, colour) in enumerate(colours.items()):
        values = _stack(part, measure)
        reach = _reach(values, _stack(part, "sd"), measure)
        top = np.abs(values[np.abs(values) <= reach]).max(initial=0) or 1
        top = 1 if measure == "rejection" else top
        for column, label in enumerate(part):
            last = row == len(colours) - 1
            xlabel = shorten(across[0], 20) if last and not slanted else ""
            axes = sheet.axes(row, column, xlabel, "" if column else shorten(down[0], 18))
            axes.yaxis.set_label_coords((0.25 - left) / sheet.panel[0], 0.5)
            grid = values[column].reshape(shape)
            mesh = axes.pcolormesh(grid, cmap=colour, vmin=-top * (measure == "bias"), vmax=top)
            axes.set(facecolor="#CCCCCC", xticks=[], yticks=[])
            if last:
                _ticks(axes.xaxis, np.arange(shape[1]) + 0.5, across[1], sheet.panel[0], slanted)
            if not column:
                step = -(-shape[0] // 12)
                axes.set_yticks(np.arange(shape[0])[::step] + 0.5, labels[::step])
            if not row:
                axes.set_title(wrap(label, int(sheet.panel[0] / 0.065)))
            if shape[0] <= 10 and shape[1] <= 8:
                _write_values(axes, grid, top)
        x, y = sheet.corner(row, len(part))
        bar = sheet.figure.colorbar(
            mesh,
            sheet.place(x, y, 0.09, size[1]),
            extend="both" if (np.abs(values) > top).any() else "neither",
            label=NAMES[measure],
        )
        bar.outline.set_visible(False)
    return sheet


def _write_values(axes: Axes, grid: np.ndarray, top: float) -> None:
    for (i, j), value in np.ndenumerate(grid):
        text = "–" if np.isnan(value) else brief(value)
        if abs(value) < 1 and top >= 0.005:
            text = f"{value:z.{2 if top > 0.5 else 3}f}".replace("0.", ".")
        colour = "white" if abs(value) > 0.6 * top else "black"
        axes.text(
            j + 0.5,
            i + 0.5,
            text.replace("-", "−"),
            size=5.5,
            color=colour,
            ha="center",
            va="center",
        )
