"""The report's figures, and the code behind the public `dmlsweep.report.figure`.

`catalogue` and `grids` plan the figures that a study could get, and `kinds` picks those that fit
the report's budget. Four modules draw them: `trends` (a measure against a parameter or an option),
`heat_maps`, `distributions` and `overview`. Each fills a `panels.PanelGrid`, with the axes of
`scales`, the colours of `looks` and the text of `style`. `export` turns a figure into files.
"""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import catalogue, kinds, style
from dmlsweep.report.figures.export import render
from dmlsweep.report.files import safe_names

# The size at which the page shows a figure, whatever the resolution of its PNG.
_CSS_PIXELS_PER_INCH = 120


class RenderedFigure(NamedTuple):
    """A figure's files, and its size on the page in CSS pixels."""

    kind: kinds.FigureKind
    title: str
    name: str
    png: bytes
    pdf: bytes
    width: int
    height: int


def draw(analysis: Analysis) -> tuple[list[RenderedFigure], Counter[kinds.FigureKind]]:
    """Return the report's figures, and how many of each kind were left out to save time."""
    plots, omitted = kinds.within_budget(catalogue.plots(analysis), len(analysis.summary))
    names = safe_names(f"{plot.kind.name} {plot.subject}" for plot in plots)
    rendered = []
    with style.applied():
        for plot, name in zip(plots, names, strict=True):
            with _garbage_collector_paused():
                rendered.append(_draw_one(plot, name, analysis.results.partial_notice))
    return rendered, omitted


def _draw_one(plot: kinds.PlannedFigure, name: str, notice: str) -> RenderedFigure:
    title = f"{plot.title} {plot.subject}".strip()
    figure = plot.draw().finish(title, notice)
    png, pdf = render(figure, plot.kind)
    width, height = (round(_CSS_PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
    return RenderedFigure(plot.kind, title, name, png, pdf, width, height)


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """A figure is a great many objects. Scanning them as it grows takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
