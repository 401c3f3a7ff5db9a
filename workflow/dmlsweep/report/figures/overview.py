"""Figures that take in the whole study."""

import numpy as np
import pandas as pd

from dmlsweep.report import published
from dmlsweep.report.figures.sheet import CHARACTER, Sheet
from dmlsweep.report.figures.style import GUIDE, Look, handle, shorten
from dmlsweep.report.measures import Z95, wilson
from dmlsweep.report.verdict import UNDERCOVERS


def _rows(labels: list[str]) -> tuple[list[str], float, float]:
    """Names for a row each, the margin that they need, and the height of the rows."""
    names = [shorten(label, 40) for label in labels]
    return names, 0.3 + CHARACTER * max(map(len, names)), max(1.2, 0.22 * len(names))


def _spread(count: int) -> np.ndarray:
    return 0.6 * ((np.arange(count) + 0.5) / count - 0.5)


def coverage(ranked: pd.DataFrame, looks: dict[str, Look]) -> Sheet:
    """A row for each estimator, with a point for each scenario in the study's order."""
    groups = dict(list(ranked.groupby("label", sort=False)))
    names, left, height = _rows(list(groups))
    legend = [
        handle("keeps its coverage, or is not ranked", color="#555555", marker="o", ls=""),
        handle("loses it", color="#555555", marker="o", ls="", mfc="white"),
    ]
    sheet = Sheet(1, 1, (4.4, height), left=left, top=0.1, bottom=0.58, legend=legend)
    axes = sheet.axes(0, 0, "Coverage of the 95% interval")
    for i, (label, cells) in enumerate(groups.items()):
        look, x, y = looks[label], cells["coverage"].to_numpy(), i + _spread(len(cells))
        if i % 2:
            axes.axhspan(i - 0.5, i + 0.5, color="#F2F2F2", linewidth=0, zorder=0)
        if len(cells) <= 4:
            axes.hlines(y, *wilson(x, cells["replications"].to_numpy()), look.color, linewidth=0.8)
        loses = (cells["standing"] == UNDERCOVERS).to_numpy()
        for kept, fill in ((~loses, look.color), (loses, "white")):
            axes.plot(x[kept], y[kept], look.marker, color=look.color, mfc=fill, clip_on=False)
    axes.axvline(0.95, color="black", linewidth=0.7, linestyle="--")
    axes.locator_params("x", nbins=8)
    axes.set(xlim=(max(-0.02, min(0.85, axes.get_xlim()[0])), 1.01), ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names)
    return sheet


def reproduction(compared: pd.DataFrame, looks: dict[str, Look]) -> Sheet:
    """Our bias against the published one, and the z-score of each difference."""
    found = dict(list(compared.groupby("label")))
    groups = {label: found[label] for label in looks if label in found}
    names, room, height = _rows(list(groups))
    height = max(2.7, 0.65 * height)
    legend = [
        handle(
            f"{published.CLOSER} (tuned learners)", color="#555555", marker="o", ls="", mfc="white"
        )
    ]
    if not (compared["verdict"] == published.CLOSER).any():
        legend = []
    sheet = Sheet(1, 2, (min(height, 3.6), height), (room, 0), top=0.1, bottom=0.58, legend=legend)
    biases = sheet.axes(0, 0, "Published bias", "Our bias")
    scores = sheet.axes(0, 1, f"z (shaded: within ±{published.BAND})")
    edge = float(np.clip(1.1 * compared["z"].abs().max(), 5, 12))
    for i, (label, rows) in enumerate(groups.items()):
        look, y = looks[label], i + _spread(len(rows))
        theirs, ours, z = (rows[name].to_numpy(float) for name in ("published_bias", "bias", "z"))
        band = Z95 * rows["bias_mcse"].to_numpy(float)
        biases.vlines(theirs, ours - band, ours + band, look.color, linewidth=0.6, alpha=0.6)
        closer = (rows["verdict"] == published.CLOSER).to_numpy()
        for kept, fill in ((~closer, look.color), (closer, "white")):
            biases.plot(theirs[kept], ours[kept], look.marker, color=look.color, mfc=fill)
            for marker, where in ((look.marker, abs(z) <= edge), (">", z > edge), ("<", z < -edge)):
                if (here := kept & where).any():
                    at = z[here].clip(-edge, edge)
                    scores.plot(at, y[here], marker, color=look.color, mfc=fill, clip_on=False)
    biases.axline((0, 0), slope=1, **GUIDE)
    scores.axvspan(-published.BAND, published.BAND, color="#EEEEEE", linewidth=0, zorder=0)
    scores.axvline(0, **GUIDE)
    scores.set(xlim=(-edge, edge), ylim=(len(names) - 0.5, -0.5))
    scores.set_yticks(range(len(names)), names)
    return sheet
