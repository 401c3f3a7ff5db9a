"""Figures that take in the whole study: its coverage, and its agreement with a published paper."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dmlsweep.report.figures.looks import Look, Looks, dot_entries
from dmlsweep.report.figures.panels import PanelGrid
from dmlsweep.report.figures.scales import LARGEST
from dmlsweep.report.figures.style import CHARACTER_WIDTH, REFERENCE_LINE, shorten, text_width, wrap
from dmlsweep.report.measures import Z95, wilson_interval
from dmlsweep.report.papers import comparison
from dmlsweep.report.verdict import UNDERCOVERS

# Of a named row, in inches.
_ROW_HEIGHT = 0.14


def coverage(
    ranked: pd.DataFrame, titles: Mapping[str, str], looks: Looks, level: float, lowest: float
) -> PanelGrid:
    """Draw coverage with a named row for each scenario and target, and a panel for each series.

    The x axis reaches down to `lowest`, so that all such figures of a study share a scale.
    """
    contests = ranked.drop_duplicates("contest").sort_values("contest")
    rows = pd.Index(contests["contest"])
    names = [shorten(f"{titles[row.scenario]} {row.target}", 100) for row in contests.itertuples()]
    by_series = ranked.groupby("series", sort=False)
    grid = PanelGrid(
        1,
        len(by_series),
        panel_size=(1.35, max(0.4, _ROW_HEIGHT * len(names))),
        margins=(0.1 + max(map(text_width, names)), 0.75),
        legend=dot_entries(
            "keeps its coverage, or is not ranked", "loses it, with failures as misses"
        ),
    )
    for column, (series, cells) in enumerate(by_series):
        axes = grid.add_panel(0, column, "Coverage")
        colour = looks[str(series)].color
        _shade_alternate_rows(axes, len(rows))
        x = cells["coverage"].to_numpy()
        y = rows.get_indexer(cells["contest"])
        axes.hlines(y, *wilson_interval(x, cells["intervals"].to_numpy()), colour, linewidth=0.8)
        undercovers = (cells["standing"] == UNDERCOVERS).to_numpy()
        for where, fill in ((~undercovers, colour), (undercovers, "white")):
            if where.any():
                axes.plot(x[where], y[where], "o", color=colour, mfc=fill, clip_on=False)
        axes.axvline(level, color="black", linewidth=0.7, linestyle="--")
        axes.set(xlim=(min(level - 0.1, lowest - 0.04), 1.01), ylim=(len(rows) - 0.5, -0.5))
        axes.locator_params("x", nbins=4)
        if column == 0:
            axes.set_yticks(range(len(rows)), names)
        else:
            axes.set_yticks([])
        characters = int((grid.panel_width - 0.2) / CHARACTER_WIDTH)
        axes.set_title(wrap(looks.name(str(series)), characters), size=7)
    return grid


def _shade_alternate_rows(axes: Axes, rows: int) -> None:
    stripes = []
    for top in np.arange(0, rows, 2) - 0.5:
        stripes.append([(-1, top), (2, top), (2, top + 1), (-1, top + 1)])
    axes.add_collection(PolyCollection(stripes, facecolor="#EBEBEB", linewidth=0, zorder=0))


def reproduction(compared: pd.DataFrame, looks: Looks) -> PanelGrid:
    """Draw our bias and SD against the published ones, and the z-score of each difference."""
    by_series = {str(series): rows for series, rows in compared.groupby("series", sort=False)}
    names = [shorten(looks.name(series), 40) for series in by_series]
    height = max(2.2, _ROW_HEIGHT * len(names))
    grid = PanelGrid(
        2,
        2,
        panel_size=(min(height, 3.6) + 0.15, height + 0.5),
        margins=(0.7 + max(map(text_width, names)), 0),
        legend=dot_entries("within Monte Carlo error", "beyond it"),
    )
    z_limit = float(np.clip(1.1 * compared[["z", "sd_z"]].abs().max(axis=None), 5, 12))
    measures = [("bias", "bias", "z"), ("sd", "SD", "sd_z")]
    for row, (measure, word, z_column) in enumerate(measures):
        scatter = grid.add_panel(row, 0, f"Published {word}", f"Our {word}")
        z_panel = grid.add_panel(row, 1, f"z of the {word} (shaded: within ±{comparison.BAND})")
        for i, (series, rows) in enumerate(by_series.items()):
            look = looks[series]
            columns = [f"published_{measure}", measure, f"{measure}_mcse", z_column]
            published, ours, mcse, z = rows[columns].to_numpy(float).clip(-LARGEST, LARGEST).T
            lower, upper = ours - Z95 * mcse, ours + Z95 * mcse
            scatter.vlines(published, lower, upper, look.color, lw=0.6, alpha=0.6)
            # A series' scenarios are spread over the height of its row.
            y = i + 0.6 * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
            differs = abs(z) > comparison.BAND
            for where, fill in ((~differs, look.color), (differs, "white")):
                scatter.plot(published[where], ours[where], look.marker, color=look.color, mfc=fill)
                _draw_z_scores(z_panel, z[where], y[where], z_limit, look, fill)
        scatter.axline((0, 0), slope=1, **REFERENCE_LINE)
        z_panel.axvspan(-comparison.BAND, comparison.BAND, color="#EEEEEE", linewidth=0, zorder=0)
        z_panel.axvline(0, **REFERENCE_LINE)
        z_panel.set(xlim=(-z_limit, z_limit), ylim=(len(names) - 0.5, -0.5))
        z_panel.set_yticks(range(len(names)), names)
    return grid


def _draw_z_scores(
    axes: Axes, z: np.ndarray, y: np.ndarray, limit: float, look: Look, fill: str
) -> None:
    """Draw z-scores, with a triangle at the edge for each that lies beyond ±`limit`."""
    x = z.clip(-limit, limit)
    for marker, where in ((look.marker, abs(z) <= limit), (">", z > limit), ("<", z < -limit)):
        if where.any():
            axes.plot(x[where], y[where], marker, color=look.color, mfc=fill, clip_on=False)
