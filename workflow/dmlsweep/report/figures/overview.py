"""Figures that take in the whole study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dmlsweep.report.figures.sheet import CHARACTER, Sheet
from dmlsweep.report.figures.style import GUIDE, LARGEST, Looks, handle, shorten, width, wrap
from dmlsweep.report.measures import Z95, wilson
from dmlsweep.report.papers import comparison
from dmlsweep.report.verdict import UNDERCOVERS


def _names(texts: list[str], most: int) -> tuple[list[str], float]:
    """Names for a row each, and the margin that they need."""
    names = [shorten(text, most) for text in texts]
    return names, 0.3 + CHARACTER * max(map(width, names))


def coverage(
    ranked: pd.DataFrame, titles: Mapping[str, str], looks: Looks, level: float, lowest: float
) -> Sheet:
    """A named row for each scenario, and a panel for each series. The scale starts at `lowest`."""
    contests = ranked.drop_duplicates("contest").sort_values("contest")
    texts = [f"{titles[cell.scenario]} {cell.target}" for cell in contests.itertuples()]
    (names, left), rows = _names(texts, 100), pd.Index(contests["contest"])
    groups = dict(list(ranked.groupby("series", sort=False)))
    legend = [
        handle("keeps its coverage, or is not ranked", color="#555555", marker="o", ls=""),
        handle(
            "loses it, with failures as misses", color="#555555", marker="o", ls="", mfc="white"
        ),
    ]
    size = (1.15, max(0.4, 0.135 * len(names)))
    sheet = Sheet(1, len(groups), size, (0.2, 0), left, top=0.42, bottom=0.58, legend=legend)
    for column, (series, cells) in enumerate(groups.items()):
        axes, look = sheet.axes(0, column, "Coverage"), looks[str(series)]
        x, y = cells["coverage"].to_numpy(), rows.get_indexer(cells["contest"])
        stripes = np.arange(0, len(rows), 2)
        axes.hlines(stripes, -1, 2, "#EBEBEB", linewidth=72 * size[1] / len(rows), zorder=0)
        axes.hlines(y, *wilson(x, cells["intervals"].to_numpy()), look.color, linewidth=0.8)
        loses = (cells["standing"] == UNDERCOVERS).to_numpy()
        for kept, fill in ((~loses, look.color), (loses, "white")):
            axes.plot(x[kept], y[kept], "o", color=look.color, mfc=fill, clip_on=False)
        axes.axvline(level, color="black", linewidth=0.7, linestyle="--")
        axes.set(xlim=(min(level - 0.1, lowest - 0.04), 1.01), ylim=(len(rows) - 0.5, -0.5))
        axes.locator_params("x", nbins=4)
        axes.set_yticks(*(([], []) if column else (range(len(rows)), names)))
        axes.set_title(wrap(looks.name(str(series)), int(sheet.panel[0] / 0.06)), size=7)
    return sheet


def reproduction(compared: pd.DataFrame, looks: Looks) -> Sheet:
    """Our bias and SD against the published ones, and the z-score of each difference."""
    groups = {str(series): rows for series, rows in compared.groupby("series", sort=False)}
    names, room = _names([looks.name(series) for series in groups], 40)
    height = max(2.2, 0.14 * len(names))
    legend = [
        handle("within Monte Carlo error", color="#555555", marker="o", ls=""),
        handle("beyond it", color="#555555", marker="o", ls="", mfc="white"),
    ]
    size = (min(height, 3.6), height)
    sheet = Sheet(2, 2, size, (room, 0.55), top=0.1, bottom=0.58, legend=legend)
    edge = float(np.clip(1.1 * compared[["z", "sd_z"]].abs().max(axis=None), 5, 12))
    for row, (measure, word, score) in enumerate([("bias", "bias", "z"), ("sd", "SD", "sd_z")]):
        both = sheet.axes(row, 0, f"Published {word}", f"Our {word}")
        scores = sheet.axes(row, 1, f"z of the {word} (shaded: within ±{comparison.BAND})")
        for i, (series, rows) in enumerate(groups.items()):
            look, y = looks[series], i + 0.6 * ((np.arange(len(rows)) + 0.5) / len(rows) - 0.5)
            columns = [f"published_{measure}", measure, f"{measure}_mcse", score]
            theirs, ours, mcse, z = rows[columns].to_numpy(float).clip(-LARGEST, LARGEST).T
            both.vlines(theirs, ours - Z95 * mcse, ours + Z95 * mcse, look.color, lw=0.6, alpha=0.6)
            beyond = abs(z) > comparison.BAND
            for kept, fill in ((~beyond, look.color), (beyond, "white")):
                both.plot(theirs[kept], ours[kept], look.marker, color=look.color, mfc=fill)
                for marker, at in (
                    (look.marker, abs(z) <= edge),
                    (">", z > edge),
                    ("<", z < -edge),
                ):
                    if (here := kept & at).any():
                        x = z[here].clip(-edge, edge)
                        scores.plot(x, y[here], marker, color=look.color, mfc=fill, clip_on=False)
        both.axline((0, 0), slope=1, **GUIDE)
        scores.axvspan(-comparison.BAND, comparison.BAND, color="#EEEEEE", linewidth=0, zorder=0)
        scores.axvline(0, **GUIDE)
        scores.set(xlim=(-edge, edge), ylim=(len(names) - 0.5, -0.5))
        scores.set_yticks(range(len(names)), names)
    return sheet
