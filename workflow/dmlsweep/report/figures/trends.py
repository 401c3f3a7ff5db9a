"""Measures against a parameter or an option, as lines with Monte Carlo bands."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmlsweep.errors import InputError
from dmlsweep.report.figures import scales
from dmlsweep.report.figures.sheet import Sheet, line_height
from dmlsweep.report.figures.style import (
    GUIDE,
    LARGEST,
    Look,
    Looks,
    brief,
    chunks,
    display,
    handle,
    shorten,
    wrap,
)
from dmlsweep.report.measures import RATES, Z95, mcse_of, wilson
from dmlsweep.report.scenarios import describe, numeric, value_text
from dmlsweep.report.selection import CellSelection

# More lines than TOGETHER are split over panels of GROUP, side by side and on one scale.
TOGETHER, GROUP, COLUMNS = 8, 6, 6
MOST_LINES, MOST_PANELS = 60, 144
# Sizes get a logarithmic scale once the largest is this many times the smallest.
_LOGARITHMIC_FROM = 10
_SIZES = {"sd", "variance", "mse", "rmse", "model_se", "length", "median_length", "seconds"}


class Curve(NamedTuple):
    """`rows` has the summary's row at each value of the axis; blank where there is none."""

    name: str
    look: Look
    rows: pd.DataFrame


class Panel(NamedTuple):
    title: str
    curves: list[Curve]


def groups(names: list[str], oracles: set[str]) -> list[list[str]]:
    """Few enough lines for a panel. A lone oracle joins every group; several form their own."""
    if len(names) <= TOGETHER:
        return [names]
    limits = [name for name in names if name in oracles]
    rivals = [name for name in names if name not in oracles]
    size = max(GROUP, -(-len(names) // (COLUMNS - 1)))
    if len(limits) == 1:
        return [group + limits for group in chunks(rivals, size)]
    return chunks(rivals, size) + chunks(limits, size)


def draw(
    selection: CellSelection,
    measures: str | Sequence[str],
    against: str,
    looks: Looks | None = None,
    for_report: bool = False,
    one_scale: bool = True,
) -> Sheet:
    """What `dmlsweep.report.figure` returns, and what the report shows."""
    headings, (values, places) = selection.measures(measures), selection.lay_out(against)
    looks = looks or Looks(selection.results)
    every = {name: line for part in places.values() for name, line in part.items()}
    if len(every) > MOST_LINES:
        raise InputError(f"{len(every)} lines are more than {MOST_LINES}; choose `estimators`")
    split = groups(list(every), {name for name in every if every[name].series in looks.oracles})
    if (count := len(places) * len(split) * len(headings)) > MOST_PANELS:
        raise InputError(
            f"{count} panels are more than {MOST_PANELS}. Choose among them with `where`; the "
            f"first is {next(iter(places))}"
        )
    wanted = [*headings, *map(mcse_of, headings), "sd", "intervals"]
    wanted += ["replications", "failed", "infeasible"]
    summary = selection.summary.filter(dict.fromkeys(wanted))

    def curve(name: str, place: str) -> Curve:
        line = places[place].get(name) or every[name]._replace(cells={})
        look = looks[every[name].series]
        # An estimator without the option is a level line, with no points of its own.
        level = None in every[name].cells and numeric(values) and len(values) > 1
        rows = summary.reindex(line.rows(values))
        return Curve(display(name, line.label), look._replace(marker="") if level else look, rows)

    panels = [Panel(at, [curve(name, at) for name in group]) for at in places for group in split]
    level, ticks = selection.results.level, values
    # An axis of names has no label, and a group "1" or a bare "True" does not explain itself.
    if not numeric(values) and any(isinstance(v, bool) or not str(v)[:1].isalpha() for v in values):
        ticks = [describe({against: value}) for value in values]
    return lines(panels, len(split), against, ticks, headings, level, for_report, one_scale)


def lines(
    panels: list[Panel],
    kinds: int,
    axis: str,
    values: list[Any],
    headings: Mapping[str, str],
    level: float,
    for_report: bool = True,
    one_scale: bool = True,
) -> Sheet:
    """The panels take turns among `kinds` sets of curves.

    Nobody can adjust a figure of the report, so there a wild value is kept off the scale.
    """
    keys = [[handle(c.name, **c.look._asdict()) for c in panel.curves] for panel in panels[:kinds]]
    marks = []
    if any(_missing(curve.rows).any() for panel in panels for curve in panel.curves):
        marks.append(handle("no estimate", color="#555555", marker="x", linestyle=""))
    slots = _slots(len(headings), len(panels), kinds)
    rows, columns = (int(count) + 1 for count in slots.max(axis=(0, 1)))
    alone, text = len(panels) == 1, not numeric(values)
    slant = 0.028 * max(len(shorten(value_text(value), 22)) for value in values) * text
    title = 0.28 * any(panel.title for panel in panels)
    stacked = max(line_height(key) * len(key) for key in keys) * (kinds > 1)
    # Rows stand apart where each needs the values below it, or a title above.
    apart = rows > len(headings) or (alone and columns > 1)
    sheet = Sheet(
        rows,
        columns,
        (
            max(1.75 if kinds == 1 else 2.2, 0.3 * min(len(values), 20) * text),
            2.4 if rows * columns == 1 else 1.7 if rows == 1 else 1.2,
        ),
        (0.85 if alone else 0.18 if one_scale else 0.5, 0.45 + slant + title if apart else 0.16),
        left=0.8,
        top=stacked + title + 0.12,
        bottom=0.55 + slant,
        legend=[*(keys[0] if kinds == 1 else []), *marks],
        titled=for_report,
    )
    for column in range(columns * (kinds > 1)):
        left, top = sheet.corner(0, column)
        sheet.legend(keys[column % kinds], left - 0.1, top - stacked - title - 0.1)
    for i, (measure, heading) in enumerate(headings.items()):
        across = []
        for panel, (row, column) in zip(panels, slots[i], strict=True):
            foot, first = apart or row == rows - 1, alone or not column
            xlabel = shorten(axis, 30) if foot and not text else ""
            axes = sheet.axes(row, column, xlabel, wrap(heading, 22) if first else "")
            scales.scale_across(axes, values)
            scales.label_values(axes.xaxis, scales.positions(values), values, sheet.panel[0], text)
            axes.tick_params(labelbottom=foot, labelleft=first or not one_scale)
            if not i:
                axes.set_title(wrap(panel.title, int(sheet.panel[0] / 0.065)))
            across.append(axes)
        for some in [slice(None)] if one_scale else [slice(j, j + 1) for j in range(len(panels))]:
            _measure(across[some], panels[some], values, measure, level, for_report)
    return sheet


def _slots(measures: int, panels: int, kinds: int) -> np.ndarray:
    """The row and the column of each measure's panels."""
    measure, panel = np.indices((measures, panels))
    if panels == 1:
        return np.dstack(np.divmod(measure, 2 if measures == 4 else 3))
    columns = kinds * len(chunks(list(range(panels // kinds)), max(1, COLUMNS // kinds))[0])
    return np.dstack([panel // columns * measures + measure, panel % columns])


def _missing(rows: pd.DataFrame) -> np.ndarray:
    return ((rows["replications"] == 0) & (rows["failed"] + rows["infeasible"] > 0)).to_numpy()


def _measure(
    across: list[Axes],
    panels: list[Panel],
    values: list[Any],
    measure: str,
    level: float,
    tamed: bool,
) -> None:
    frames = [curve.rows for panel in panels for curve in panel.curves]
    y, band = scales.stack(frames, measure), Z95 * scales.stack(frames, mcse_of(measure))
    wild = np.abs(y) > (scales.reach(y, scales.stack(frames, "sd"), measure) if tamed else LARGEST)
    tame = np.where(wild, np.nan, y)
    bands = tame - band, tame + band
    if measure in RATES:
        bands = wilson(y, scales.stack(frames, "intervals"))
    # A wild estimate's wide band may run off the panel.
    margin = np.nan_to_num(np.fmin(band, np.fmax(2 * scales.median(band), 0.1 * np.abs(tame))))
    ends = np.ravel(bands if measure in RATES else [tame - margin, tame + margin])
    target = {"coverage": level, "be_coverage": level, "rejection": 1 - level, "power": 1 - level}
    target |= {"bias": 0, "median_bias": 0, "model_se_error": 0}
    ends = np.r_[ends, target.get(measure, np.nan), *[0, 1] * (measure == "power")]
    ends, sizes = ends[np.isfinite(ends)], tame[np.isfinite(tame)]
    first = across[0]
    if measure in _SIZES and len(sizes) and sizes.max() > _LOGARITHMIC_FROM * sizes.min() > 0:
        for axes in across:
            scales.scale_logarithmically(axes, np.log10(sizes.max() / sizes.min()))
        ends = ends.clip(sizes.min() / 2)
    low, high = (ends.min(), ends.max()) if len(ends) else (0, 1)
    spare = [0.2 if (wild & side).any() else 0.06 for side in (y < 0, y > 0)]
    low, high = scales.padded(first.yaxis, max(low, 0) if measure in _SIZES else low, high, *spare)
    first.set_ylim(low, high)
    span = high - low
    drawn = zip(y, wild, *(edge.clip(low - span, high + span) for edge in bands), strict=True)
    x = scales.positions(values)
    for axes, panel in zip(across, panels, strict=True):
        if axes is not first:
            axes.sharey(first)
        if measure in target:
            axes.axhline(target[measure], **GUIDE)
        for i, curve in enumerate(panel.curves):
            side_by_side = 0.7 * ((i + 0.5) / len(panel.curves) - 0.5)
            joined = numeric(values) and len(values) > 1
            _curve(axes, curve, x if numeric(values) else x + side_by_side, joined, *next(drawn))


def _curve(
    axes: Axes,
    curve: Curve,
    x: np.ndarray,
    joined: bool,
    y: np.ndarray,
    wild: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    look, (low, high) = curve.look, axes.get_ylim()
    # A value that the estimator was never run at leaves no gap in its line.
    ran = curve.rows["replications"].notna().to_numpy()
    if joined and ran.sum() > 1:
        axes.fill_between(x[ran], lower[ran], upper[ran], color=look.color, alpha=0.13, lw=0)
    else:
        axes.vlines(x, lower, upper, color=look.color, linewidth=0.8)
        look = look._replace(linestyle="")
    name = shorten(curve.name, 200)
    axes.plot(x[ran], np.where(wild, np.nan, y)[ran], label=name, **look._asdict())
    for marker, where, edge in (
        ("^", wild & (y > 0), high),
        ("v", wild & (y < 0), low),
        ("x", _missing(curve.rows), low),
    ):
        if where.any():
            edges = np.full(where.sum(), edge)
            axes.plot(x[where], edges, marker, color=look.color, ms=4.5, clip_on=False, zorder=5)
    if wild.any():
        worst = np.nanargmax(np.abs(y))
        up = y[worst] > 0
        axes.annotate(
            brief(y[worst]),
            (x[worst], high if up else low),
            (0, (-7 if up else 6) * (1 + len(axes.texts))),
            textcoords="offset points",
            annotation_clip=False,
            ha="center",
            va="center",
            size=6,
            color=look.color,
        )
