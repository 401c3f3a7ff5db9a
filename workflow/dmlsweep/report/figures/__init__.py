"""Draw a study's figures, each as PNG and as PDF."""

import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import matplotlib.style

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures.catalogue import Kind, Plan
from dmlsweep.report.figures.style import RC
from dmlsweep.report.files import prepare, safe_names

_PIXELS_PER_INCH = 120


class Drawn(NamedTuple):
    """A PNG file, with its size on the page."""

    kind: Kind
    title: str
    path: Path
    width: int
    height: int


def write(analysis: Analysis, folder: Path) -> tuple[list[Drawn], Counter[Kind]]:
    """The figures drawn, and how many of each kind were past its limit."""
    plots, counts = [], Counter[Kind]()
    for plot in Plan(analysis).plots():
        counts[plot.kind] += 1
        if counts[plot.kind] <= plot.kind.most:
            plots.append(plot)
    names = safe_names(f"{plot.kind.name} {plot.subject}" for plot in plots)
    prepare(folder, [name + end for name in names for end in (".png", ".pdf")])
    drawn = []
    # "default" sets aside the user's matplotlibrc, which might send names through TeX.
    with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for plot, name in zip(plots, names, strict=True):
            sheet, path = plot.draw(), folder / f"{name}.png"
            title = f"{plot.title} {plot.subject}".strip()
            sheet.save(path, title, analysis.partial)
            width, height = (round(_PIXELS_PER_INCH * size) for size in (sheet.width, sheet.height))
            drawn.append(Drawn(plot.kind, title, path, width, height))
    return drawn, counts - Counter(plot.kind for plot in plots)
