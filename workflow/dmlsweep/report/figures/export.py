"""Turns a finished figure of the report into a PNG and a PDF file, with one run of the layout."""

from io import BytesIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from dmlsweep.report.figures.kinds import FigureKind


def render(figure: Figure, kind: FigureKind) -> tuple[bytes, bytes]:
    """Return the contents of the PNG file and of the PDF file."""
    _exempt_from_layout(figure)
    figure.set_dpi(kind.dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if not kind.full_colour:
        image = with_palette(image)
    png = BytesIO()
    image.save(png, "png", dpi=(kind.dpi, kind.dpi))

    # Drawing has placed the panels. With an engine, savefig would lay them out and draw twice.
    figure.set_layout_engine(None)
    pdf = BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def with_palette(image: Image.Image) -> Image.Image:
    """Reduce an RGB image on a white background to 256 colours, which halves its PNG file.

    Of Pillow's methods the octree is the fastest by far, and keeps rare colours better than the
    median cut. It merges colours that differ by under 16 in every channel.
    """
    reduced = image.quantize(256, Image.Quantize.FASTOCTREE)
    # White has been averaged with the palest pixels, and would look grey on the page.
    palette = np.reshape(reduced.getpalette() or [], (-1, 3))
    background = np.asarray(reduced)[0, 0]
    palette[background] = 255
    reduced.putpalette(palette.ravel().tolist())
    return reduced


def _exempt_from_layout(figure: Figure) -> None:
    """Spare the layout from measuring what needs no margin, which is most of its work."""
    for axes in figure.axes:
        for artist in (*axes.spines.values(), *axes.lines, *axes.texts):
            artist.set_in_layout(False)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_label_text():
                continue
            # Unless it is pinned, even an empty label is moved clear of the ticks at every draw.
            axis.set_label_coords(0.5, 0.5)
            if not any(tick.label1.get_visible() for tick in axis.get_major_ticks()):
                axis.set_in_layout(False)
