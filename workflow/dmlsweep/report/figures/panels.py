"""The frame that every figure shares: a grid of panels under a title and a legend.

Matplotlib's constrained layout places everything. It keeps the figure's size and shrinks the
panels to make room for their labels, so the sizes here need only be about right.
"""

from collections.abc import Sequence
from io import BytesIO
from itertools import pairwise
from math import ceil
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dmlsweep.report.figures import style

DPI = 144
# Lengths are in inches. A narrower figure would have no room for its title.
_NARROWEST = 5.0
# The tick labels and the label of the leftmost axis, and those of the lowest.
_USUAL_MARGINS = (0.65, 0.4)
# A legend's sample of a line, with the space around it.
_HANDLE_WIDTH = 0.5
_TITLE_POINTS = 9
_TITLE_CHARACTER_WIDTH = 0.072


class StyledFigure(Figure):
    """A figure that keeps its style, and its TrueType fonts, when a user saves it later on."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(style.RC):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure even if pyplot was never imported."""
        png = BytesIO()
        self.savefig(png, format="png", dpi=110)
        return png.getvalue()


class PanelGrid:
    """A figure that is being drawn: call `add_panel` for each panel, and then `finish`.

    `panel_size` is the (width, height) of a panel with the gap to the next one. `margins` is the
    further (width, height) for the labels around the whole grid.
    """

    def __init__(
        self,
        rows: int,
        columns: int,
        panel_size: tuple[float, float],
        margins: tuple[float, float] = _USUAL_MARGINS,
        legend: Sequence[Line2D] = (),
    ) -> None:
        self.panel_width = max(panel_size[0], (_NARROWEST - margins[0]) / columns)
        self.panel_height = panel_size[1]
        size = (columns * self.panel_width + margins[0], rows * self.panel_height + margins[1])
        self.figure = StyledFigure(size, DPI, layout="constrained")
        self._grid = self.figure.add_gridspec(rows, columns)
        self._legend = legend

    def add_panel(self, row: int, column: int, xlabel: str = "", ylabel: str = "") -> Axes:
        axes = self.figure.add_subplot(self._grid[row, column], xlabel=xlabel, ylabel=ylabel)
        axes.xaxis.set_major_locator(_round_ticks(self.panel_width))
        axes.yaxis.set_major_locator(_round_ticks(self.panel_height))
        return axes

    def finish(self, title: str = "", notice: str = "") -> Figure:
        """Add the title and the legend above the panels, and `notice` in red below them."""
        figure = self.figure
        width, height = figure.get_size_inches()
        if title or self._legend:
            # The layout would put a suptitle on top of the legend, so the legend holds the title.
            header = figure.legend(
                handles=self._legend,
                loc="outside upper left",
                ncols=_legend_columns(self._legend, width),
                title=style.wrap(title, int((width - 0.2) / _TITLE_CHARACTER_WIDTH)),
                title_fontsize=_TITLE_POINTS,
                alignment="left",
                borderaxespad=0.5,
                labelspacing=0.7,
            )
            height += header.get_window_extent().height / figure.dpi + 0.15
        if notice:
            figure.supxlabel(notice, x=0.99, ha="right", color=style.RED, size=7)
            height += style.LINE_HEIGHT
        figure.set_figheight(height)
        figure.align_ylabels([axes for axes in figure.axes if axes.get_ylabel()])
        return figure


def legend_width(entries: Sequence[Line2D]) -> float:
    """Estimate the width in inches of a legend with one column."""
    widths = [style.text_width(str(entry.get_label())) for entry in entries]
    return _HANDLE_WIDTH + max(widths, default=0)


def _legend_columns(entries: Sequence[Line2D], width: float) -> int:
    if sum(legend_width([entry]) for entry in entries) < width:
        return max(1, len(entries))
    return max(1, int(width / legend_width(entries)))


def _round_ticks(inches: float) -> MaxNLocator:
    if inches > 2.4:
        intervals = 8
    elif inches > 1.75:
        intervals = 6
    else:
        intervals = 5
    return MaxNLocator(intervals, steps=[1, 2, 5, 10])


def grid_shape(panels: int, most_columns: int) -> tuple[int, int]:
    """Return the fewest rows that hold the panels, and the columns that fill them most evenly."""
    rows = ceil(panels / most_columns)
    return rows, ceil(panels / rows)


def even_chunks(items: Sequence[Any], most: int) -> list[list[Any]]:
    """Split `items` into the fewest lists of at most `most`, as even in length as possible."""
    if not items:
        return []
    count = ceil(len(items) / most)
    starts = [ceil(i * len(items) / count) for i in range(count + 1)]
    return [list(items[start:stop]) for start, stop in pairwise(starts)]
