"""How figures look. An estimator has the same colour and marker in all of them."""

import textwrap
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.lines import Line2D

OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
TOL_MUTED = ["#882255", "#999933", "#332288", "#44AA99", "#117733", "#CC6677"]
# Both schemes are colour-blind-safe, and a panel's six estimators usually come from one.
COLOURS = OKABE_ITO + TOL_MUTED
GREYS = ["#000000", "#555555", "#777777", "#999999"]
# Seven markers and twelve colours give 84 distinct pairs. Triangles mark values off the scale.
MARKERS = "osDPXph"
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 0.6, "zorder": 1}
DEVIATION = "Estimate − true effect"
RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.labelsize": 8,
    "axes.titlesize": 8,
    # A fixed height spares Matplotlib a search of every tick label for room.
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0,
    # A dollar sign in a name is not mathematics.
    "text.parse_math": False,
    # Journals refuse the default, Type 3.
    "pdf.fonttype": 42,
}


class Look(NamedTuple):
    color: str
    marker: str
    linestyle: str


def looks(cells: pd.DataFrame) -> dict[str, Look]:
    """By label. Oracles are grey and dashed; a second score is dotted."""
    by_estimator = {}
    for oracle, colours in ((False, COLOURS), (True, GREYS)):
        for i, name in enumerate(cells.loc[cells["oracle"] == oracle, "estimator"].unique()):
            by_estimator[name] = Look(
                colours[i % len(colours)], MARKERS[i % len(MARKERS)], "--" if oracle else "-"
            )
    series = cells.drop_duplicates("label")
    return {
        label: by_estimator[name]._replace(linestyle=":") if later else by_estimator[name]
        for label, name, later in zip(
            series["label"], series["estimator"], series.duplicated("estimator"), strict=True
        )
    }


def handle(label: str, **style: Any) -> Line2D:
    # The space keeps a name that starts with an underscore in the legend.
    return Line2D([], [], label=f" {shorten(label, 46)}", **style)


def shorten(text: str, width: int) -> str:
    """On one line, keeping both ends, which is where similar names differ."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    half = (width - 1) // 2
    return text if len(text) <= width else f"{text[:half]}…{text[-half:]}"


def wrap(text: str, width: int) -> str:
    """On two lines at most."""
    text = shorten(text, 2 * width)
    for break_on_hyphens in (False, True):
        lines = textwrap.wrap(
            text, width, break_on_hyphens=break_on_hyphens, break_long_words=False
        )
        if len(lines) <= 2 and all(len(line) <= width for line in lines):
            return "\n".join(lines)
    return f"{text[:width]}\n{text[width:]}"


def brief(value: float) -> str:
    return (f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.2g}").replace("-", "−")
