"""Figures of the replications themselves. `cells` are rows of the summary."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dmlsweep.report.collected import Results
from dmlsweep.report.figures.sheet import Sheet
from dmlsweep.report.figures.style import DEVIATION, GUIDE, Look, brief, handle, shorten, wrap
from dmlsweep.report.measures import Z95

_MISS = "#D55E00"
_COVER = "#9DB4C8"


def bulk(deviation: np.ndarray) -> tuple[float, float]:
    """The median, and an SD that wild estimates do not move."""
    low, middle, high = np.quantile(deviation, [0.25, 0.5, 0.75])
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
    results: Results, grid: list[tuple[str, list[Any]]], trimmed: bool, looks: dict[str, Look]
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
            xlabel = DEVIATION if row == len(grid) - 1 else ""
            first = column == min(present)
            axes = sheet.axes(row, column, xlabel, wrap(name, 18) if first else "")
            axes.yaxis.set_label_coords(-0.05, 0.5)
            axes.set(xlim=window, yticks=[])
            axes.spines["left"].set_visible(False)
            if cell.label not in titled:
                axes.set_title(wrap(cell.label, 24))
                titled.add(cell.label)
            found = draws[column]
            sample = found.deviation[~found.dropped] if trimmed else found.deviation
            if len(sample):
                _histogram(axes, sample, window, looks[cell.label].color)
            else:
                _note(axes, "infeasible" if cell.infeasible else "no estimate")
    return sheet


def _histogram(axes: Axes, sample: np.ndarray, window: tuple[float, float], colour: str) -> None:
    edges = np.linspace(*window, int(np.clip(1.6 * np.sqrt(len(sample)), 12, 45)))
    top, bias = _bars(axes, sample, edges, colour, 0.55), sample.mean()
    note = f"bias {brief(bias)}"
    if len(sample) > 1 and (sd := sample.std(ddof=1)):
        x = np.linspace(*window, 120)
        curve = np.exp(-0.5 * (x / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        axes.plot(x, curve, color="black", linewidth=0.8)
        top = max(top, min(curve.max(), 2 * top))
        note += f", SD {brief(sd)}"
    if outside := ((sample < window[0]) | (sample > window[1])).sum():
        note += f"\n{outside} off scale"
    top = top or 1
    axes.plot([0, 0], [0, 1.05 * top], **GUIDE)
    axes.plot([bias, bias], [0, 1.05 * top], color="#B00020", linestyle="--", linewidth=0.9)
    axes.set_ylim(0, 1.25 * top)
    _note(axes, note)


def comparison(results: Results, groups: list[list[Any]], looks: dict[str, Look]) -> Sheet:
    """The estimators' densities on one axis, in a panel for each group."""
    samples = {
        cell.label: results.draws(cell.Index).deviation for group in groups for cell in group
    }
    window = _window(list(samples.values()))
    size = (4.6, 2.6 if len(groups) == 1 else 1.4)
    sheet = Sheet(len(groups), 1, size, (0, 0.3), top=0.05, bottom=0.58, right=2.3)
    x = np.linspace(*window, 300)
    for row, group in enumerate(groups):
        axes = sheet.axes(row, 0, DEVIATION if row == len(groups) - 1 else "", "Density")
        keys = []
        for cell in group:
            sample, look = samples[cell.label], looks[cell.label]
            # Silverman's bandwidth, on binned values so that long runs cost no more.
            width = max(0.9 * bulk(sample)[1] * len(sample) ** -0.2, x[1] - x[0])
            counts, edges = np.histogram(sample, 600, window)
            kernel = np.exp(-0.5 * ((x[:, None] - (edges[1:] + edges[:-1]) / 2) / width) ** 2)
            density = kernel @ counts / (len(sample) * width * np.sqrt(2 * np.pi))
            axes.fill_between(x, density, color=look.color, alpha=0.12, linewidth=0)
            axes.plot(x, density, **look._asdict(), markevery=[int(density.argmax())])
            keys.append(handle(shorten(cell.label, 30), **look._asdict()))
        axes.axvline(0, **GUIDE)
        axes.set(xlim=window, ylim=(0, None))
        left, top = sheet.corner(row, 1)
        sheet.legend(keys, left + 0.05, top)
    return sheet


def _wrapped(count: int, widest: int) -> tuple[int, int]:
    rows = -(-count // widest)
    return rows, -(-count // rows)


def outliers(
    results: Results, cells: list[Any], titles: dict[str, str], looks: dict[str, Look]
) -> Sheet:
    rows, columns = _wrapped(len(cells), 3)
    ring: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "none", "color": "black", "ms": 5}
    legend = [handle("dropped by trimming", **ring)] if results.usable["dropped"].any() else []
    sheet = Sheet(rows, columns, (2.2, 1.3), (0.5, 0.65), top=0.4, bottom=0.58, legend=legend)
    for i, cell in enumerate(cells):
        row, column = divmod(i, columns)
        xlabel = "Replication" if i + columns >= len(cells) else ""
        axes = sheet.axes(row, column, xlabel, "" if column else DEVIATION)
        draws = results.draws(cell.Index)
        # Of a long run, the tails and an even sample of the rest.
        count = len(draws.deviation)
        shown = np.unique(np.r_[:200, count - 200 : count, : count : -(-count // 1500)] % count)
        x, y, dropped = draws.replication[shown], draws.deviation[shown], draws.dropped[shown]
        axes.plot(x, y, ".", color=looks[cell.label].color, markersize=3, markeredgewidth=0)
        axes.plot(x[dropped], y[dropped], **ring)
        axes.axhline(0, **GUIDE)
        axes.locator_params("x", integer=True)
        axes.set_title(f"{shorten(cell.label, 40)}\n{shorten(titles[cell.scenario], 44)}", size=7)
    return sheet


def zips(results: Results, cells: list[Any]) -> Sheet:
    """Each estimator's 95% intervals, ranked by how strongly they contradict the truth."""
    rows, columns = _wrapped(len(cells), 5)
    legend = [handle("covers", color=_COVER, lw=3), handle("misses", color=_MISS, lw=3)]
    legend.append(handle("95th centile", color="black", linestyle="--", linewidth=0.6))
    sheet = Sheet(rows, columns, (1.5, 1.5), (0.15, 0.72), top=0.55, bottom=0.58, legend=legend)
    intervals = []
    for cell in cells:
        draws = results.draws(cell.Index)
        middle, se = draws.deviation[np.isfinite(draws.se)], draws.se[np.isfinite(draws.se)]
        order = np.argsort(np.arctan2(np.abs(middle), se))
        # A few hundred intervals, evenly spaced by rank, fill the panel.
        order = order[np.linspace(0, len(order) - 1, min(len(order), 300)).round().astype(int)]
        intervals.append((middle[order], Z95 * se[order]))
    # The ends of the intervals spread about twice as far as `_window` should reach.
    window = _window([np.r_[middle - reach / 2, middle + reach / 2] for middle, reach in intervals])
    for i, (cell, (middle, reach)) in enumerate(zip(cells, intervals, strict=True)):
        row, column = divmod(i, columns)
        xlabel = "Interval − true effect" if i + columns >= len(cells) else ""
        axes = sheet.axes(row, column, xlabel, "" if column else "Centile of |z|")
        centile = 100 * (np.arange(len(middle)) + 0.5) / len(middle)
        for colour, kept in ((_COVER, np.abs(middle) <= reach), (_MISS, np.abs(middle) > reach)):
            ends = np.column_stack([middle - reach, middle + reach, middle * np.nan])[kept]
            width = min(3, 100 / len(middle))
            axes.plot(
                ends.ravel(), centile[kept].repeat(3), color=colour, lw=width, solid_capstyle="butt"
            )
        axes.plot([0, 0], [0, 100], color="black", linewidth=0.6)
        axes.plot(window, [95, 95], color="black", linestyle="--", linewidth=0.6)
        axes.set(xlim=window, ylim=(0, 100), yticks=[] if column else [5, 50, 95])
        axes.set_title(f"{wrap(cell.label, 25)}\ncoverage {cell.coverage:.1%}", size=7)
    return sheet
