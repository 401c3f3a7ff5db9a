"""Figures of the replications themselves. `cells` are rows of the summary."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.figures.sheet import Sheet
from dmlsweep.report.figures.style import (
    DEVIATION,
    GUIDE,
    LARGEST,
    Looks,
    brief,
    handle,
    shorten,
    wrap,
)
from dmlsweep.report.measures import holds

_MISS = "#D55E00"
_COVER = "#9DB4C8"


def _axis_name(cell: Any) -> str:
    return "Estimate" if np.isnan(cell.theta) else DEVIATION


def bulk(deviation: np.ndarray) -> tuple[float, float]:
    """The median, and an SD that wild estimates do not move."""
    low, middle, high = np.quantile(deviation.clip(-LARGEST, LARGEST), [0.25, 0.5, 0.75])
    return middle, (high - low) / 1.349


def _window(samples: list[np.ndarray]) -> tuple[float, float]:
    """A range that holds zero and the bulk of each sample, but for any that is wild throughout."""
    bulks = np.array([bulk(sample) for sample in samples if len(sample)] or [(0, 0)])
    middle, spread = bulks.T
    usual = np.quantile(spread, 0.5, method="lower")
    spread = np.minimum(spread, 3 * usual) if usual else spread
    low, high = min(0, (middle - 4 * spread).min()), max(0, (middle + 4 * spread).max())
    pad = 0.03 * (high - low) or 1
    return low - pad, high + pad


def _note(axes: Axes, text: str, colour: str = "#333333") -> None:
    axes.text(0.02, 0.99, text, transform=axes.transAxes, size=6, va="top", color=colour)


def _bars(axes: Axes, sample: np.ndarray, edges: np.ndarray, colour: str, alpha: float) -> float:
    heights = np.histogram(sample, edges)[0] / (len(sample) * (edges[1] - edges[0]))
    outline = np.column_stack([edges.repeat(2), np.r_[0, heights.repeat(2), 0]])
    axes.add_collection(PolyCollection([outline], fc=colour, alpha=alpha, lw=0), autolim=False)
    return heights.max()


def histograms(
    results: CollectedTables, grid: list[tuple[str, list[Any]]], trimmed: bool, looks: Looks
) -> Sheet:
    """`grid` has each row's name and cells, with None for a gap. Unnamed rows run on."""
    named = bool(grid[0][0])
    legend = [
        handle("normal: mean 0, the estimates' SD", color="black", linewidth=0.8),
        handle("bias", color="#B00020", linestyle="--", linewidth=0.9),
        handle("true effect", **GUIDE),
    ]
    gap = (0.14, 0.28 if named else 0.55)
    left = 0.5 if named else 0.25
    sheet = Sheet(len(grid), len(grid[0][1]), (1.55, 1.0), gap, left, 0.42, 0.58, legend=legend)
    titled = set()
    for row, (name, cells) in enumerate(grid):
        present = {i: cell for i, cell in enumerate(cells) if cell is not None}
        draws = {i: results.draws(cell.Index) for i, cell in present.items()}
        window = _window([found.deviation for found in draws.values()])
        for column, cell in present.items():
            xlabel = _axis_name(cell) if row == len(grid) - 1 else ""
            first = column == min(present)
            axes = sheet.axes(row, column, xlabel, wrap(name, 18) if first else "")
            axes.yaxis.set_label_coords(-0.05, 0.5)
            axes.set(xlim=window, yticks=[])
            axes.spines["left"].set_visible(False)
            if cell.series not in titled:
                axes.set_title(wrap(looks.name(cell.series), 24))
                titled.add(cell.series)
            found = draws[column]
            sample = found.deviation[~found.dropped] if trimmed else found.deviation
            if len(sample):
                _histogram(axes, sample, window, looks[cell.series].color, np.isnan(cell.theta))
            else:
                _note(axes, "infeasible" if cell.infeasible else "no estimate")
    return sheet


def _histogram(
    axes: Axes, sample: np.ndarray, window: tuple[float, float], colour: str, without_truth: bool
) -> None:
    edges = np.linspace(*window, int(np.clip(1.6 * np.sqrt(len(sample)), 12, 45)))
    top, bias = _bars(axes, sample, edges, colour, 0.55), sample.mean()
    note = f"{'mean' if without_truth else 'bias'} {brief(bias)}"
    if len(sample) > 1 and 0 < (sd := sample.std(ddof=1)) < LARGEST:
        x = np.linspace(*window, 120)
        curve = np.exp(-0.5 * ((x - bias * without_truth) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        axes.plot(x, curve, color="black", linewidth=0.8)
        top = max(top, min(curve.max(), 2 * top))
        note += f", SD {brief(sd)}"
    if outside := ((sample < window[0]) | (sample > window[1])).sum():
        note += f"\n{outside} off scale"
    top = top or 1
    if not without_truth:
        axes.plot([0, 0], [0, 1.05 * top], **GUIDE)
    axes.plot(
        [np.clip(bias, -LARGEST, LARGEST)] * 2,
        [0, 1.05 * top],
        color="#B00020",
        linestyle="--",
        linewidth=0.9,
    )
    axes.set_ylim(0, 1.25 * top)
    _note(axes, note)


def comparison(results: CollectedTables, groups: list[list[Any]], looks: Looks) -> Sheet:
    """The estimators' densities on one axis, in a panel for each group."""
    samples = {
        cell.series: results.draws(cell.Index).deviation for group in groups for cell in group
    }
    window = _window(list(samples.values()))
    size = (4.6, 2.6 if len(groups) == 1 else 1.4)
    sheet = Sheet(len(groups), 1, size, (0, 0.3), top=0.05, bottom=0.58, right=2.3)
    x = np.linspace(*window, 300)
    for row, group in enumerate(groups):
        axes = sheet.axes(row, 0, _axis_name(group[0]) if row == len(groups) - 1 else "", "Density")
        keys = []
        for cell in group:
            sample, look = samples[cell.series], looks[cell.series]
            # Silverman's bandwidth, on binned values so that long runs cost no more.
            width = max(0.9 * bulk(sample)[1] * len(sample) ** -0.2, x[1] - x[0])
            counts, edges = np.histogram(sample, np.linspace(*window, 601))
            kernel = np.exp(-0.5 * ((x[:, None] - (edges[1:] + edges[:-1]) / 2) / width) ** 2)
            density = kernel @ counts / (len(sample) * width * np.sqrt(2 * np.pi))
            axes.fill_between(x, density, color=look.color, alpha=0.12, linewidth=0)
            axes.plot(x, density, **look._asdict(), markevery=[int(density.argmax())])
            keys.append(handle(shorten(looks.name(cell.series), 30), **look._asdict()))
        axes.axvline(0, **GUIDE)
        axes.set(xlim=window, ylim=(0, None))
        left, top = sheet.corner(row, 1)
        sheet.legend(keys, left + 0.05, top)
    return sheet


def _wrapped(count: int, widest: int) -> tuple[int, int]:
    rows = -(-count // widest)
    return rows, -(-count // rows)


def outliers(
    results: CollectedTables, cells: list[Any], titles: dict[str, str], looks: Looks
) -> Sheet:
    rows, columns = _wrapped(len(cells), 3)
    ring: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "none", "color": "black", "ms": 5}
    legend = [handle("dropped by trimming", **ring)] if results.usable["dropped"].any() else []
    sheet = Sheet(rows, columns, (2.2, 1.3), (0.5, 0.65), top=0.4, bottom=0.58, legend=legend)
    for i, cell in enumerate(cells):
        row, column = divmod(i, columns)
        xlabel = "Replication" if i + columns >= len(cells) else ""
        axes = sheet.axes(row, column, xlabel, "" if column else _axis_name(cell))
        draws = results.draws(cell.Index)
        # Of a long run, the tails and an even sample of the rest.
        count = len(draws.deviation)
        shown = np.unique(np.r_[:200, count - 200 : count, : count : -(-count // 1500)] % count)
        x, y, dropped = draws.replication[shown], draws.deviation[shown], draws.dropped[shown]
        off_scale = np.abs(y).max() > LARGEST
        y = y.clip(-LARGEST, LARGEST)
        axes.plot(x, y, ".", color=looks[cell.series].color, markersize=3, markeredgewidth=0)
        axes.plot(x[dropped], y[dropped], **ring)
        axes.axhline(0, **GUIDE)
        axes.locator_params("x", integer=True)
        where = shorten(f"{titles[cell.scenario]} {cell.target}", 44)
        axes.set_title(f"{shorten(looks.name(cell.series), 40)}\n{where}", size=7)
        if off_scale:
            _note(axes, f"cut at ±{brief(LARGEST)}")
    return sheet


def zips(results: CollectedTables, cells: list[Any], looks: Looks) -> Sheet:
    """Each estimator's intervals, ranked by how strongly they contradict the truth."""
    rows, columns = _wrapped(len(cells), 5)
    level = 100 * results.level
    legend = [handle("covers", color=_COVER, lw=3), handle("misses", color=_MISS, lw=3)]
    legend.append(handle(f"centile {level:g}", color="black", linestyle="--", linewidth=0.6))
    sheet = Sheet(rows, columns, (1.5, 1.5), (0.15, 0.72), top=0.55, bottom=0.58, legend=legend)
    sets = [_ranked_sets(results.usable.iloc[results.span(cell.Index)]) for cell in cells]
    # The ends of the intervals spread about twice as far as `_window` should reach.
    halfway = [(ends[:, [0, 3]] + middle[:, None]).ravel() / 2 for ends, middle, _ in sets]
    window = _window([values[np.isfinite(values)] for values in halfway])
    for i, (cell, (ends, _, covers)) in enumerate(zip(cells, sets, strict=True)):
        row, column = divmod(i, columns)
        xlabel = "Interval − true effect" if i + columns >= len(cells) else ""
        axes = sheet.axes(row, column, xlabel, "" if column else "Centile of the error")
        centile = 100 * (np.arange(len(ends)) + 0.5) / len(ends)
        # Two strokes for each set, on either side of its gap.
        strokes = np.insert(ends.clip(*window), [2, 4], np.nan, axis=1)
        for colour, kept in ((_COVER, covers), (_MISS, ~covers)):
            x, y = strokes[kept].ravel(), centile[kept].repeat(6)
            axes.plot(x, y, color=colour, lw=min(3, 100 / len(ends)), solid_capstyle="butt")
        axes.plot([0, 0], [0, 100], color="black", linewidth=0.6)
        axes.plot(window, [level] * 2, color="black", linestyle="--", linewidth=0.6)
        axes.set(xlim=window, ylim=(0, 100), yticks=[] if column else [0, 50, 100])
        name = wrap(looks.name(cell.series), 25)
        axes.set_title(f"{name}\ncoverage {cell.coverage:.1%}", size=7)
    return sheet


def _ranked_sets(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each set's four ends and its estimate, less the truth, and whether it holds the truth."""
    rows = rows[rows["ci_lower"].notna()]
    ends = rows[["ci_lower", "gap_lower", "gap_upper", "ci_upper"]].sub(rows["theta"], axis=0)
    ends, middle = ends.ffill(axis=1).to_numpy(), rows["deviation"].to_numpy()
    covers = holds(rows, rows["theta"]).to_numpy()
    reach = np.abs(np.where(middle > 0, ends[:, 0], ends[:, 3]) - middle)
    order = np.lexsort((np.arctan2(np.abs(middle), reach), ~covers))
    # A few hundred intervals, evenly spaced by rank, fill the panel.
    order = order[np.linspace(0, len(order) - 1, min(len(order), 300)).round().astype(int)]
    return ends[order], middle[order], covers[order]
