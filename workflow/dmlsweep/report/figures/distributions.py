"""Figures of the replications themselves: histograms, densities, outliers and zip plots.

A `cell` is a row of the summary, as `itertuples` gives it. Its deviations are θ̂ − θ in each
replication, or θ̂ itself if the design does not know θ.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.figures.looks import Looks, legend_entry
from dmlsweep.report.figures.panels import PanelGrid, grid_shape
from dmlsweep.report.figures.scales import LARGEST
from dmlsweep.report.figures.style import BAND, RED, REFERENCE_LINE, brief_number, shorten, wrap
from dmlsweep.report.measures import set_contains

_NORMAL_CURVE: dict[str, Any] = {"color": "black", "linewidth": 0.8}
_BIAS_LINE: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 0.9}
_LEVEL_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.6}
_RING: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "none", "color": "black", "ms": 5}
_MISS_COLOUR = "#D55E00"
_COVER_COLOUR = "#9DB4C8"
# The interquartile range of the standard normal distribution.
_NORMAL_IQR = 1.349
# Of a long run, a figure of outliers shows this many estimates from each tail.
_TAIL_POINTS = 200
# It shows an even sample of this many of the others.
_SAMPLED_POINTS = 1500
# This many intervals, evenly spaced by rank, fill a zip plot.
_MOST_INTERVALS = 300


class HistogramRow(NamedTuple):
    # Empty if the rows are only one long row that is wrapped.
    name: str
    # None leaves a gap.
    cells: list[Any]


def histograms(
    results: CollectedTables, rows: list[HistogramRow], looks: Looks, trimmed: bool
) -> PanelGrid:
    """Draw a histogram of each cell's deviations. The panels of a row share their x limits."""
    legend = [
        legend_entry("normal: mean 0, the estimates' SD", **_NORMAL_CURVE),
        legend_entry("bias", **_BIAS_LINE),
        legend_entry("true effect", **REFERENCE_LINE),
    ]
    # Named rows have titles above the first only, and wrapped ones above each.
    height = 1.3 if rows[0].name else 1.5
    grid = PanelGrid(len(rows), len(rows[0].cells), (1.7, height), (0.3, 0.4), legend)
    titled = set()
    for row, (name, cells) in enumerate(rows):
        present = {column: cell for column, cell in enumerate(cells) if cell is not None}
        draws = {column: results.draws(cell.Index) for column, cell in present.items()}
        limits = _robust_limits([each.deviation for each in draws.values()])
        for column, cell in present.items():
            xlabel = _deviation_label(cell) if row == len(rows) - 1 else ""
            ylabel = wrap(name, 18) if column == min(present) else ""
            axes = grid.add_panel(row, column, xlabel, ylabel)
            axes.set(xlim=limits, yticks=[])
            axes.spines["left"].set_visible(False)
            if cell.series not in titled:
                axes.set_title(wrap(looks.name(cell.series), 24))
                titled.add(cell.series)
            sample = draws[column].deviation
            if trimmed:
                sample = sample[~draws[column].dropped]
            if len(sample):
                _histogram(axes, sample, looks[cell.series].color, not np.isnan(cell.theta))
            else:
                _note(axes, "infeasible" if cell.infeasible else "no estimate")
    return grid


def _histogram(axes: Axes, sample: np.ndarray, colour: str, knows_truth: bool) -> None:
    """Draw the bars, the mean, and the normal density that an unbiased estimator would have."""
    low, high = axes.get_xlim()
    edges = np.linspace(low, high, int(np.clip(1.6 * np.sqrt(len(sample)), 12, 45)))
    heights = np.histogram(sample, edges)[0] / (len(sample) * (edges[1] - edges[0]))
    # One polygon is drawn much faster than a rectangle for each bar.
    outline = np.column_stack([edges.repeat(2), np.r_[0, heights.repeat(2), 0]])
    axes.add_collection(PolyCollection([outline], fc=colour, alpha=0.55, lw=0), autolim=False)

    top = heights.max()
    mean = sample.mean()
    sd = sample.std(ddof=1) if len(sample) > 1 else 0
    note = f"{'bias' if knows_truth else 'mean'} {brief_number(mean)}"
    if 0 < sd < LARGEST:
        x = np.linspace(low, high, 120)
        density = _normal_density(x if knows_truth else x - mean, sd)
        axes.plot(x, density, **_NORMAL_CURVE)
        top = max(top, min(density.max(), 2 * top))
        note += f", SD {brief_number(sd)}"
    if outside := ((sample < low) | (sample > high)).sum():
        note += f"\n{outside} off scale"

    top = top or 1
    if knows_truth:
        axes.plot([0, 0], [0, 1.05 * top], **REFERENCE_LINE)
    mean = np.clip(mean, -LARGEST, LARGEST)
    axes.plot([mean, mean], [0, 1.05 * top], **_BIAS_LINE)
    axes.set_ylim(0, 1.25 * top)
    _note(axes, note)


def densities(results: CollectedTables, groups: list[list[Any]], looks: Looks) -> PanelGrid:
    """Draw the densities of the estimators' deviations, with a panel for each group of cells."""
    samples = {}
    for group in groups:
        samples.update({cell.series: results.draws(cell.Index).deviation for cell in group})
    limits = _robust_limits(list(samples.values()))
    x = np.linspace(*limits, 300)
    grid = PanelGrid(len(groups), 1, (4.6, 2.8 if len(groups) == 1 else 1.7), (2.6, 0.3))
    for row, group in enumerate(groups):
        xlabel = _deviation_label(group[0]) if row == len(groups) - 1 else ""
        axes = grid.add_panel(row, 0, xlabel, "Density")
        entries = []
        for cell in group:
            look = looks[cell.series]
            density = _kernel_density(samples[cell.series], x)
            axes.fill_between(x, density, color=look.color, **BAND)
            axes.plot(x, density, **look._asdict(), markevery=[int(density.argmax())])
            entries.append(legend_entry(shorten(looks.name(cell.series), 30), **look._asdict()))
        axes.axvline(0, **REFERENCE_LINE)
        axes.set(xlim=limits, ylim=(0, None))
        axes.legend(handles=entries, loc="upper left", bbox_to_anchor=(1, 1))
    return grid


def _kernel_density(sample: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Estimate a density on the even grid `x`, with a Gaussian kernel.

    For R values, the bandwidth is Silverman's (1986) rule of thumb 0.9 σ R^(−1/5), with
    σ = IQR / 1.349, and at least the grid's step. The values are binned, so long runs cost no more.
    """
    bandwidth = max(0.9 * _median_and_robust_sd(sample)[1] * len(sample) ** -0.2, x[1] - x[0])
    counts, edges = np.histogram(sample, np.linspace(x[0], x[-1], 601))
    centres = (edges[1:] + edges[:-1]) / 2
    return _normal_density(x[:, None] - centres, bandwidth) @ counts / len(sample)


def outliers(
    results: CollectedTables, cells: list[Any], titles: dict[str, str], looks: Looks
) -> PanelGrid:
    """Draw each cell's deviations by replication, with a ring around those that trimming drops."""
    rows, columns = grid_shape(len(cells), 3)
    legend = []
    if results.usable["dropped"].any():
        legend.append(legend_entry("dropped by trimming", **_RING))
    grid = PanelGrid(rows, columns, (2.7, 1.9), (0.3, 0.2), legend)
    for i, cell in enumerate(cells):
        row, column = divmod(i, columns)
        xlabel = "Replication" if i + columns >= len(cells) else ""
        axes = grid.add_panel(row, column, xlabel, _deviation_label(cell) if column == 0 else "")
        # The draws are sorted by their deviation.
        draws = results.draws(cell.Index)
        rank = np.arange(len(draws.deviation))
        in_a_tail = np.minimum(rank, rank[::-1]) < _TAIL_POINTS
        shown = in_a_tail | (rank % ceil(len(rank) / _SAMPLED_POINTS) == 0)
        x = draws.replication[shown]
        y = draws.deviation[shown].clip(-LARGEST, LARGEST)
        dropped = draws.dropped[shown]
        axes.plot(x, y, ".", color=looks[cell.series].color, markersize=3, markeredgewidth=0)
        axes.plot(x[dropped], y[dropped], **_RING)
        axes.axhline(0, **REFERENCE_LINE)
        axes.locator_params("x", integer=True, nbins=6)
        scenario = shorten(f"{titles[cell.scenario]} {cell.target}", 44)
        axes.set_title(f"{shorten(looks.name(cell.series), 40)}\n{scenario}", size=7)
        if np.abs(draws.deviation).max() > LARGEST:
            _note(axes, f"cut at ±{brief_number(LARGEST)}")
    return grid


class RankedIntervals(NamedTuple):
    """A cell's R confidence sets less the truth, from the most compatible with it to the least."""

    # (R, 4): the lower end, the two ends of any gap, and the upper end.
    ends: np.ndarray
    # Both (R,).
    deviation: np.ndarray
    covers: np.ndarray


def zip_plots(results: CollectedTables, cells: list[Any], looks: Looks) -> PanelGrid:
    """Draw each cell's intervals, ranked by how strongly they contradict the truth.

    This is the zip plot of Morris, White and Crowther (2019). With the nominal coverage, the
    intervals that miss start at the centile of that level.
    """
    rows, columns = grid_shape(len(cells), 5)
    level = 100 * results.level
    legend = [
        legend_entry("covers", color=_COVER_COLOUR, linewidth=3),
        legend_entry("misses", color=_MISS_COLOUR, linewidth=3),
        legend_entry(f"centile {level:g}", **_LEVEL_LINE),
    ]
    grid = PanelGrid(rows, columns, (1.65, 2.15), (0.55, 0.2), legend)
    ranked = [_ranked_intervals(results.usable.iloc[results.span(cell.Index)]) for cell in cells]
    # Limits from the intervals' ends would be twice too wide, so use the points halfway to them.
    halfway = [(each.ends[:, [0, 3]] + each.deviation[:, None]).ravel() / 2 for each in ranked]
    limits = _robust_limits([points[np.isfinite(points)] for points in halfway])
    for i, (cell, (ends, _, covers)) in enumerate(zip(cells, ranked, strict=True)):
        row, column = divmod(i, columns)
        xlabel = "Interval − true effect" if i + columns >= len(cells) else ""
        axes = grid.add_panel(row, column, xlabel, "Centile of the error" if column == 0 else "")
        centile = 100 * (np.arange(len(ends)) + 0.5) / len(ends)
        # (R, 6): a stroke on either side of the gap, each followed by a NaN that lifts the pen.
        strokes = np.insert(ends.clip(*limits), [2, 4], np.nan, axis=1)
        thickness = min(3, 100 / len(ends))
        for colour, where in ((_COVER_COLOUR, covers), (_MISS_COLOUR, ~covers)):
            y = centile[where].repeat(6)
            axes.plot(strokes[where].ravel(), y, color=colour, lw=thickness, solid_capstyle="butt")
        axes.plot([0, 0], [0, 100], color="black", linewidth=0.6)
        axes.plot(limits, [level, level], **_LEVEL_LINE)
        axes.set(xlim=limits, ylim=(0, 100), yticks=[0, 50, 100] if column == 0 else [])
        name = wrap(looks.name(cell.series), 25)
        axes.set_title(f"{name}\ncoverage {cell.coverage:.1%}", size=7)
    return grid


def _ranked_intervals(rows: pd.DataFrame) -> RankedIntervals:
    """Rank by |θ̂ − θ| over the distance from θ̂ to the interval's end on the side of θ.

    For a Wald interval that is the order of |z|. Sets that miss θ come last in any case.
    """
    rows = rows[rows["ci_lower"].notna()]
    ends = rows[["ci_lower", "gap_lower", "gap_upper", "ci_upper"]].sub(rows["theta"], axis=0)
    # A set without a gap gets an empty one at its lower end.
    ends = ends.ffill(axis=1).to_numpy()
    deviation = rows["deviation"].to_numpy()
    covers = set_contains(rows, rows["theta"]).to_numpy()
    distance = np.abs(np.where(deviation > 0, ends[:, 0], ends[:, 3]) - deviation)
    # The angle sorts as the ratio does, and is defined for 0 / 0.
    order = np.lexsort((np.arctan2(np.abs(deviation), distance), ~covers))
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_INTERVALS))
    order = order[ranks.round().astype(int)]
    return RankedIntervals(ends[order], deviation[order], covers[order])


def _deviation_label(cell: Any) -> str:
    return "Estimate" if np.isnan(cell.theta) else "Estimate − true effect"


def _normal_density(x: np.ndarray, sd: float) -> np.ndarray:
    return np.exp(-0.5 * (x / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def _median_and_robust_sd(sample: np.ndarray) -> tuple[float, float]:
    lower, median, upper = np.quantile(sample.clip(-LARGEST, LARGEST), [0.25, 0.5, 0.75])
    return median, (upper - lower) / _NORMAL_IQR


def _robust_limits(samples: list[np.ndarray]) -> tuple[float, float]:
    """Return limits that hold zero, and each sample's median ± 4 robust SDs.

    An SD counts for at most three times the median SD, so one erratic estimator hides no other.
    """
    summaries = [_median_and_robust_sd(sample) for sample in samples if len(sample)]
    medians, sds = np.array(summaries or [(0, 0)]).T
    median_sd = np.quantile(sds, 0.5, method="lower")
    if median_sd > 0:
        sds = np.minimum(sds, 3 * median_sd)
    low = min(0, (medians - 4 * sds).min())
    high = max(0, (medians + 4 * sds).max())
    padding = 0.03 * (high - low) or 1
    return low - padding, high + padding


def _note(axes: Axes, text: str) -> None:
    axes.text(0.02, 0.99, text, transform=axes.transAxes, size=6, va="top", color="#333333")
