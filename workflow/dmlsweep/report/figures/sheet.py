"""A grid of panels, laid out in inches: Matplotlib's layout engines would draw it twice more."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dmlsweep.report.figures import style

DPI = 144
NARROWEST = 5.0
# The room above the legend, with and without a title.
_TITLED, _UNTITLED = 0.4, 0.05
# The width of an average character of a label, and the height of a line of a legend.
CHARACTER, LINE = 0.06, 0.145


def line_height(legend: Sequence[Line2D]) -> float:
    """Mathematics makes a legend's lines taller."""
    return LINE * (1.25 if any("$" in str(line.get_label()) for line in legend) else 1)


class StyledFigure(Figure):
    """Keeps its style, and its TrueType fonts, when a user saves it later on."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(style.RC):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows it even where pyplot was never imported."""
        self.savefig(png := BytesIO(), format="png", dpi=110)
        return png.getvalue()


class Sheet:
    def __init__(
        self,
        rows: int,
        columns: int,
        panel: tuple[float, float],
        gap: tuple[float, float] = (0.48, 0.16),
        left: float = 0.7,
        top: float = 0.2,
        bottom: float = 0.48,
        right: float = 0.2,
        legend: Sequence[Line2D] = (),
        titled: bool = True,
    ) -> None:
        self.rows, self.columns, self.gap, self.left = rows, columns, gap, left
        spare = left + right + (columns - 1) * gap[0]
        self.panel = (max(panel[0], (NARROWEST - spare) / columns), panel[1])
        self.width = spare + columns * self.panel[0]
        entries = [0.5 + CHARACTER * style.width(str(line.get_label())) for line in legend] or [0.5]
        fitting = len(entries) if sum(entries) < self.width else int(self.width / max(entries))
        across = max(1, fitting)
        title = _TITLED if titled else _UNTITLED
        self.top = title + line_height(legend) * -(-len(legend) // across) + top
        self.height = self.top + rows * panel[1] + (rows - 1) * gap[1] + bottom
        self.figure = StyledFigure((self.width, self.height), DPI)
        if legend:
            self.legend(legend, 0.1, title, ncols=across, columnspacing=1.2)

    def corner(self, row: int, column: int) -> tuple[float, float]:
        """A panel's top left corner, in inches from the sheet's."""
        return (
            self.left + column * (self.panel[0] + self.gap[0]),
            self.top + row * (self.panel[1] + self.gap[1]),
        )

    def axes(self, row: int, column: int, xlabel: str = "", ylabel: str = "") -> Axes:
        (x, y), (width, height) = self.corner(row, column), self.panel
        axes = self.place(x, y, width, height)
        for axis, label, inches, where in (
            (axes.xaxis, xlabel, width, (0.5, -0.22 / height)),
            (axes.yaxis, ylabel, height, (-min(0.48, self.left - 0.3) / width, 0.5)),
        ):
            axis.set_major_locator(
                MaxNLocator(8 if inches > 2.3 else 6 if inches > 1.6 else 5, steps=[1, 2, 5, 10])
            )
            axis.set_label_text(label)
            axis.set_label_coords(*where)
        return axes

    def place(self, x: float, y: float, width: float, height: float) -> Axes:
        corner = self._fraction(x, y + height)
        return self.figure.add_axes((*corner, width / self.width, height / self.height))

    def legend(self, handles: Sequence[Line2D], x: float, y: float, **layout: Any) -> None:
        anchor = self._fraction(x, y)
        self.figure.legend(
            handles=handles, loc="upper left", bbox_to_anchor=anchor, handletextpad=0.2, **layout
        )

    def _fraction(self, x: float, y: float) -> tuple[float, float]:
        return x / self.width, 1 - y / self.height

    def finish(self, title: str = "", notice: str = "") -> Figure:
        if title:
            heading = style.wrap(title, int((self.width - 0.2) / 0.072))
            self.figure.text(*self._fraction(0.1, 0.22), heading, size=9, va="center")
        if notice:
            corner = self._fraction(self.width - 0.05, self.height - 0.02)
            self.figure.text(*corner, notice, color="#B00020", size=7, ha="right", va="bottom")
        return self.figure
