"""Draw a study's figures, each as PNG and as PDF."""

from collections import Counter
from io import BytesIO
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import catalogue, kinds, palette, style
from dmlsweep.report.files import safe_names

_PIXELS_PER_INCH = 120


class Drawn(NamedTuple):
    """A figure's files, and its size on the page."""

    kind: kinds.Kind
    title: str
    name: str
    png: bytes
    pdf: bytes
    width: int
    height: int


def draw(analysis: Analysis) -> tuple[list[Drawn], Counter[kinds.Kind]]:
    """The figures drawn, and how many of each kind were past the limits."""
    plots, omitted = kinds.affordable(catalogue.plots(analysis), len(analysis.summary))
    names = safe_names(f"{plot.kind.name} {plot.subject}" for plot in plots)
    drawn = []
    with style.applied():
        for plot, name in zip(plots, names, strict=True):
            sheet, title = plot.draw(), f"{plot.title} {plot.subject}".strip()
            png, pdf = render(sheet.finish(title, analysis.results.partial), plot.kind.dpi)
            width, height = (round(_PIXELS_PER_INCH * size) for size in (sheet.width, sheet.height))
            drawn.append(Drawn(plot.kind, title, name, png, pdf, width, height))
    return drawn, omitted


def render(figure: Figure, dpi: int) -> tuple[bytes, bytes]:
    figure.set_dpi(dpi)
    canvas, png, pdf = FigureCanvasAgg(figure), BytesIO(), BytesIO()
    canvas.draw()
    palette.indexed(np.asarray(canvas.buffer_rgba())).save(png, "png", dpi=(dpi, dpi))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
