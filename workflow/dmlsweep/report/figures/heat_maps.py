"""Measures over two parameters."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmlsweep.report.figures.scales import label_values, reach, stack
from dmlsweep.report.figures.sheet import CHARACTER, Sheet
from dmlsweep.report.figures.style import LARGEST, Looks, brief, shorten, wrap
from dmlsweep.report.measures import HEADINGS
from dmlsweep.report.scenarios import value_text

_COLOURS = {"bias": "RdBu_r", "rmse": "Purples", "coverage": "Oranges_r"}


def draw(
    part: dict[str, pd.DataFrame],
    rivals: pd.DataFrame,
    across: tuple[str, list[Any]],
    down: tuple[str, list[Any]],
    looks: Looks,
) -> Sheet:
    """Each series' rows run through `across` for one value of `down` after another.

    The colours span all `rivals`, also those that another figure shows.
    """
    shape = (len(down[1]), len(across[1]))
    cell = np.clip(0.08 + CHARACTER * max(len(value_text(value)) for value in across[1]), 0.29, 0.4)
    size = (float(np.clip(cell * shape[1], 1.3, 2.4)), float(np.clip(0.2 * shape[0], 1, 2)))
    labels = [shorten(value_text(value), 14) for value in down[1]]
    left = 0.45 + CHARACTER * max(map(len, labels))
    slanted = any(isinstance(value, str) for value in across[1])
    bottom = 1.2 if slanted else 0.58
    sheet = Sheet(3, len(part), size, (0.1, 0.14), left, top=0.35, bottom=bottom, right=0.95)
    for row, (measure, colour) in enumerate(_COLOURS.items()):
        values, sizes = stack(part.values(), measure), np.abs(stack([rivals], measure))
        top = sizes[sizes <= reach(sizes, stack([rivals], "sd"), measure)].max(initial=0) or 1
        top = 1 if measure == "coverage" else top
        for column, series in enumerate(part):
            last = row == len(_COLOURS) - 1
            xlabel = shorten(across[0], 20) if last and not slanted else ""
            axes = sheet.axes(row, column, xlabel, "" if column else shorten(down[0], 18))
            axes.yaxis.set_label_coords((0.25 - left) / sheet.panel[0], 0.5)
            grid, bottom = values[column].reshape(shape), -top * (measure == "bias")
            mesh = axes.pcolormesh(grid.clip(-LARGEST, LARGEST), cmap=colour, vmin=bottom, vmax=top)
            axes.set(facecolor="#CCCCCC", xticks=[], yticks=[])
            if last:
                middles = np.arange(shape[1]) + 0.5
                label_values(axes.xaxis, middles, across[1], sheet.panel[0], slanted)
            if not column:
                step = -(-shape[0] // 12)
                axes.set_yticks(np.arange(shape[0])[::step] + 0.5, labels[::step])
            if not row:
                axes.set_title(wrap(looks.name(series), int(sheet.panel[0] / 0.065)))
            if shape[0] <= 10 and shape[1] <= 8:
                dark = grid < 0.4 if measure == "coverage" else np.abs(grid) > 0.6 * top
                _write_values(axes, grid, top, dark)
        x, y = sheet.corner(row, len(part))
        bar = sheet.figure.colorbar(
            mesh,
            sheet.place(x, y, 0.09, size[1]),
            extend="both" if (np.abs(values) > top).any() else "neither",
            label=HEADINGS[measure],
        )
        bar.outline.set_visible(False)
    return sheet


def _write_values(axes: Axes, grid: np.ndarray, top: float, dark: np.ndarray) -> None:
    for (i, j), value in np.ndenumerate(grid):
        text = brief(value)
        if abs(value) < 1 and top >= 0.005:
            text = f"{value:z.{2 if top > 0.5 else 3}f}".replace("0.", ".")
        colour = "white" if dark[i, j] else "black"
        axes.text(
            j + 0.5,
            i + 0.5,
            text.replace("-", "−"),
            size=5.5,
            color=colour,
            ha="center",
            va="center",
        )
