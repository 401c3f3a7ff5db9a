"""Bias, RMSE and coverage over two parameters, with a column of heat maps for each estimator."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmlsweep.report.figures import scales
from dmlsweep.report.figures.looks import Looks
from dmlsweep.report.figures.panels import PanelGrid
from dmlsweep.report.figures.style import CHARACTER_WIDTH, brief_number, shorten, text_width, wrap
from dmlsweep.report.measures import HEADINGS
from dmlsweep.report.scenarios import value_text

# In each, darker is worse.
_COLOUR_MAPS = {"bias": "RdBu_r", "rmse": "Purples", "coverage": "Oranges_r"}
# With more rows or columns than these, the squares are too small to hold their numbers.
_MOST_WRITTEN_ROWS = 10
_MOST_WRITTEN_COLUMNS = 8
# More labels would not fit along the y axis.
_MOST_ROW_LABELS = 12


class HeatMapAxis(NamedTuple):
    parameter: str
    values: list[Any]


def draw(
    by_series: dict[str, pd.DataFrame],
    all_cells: pd.DataFrame,
    x: HeatMapAxis,
    y: HeatMapAxis,
    looks: Looks,
) -> PanelGrid:
    """Draw each series' rows of the summary, which run through `x` for each value of `y` in turn.

    The colours span `all_cells`, which includes the estimators that another figure shows.
    """
    shape = (len(y.values), len(x.values))
    widest_value = max(CHARACTER_WIDTH * len(value_text(value)) for value in x.values)
    square_width = np.clip(0.08 + widest_value, 0.29, 0.4)
    width = float(np.clip(square_width * shape[1], 1.3, 2.4))
    height = float(np.clip(0.2 * shape[0], 1, 2))
    y_labels = [shorten(value_text(value), 14) for value in y.values]
    slanted = any(isinstance(value, str) for value in x.values)
    margins = (1.2 + max(map(text_width, y_labels)), 0.6)
    gap = 0.14
    if slanted:
        margins = (margins[0], 0.45 + scales.slanted_height(x.values))
        gap += scales.slanted_overhang(x.values, width)
    grid = PanelGrid(len(_COLOUR_MAPS), len(by_series), (width + gap, height + 0.14), margins)
    # A figure with few panels has widened them.
    width = max(width, grid.panel_width - gap)

    for row, (measure, colour_map) in enumerate(_COLOUR_MAPS.items()):
        values = scales.stack(by_series.values(), measure).reshape(-1, *shape)
        high = _colour_limit(all_cells, measure)
        low = -high if measure == "bias" else 0
        for column, (series, squares) in enumerate(zip(by_series, values, strict=True)):
            axes = grid.add_panel(row, column)
            finite = squares.clip(-scales.LARGEST, scales.LARGEST)
            mesh = axes.pcolormesh(finite, cmap=colour_map, vmin=low, vmax=high)
            axes.set(facecolor="#CCCCCC", xticks=[], yticks=[])
            if row == 0:
                axes.set_title(wrap(looks.name(series), round(width / 0.065)))
            if row == len(_COLOUR_MAPS) - 1:
                scales.label_values(axes.xaxis, np.arange(shape[1]) + 0.5, x.values, width, slanted)
                axes.set_xlabel("" if slanted else shorten(x.parameter, 20))
            if column == 0:
                step = ceil(shape[0] / _MOST_ROW_LABELS)
                axes.set_yticks(np.arange(0, shape[0], step) + 0.5, y_labels[::step])
                axes.set_ylabel(shorten(y.parameter, 18))
            if shape[0] <= _MOST_WRITTEN_ROWS and shape[1] <= _MOST_WRITTEN_COLUMNS:
                is_dark = squares < 0.4 if measure == "coverage" else np.abs(squares) > 0.6 * high
                _write_values(axes, squares, high, is_dark)
        bar = grid.figure.colorbar(
            mesh,
            ax=axes,
            aspect=height / 0.09,
            extend="both" if (np.abs(values) > high).any() else "neither",
            label=HEADINGS[measure],
        )
        bar.outline.set_visible(False)
    return grid


def _colour_limit(cells: pd.DataFrame, measure: str) -> float:
    """Return the upper end of the colour scale: the largest size that is no outlier."""
    if measure == "coverage":
        return 1
    sizes = np.abs(cells[measure].to_numpy(float))
    threshold = scales.outlier_threshold(sizes, cells["sd"].to_numpy(float), measure)
    return sizes[sizes <= threshold].max(initial=0) or 1


def _write_values(axes: Axes, squares: np.ndarray, limit: float, is_dark: np.ndarray) -> None:
    decimals = 2 if limit > 0.5 else 3
    for (row, column), value in np.ndenumerate(squares):
        if abs(value) < 1 and limit >= 0.005:
            text = f"{value:z.{decimals}f}".replace("0.", ".").replace("-", "−")
        else:
            text = brief_number(value)
        colour = "white" if is_dark[row, column] else "black"
        axes.text(column + 0.5, row + 0.5, text, size=5.5, color=colour, ha="center", va="center")
