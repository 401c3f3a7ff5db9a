"""Measures against a parameter or an option, as curves with 95% Monte Carlo bands.

`draw` is what the public `dmlsweep.report.figure` runs, and it makes every such figure of the
report. Each measure has a row of panels. These run through whatever else varies and, if the
estimators are too many for one panel, through groups of them.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from dmlsweep.errors import InputError
from dmlsweep.report.figures import scales
from dmlsweep.report.figures.looks import Look, Looks, legend_entry
from dmlsweep.report.figures.panels import PanelGrid, even_chunks, grid_shape, legend_width
from dmlsweep.report.figures.style import (
    BAND,
    LINE_HEIGHT,
    REFERENCE_LINE,
    brief_number,
    display,
    shorten,
    wrap,
)
from dmlsweep.report.measures import RATES, Z95, mcse_of, wilson_interval
from dmlsweep.report.scenarios import describe, is_numeric
from dmlsweep.report.selection import CellSelection, PanelLayout

# More curves than this cannot be told apart in one panel, and are split into groups.
MOST_IN_A_PANEL = 8
# One colour scheme has this many colours.
GROUP_SIZE = 6
# More panels side by side would not fit a screen.
MOST_COLUMNS = 6
# A larger figure would be unreadable, and slow to draw.
MOST_CURVES = 60
MOST_PANELS = 144
# These measures get a logarithmic scale if they span more than a factor of ten.
_POSITIVE = {"sd", "variance", "mse", "rmse", "model_se", "length", "median_length", "seconds"}


class TrendCurve(NamedTuple):
    name: str
    look: Look
    # The summary's row at each value of the x axis, which is blank if the study has no such cell.
    rows: pd.DataFrame

    @property
    def lacks_estimate(self) -> np.ndarray:
        """(values,): whether the cell was run, and no replication gave an estimate."""
        rows = self.rows
        return ((rows["replications"] == 0) & (rows["failed"] + rows["infeasible"] > 0)).to_numpy()

    def legend_entry(self) -> Line2D:
        return legend_entry(self.name, **self.look._asdict())


class TrendPanel(NamedTuple):
    title: str
    curves: list[TrendCurve]


def draw(
    selection: CellSelection,
    measures: str | Sequence[str],
    against: str,
    looks: Looks,
    clip_outliers: bool = False,
    share_scale: bool = True,
) -> PanelGrid:
    """Draw the selected cells' measures against a parameter or an option.

    With `clip_outliers`, a value that would flatten the others is marked at its panel's edge. The
    report asks for that, as its reader cannot adjust the limits. With `share_scale`, all panels
    of a measure have the same y axis.
    """
    headings = selection.measures(measures)
    layout = selection.lay_out(against)
    panels, groups = _panels(selection.summary, layout, list(headings), looks)
    values = layout.values
    # An axis of names has no label, and a group "1" or a bare "True" does not explain itself.
    if not is_numeric(values) and any(
        isinstance(v, bool) or not str(v)[:1].isalpha() for v in values
    ):
        values = [describe({against: value}) for value in values]

    grid, all_axes = _empty_grid(panels, groups, [*headings.values()], against, values, share_scale)
    level = selection.results.level
    for measure, row in zip(headings, all_axes, strict=True):
        if share_scale:
            _draw_measure(row, panels, values, measure, level, clip_outliers)
        else:
            for axes, panel in zip(row, panels, strict=True):
                _draw_measure([axes], [panel], values, measure, level, clip_outliers)
    return grid


def split_into_groups(names: list[str], oracles: set[str]) -> list[list[str]]:
    """Split curves over panels. A lone oracle joins every group, and several form their own."""
    if len(names) <= MOST_IN_A_PANEL:
        return [names]
    oracle_names = [name for name in names if name in oracles]
    other_names = [name for name in names if name not in oracles]
    size = max(GROUP_SIZE, ceil(len(names) / (MOST_COLUMNS - 1)))
    if len(oracle_names) == 1:
        return [group + oracle_names for group in even_chunks(other_names, size)]
    return even_chunks(other_names, size) + even_chunks(oracle_names, size)


def _panels(
    summary: pd.DataFrame, layout: PanelLayout, measures: list[str], looks: Looks
) -> tuple[list[TrendPanel], int]:
    """Return the panels of one measure, and the number of groups through which they cycle."""
    estimators = {}
    for in_panel in layout.panels.values():
        estimators.update(in_panel)
    if len(estimators) > MOST_CURVES:
        raise InputError(
            f"{len(estimators)} lines are more than {MOST_CURVES}; choose `estimators`"
        )
    oracles = {name for name, cells in estimators.items() if cells.series in looks.oracles}
    groups = split_into_groups(list(estimators), oracles)
    count = len(layout.panels) * len(groups) * len(measures)
    if count > MOST_PANELS:
        raise InputError(
            f"{count} panels are more than {MOST_PANELS}. Choose among them with `where`; the "
            f"first is {next(iter(layout.panels))}"
        )
    counts = ["intervals", "replications", "failed", "infeasible"]
    summary = summary.filter(dict.fromkeys([*measures, *map(mcse_of, measures), "sd", *counts]))

    def curve(name: str, title: str) -> TrendCurve:
        anywhere = estimators[name]
        here = layout.panels[title].get(name, anywhere._replace(cells={}))
        look = looks[anywhere.series]
        # An estimator without the option is a horizontal line, with no points.
        if None in anywhere.cells and _are_joined(layout.values):
            look = look._replace(marker="")
        rows = summary.reindex(here.rows(layout.values))
        return TrendCurve(display(name, here.label), look, rows)

    panels = []
    for title in layout.panels:
        for group in groups:
            panels.append(TrendPanel(title, [curve(name, title) for name in group]))
    return panels, len(groups)


def _are_joined(values: list[Any]) -> bool:
    """Say whether points at these values are joined by lines."""
    return is_numeric(values) and len(values) > 1


def _slots(measures: int, panels: int, groups: int) -> np.ndarray:
    """Return (measures, panels, 2): the row and the column of each panel in the figure."""
    measure, panel = np.indices((measures, panels))
    if panels == 1:
        # The measures stand side by side, and four of them make a square.
        return np.dstack(np.divmod(measure, 2 if measures == 4 else 3))
    # Too many panels wrap into further blocks of rows, with each group always in the same columns.
    columns = groups * grid_shape(panels // groups, max(1, MOST_COLUMNS // groups))[1]
    block, column = np.divmod(panel, columns)
    return np.dstack([block * measures + measure, column])


def _empty_grid(
    panels: list[TrendPanel],
    groups: int,
    headings: list[str],
    against: str,
    values: list[Any],
    share_scale: bool,
) -> tuple[PanelGrid, list[list[Axes]]]:
    """Return a grid with its labels, legends and x axes, and each measure's panels in it."""
    slots = _slots(len(headings), len(panels), groups)
    rows, columns = (int(last) + 1 for last in slots.max(axis=(0, 1)))
    side_by_side = len(panels) == 1
    slanted = not is_numeric(values)
    label_every_row = rows > len(headings) or side_by_side
    label_every_column = side_by_side or not share_scale

    # One group has its legend in the header. Several have theirs above their columns.
    legends = [[curve.legend_entry() for curve in panel.curves] for panel in panels[:groups]]
    header = list(legends[0]) if groups == 1 else []
    if any(curve.lacks_estimate.any() for panel in panels for curve in panel.curves):
        header.append(legend_entry("no estimate", color="#555555", marker="x", linestyle=""))

    # Sizes in inches: first of the area within a panel's axes, then of the text around it.
    width = 1.75 if groups == 1 else max(2.2, *map(legend_width, legends))
    if slanted:
        width = max(width, 0.3 * min(len(values), 20))
    height = 1.2
    if rows == 1:
        height = 2.4 if columns == 1 else 1.7
    titles = [wrap(panel.title, int(width / 0.065)) for panel in panels]
    title_height = LINE_HEIGHT * max(len(title.splitlines()) for title in titles)
    text_height = title_height + 0.15 + (scales.slanted_height(values) if slanted else 0.15)
    if label_every_row:
        text_height *= rows
    if groups > 1:
        text_height += LINE_HEIGHT * (max(map(len, legends)) + 1)
    text_width = 0.2 + 0.4 * (columns if label_every_column else 1)
    if side_by_side:
        text_width = 0.6 * columns
    if slanted:
        text_width += columns * scales.slanted_overhang(values, width)
    margins = (text_width, text_height)
    grid = PanelGrid(rows, columns, (width + 0.18, height + 0.16), margins, header)

    all_axes = []
    for i, heading in enumerate(headings):
        measure_axes = []
        for title, (row, column) in zip(titles, slots[i], strict=True):
            show_x = label_every_row or row == rows - 1
            xlabel = shorten(against, 30) if show_x and not slanted else ""
            ylabel = wrap(heading, 22) if side_by_side or column == 0 else ""
            axes = grid.add_panel(row, column, xlabel, ylabel)
            axes.tick_params(labelbottom=show_x, labelleft=label_every_column or column == 0)
            scales.set_parameter_scale(axes, values)
            x = scales.positions(values)
            scales.label_values(axes.xaxis, x, values, grid.panel_width - 0.18, slanted)
            if i == 0:
                axes.set_title(title)
            if row == 0 and groups > 1:
                above = offset_copy(axes.transAxes, grid.figure, y=title_height + 0.05)
                entries = legends[column % groups]
                axes.legend(handles=entries, loc="lower left").set_bbox_to_anchor((0, 1), above)
            measure_axes.append(axes)
        all_axes.append(measure_axes)
    return grid, all_axes


def _ideal_value(measure: str, level: float) -> float:
    """Return what an unbiased estimator with valid intervals gives, or NaN if nothing is implied.

    For power, that is its value when the effect is zero.
    """
    if measure in ("coverage", "be_coverage"):
        return level
    if measure in ("rejection", "power"):
        return 1 - level
    if measure in ("bias", "median_bias", "model_se_error"):
        return 0
    return np.nan


def _draw_measure(
    all_axes: list[Axes],
    panels: list[TrendPanel],
    values: list[Any],
    measure: str,
    level: float,
    clip_outliers: bool,
) -> None:
    """Draw one measure in panels that share a y axis. Arrays are (curves, values)."""
    frames = [curve.rows for panel in panels for curve in panel.curves]
    y = scales.stack(frames, measure)
    threshold = scales.LARGEST
    if clip_outliers:
        threshold = scales.outlier_threshold(y, scales.stack(frames, "sd"), measure)
    off_scale = np.abs(y) > threshold
    on_scale = np.where(off_scale, np.nan, y)

    if measure in RATES:
        lower, upper = wilson_interval(y, scales.stack(frames, "intervals"))
        in_view = [lower, upper]
    else:
        half_width = Z95 * scales.stack(frames, mcse_of(measure))
        lower, upper = on_scale - half_width, on_scale + half_width
        # An unusually wide band may run off the panel.
        usual = np.fmax(2 * scales.finite_median(half_width), 0.1 * np.abs(on_scale))
        margin = np.nan_to_num(np.fmin(half_width, usual))
        in_view = [on_scale - margin, on_scale + margin]
    ideal = _ideal_value(measure, level)
    _share_y_axis(all_axes, measure, np.append(in_view, ideal), on_scale, y[off_scale])

    low, high = all_axes[0].get_ylim()
    lower, upper = np.clip([lower, upper], low - (high - low), high + (high - low))
    by_curve = zip(y, off_scale, lower, upper, strict=True)
    for axes, panel in zip(all_axes, panels, strict=True):
        if not np.isnan(ideal):
            axes.axhline(ideal, **REFERENCE_LINE)
        for i, curve in enumerate(panel.curves):
            x = scales.positions(values)
            if not is_numeric(values):
                # At a name, the estimators' points stand next to each other.
                x += 0.7 * ((i + 0.5) / len(panel.curves) - 0.5)
            _draw_curve(axes, curve, x, _are_joined(values), *next(by_curve))


def _share_y_axis(
    all_axes: list[Axes], measure: str, in_view: np.ndarray, y: np.ndarray, outliers: np.ndarray
) -> None:
    """Give the panels one y axis that spans `in_view`, and whose scale suits the points `y`."""
    first, *others = all_axes
    in_view = in_view[np.isfinite(in_view)]
    y = y[np.isfinite(y)]
    if measure == "power":
        in_view = np.append(in_view, [0, 1])
    if measure in _POSITIVE:
        in_view = in_view.clip(0)
        if len(y) and y.max() > 10 * y.min() > 0:
            for axes in all_axes:
                scales.set_log_y_scale(axes, decades=np.log10(y.max() / y.min()))
            in_view = in_view.clip(y.min() / 2)
    low, high = (in_view.min(), in_view.max()) if len(in_view) else (0, 1)
    # An outlier's value is written at the edge, which takes room.
    below = 0.2 if (outliers < 0).any() else 0.06
    above = 0.2 if (outliers > 0).any() else 0.06
    first.set_ylim(*scales.padded_limits(first.yaxis, low, high, below, above))
    for axes in others:
        axes.sharey(first)


def _draw_curve(
    axes: Axes,
    curve: TrendCurve,
    x: np.ndarray,
    joined: bool,
    y: np.ndarray,
    off_scale: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """Draw one estimator with its band, and its marks at the edges. Arrays are (values,)."""
    look = curve.look
    # A value at which the estimator was never run leaves no gap in its curve.
    ran = curve.rows["replications"].notna().to_numpy()
    if joined and ran.sum() > 1:
        axes.fill_between(x[ran], lower[ran], upper[ran], color=look.color, **BAND)
    else:
        axes.vlines(x, lower, upper, color=look.color, linewidth=0.8)
        look = look._replace(linestyle="")
    on_scale = np.where(off_scale, np.nan, y)
    axes.plot(x[ran], on_scale[ran], label=shorten(curve.name, 200), **look._asdict())

    low, high = axes.get_ylim()
    for marker, where, edge in (
        ("^", off_scale & (y > 0), high),
        ("v", off_scale & (y < 0), low),
        ("x", curve.lacks_estimate, low),
    ):
        if where.any():
            edges = np.full(where.sum(), edge)
            axes.plot(x[where], edges, marker, color=look.color, ms=4.5, clip_on=False, zorder=5)
    if off_scale.any():
        largest = np.nanargmax(np.abs(y))
        edge, step = (high, -7) if y[largest] > 0 else (low, 6)
        axes.annotate(
            brief_number(y[largest]),
            (x[largest], edge),
            # Each curve's number stands one step further in than the last one's.
            xytext=(0, step * (1 + len(axes.texts))),
            textcoords="offset points",
            annotation_clip=False,
            ha="center",
            va="center",
            size=6,
            color=look.color,
        )
