"""How figures look. An estimator has the same colour and marker in all of them."""

import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.mathematics import pieces

OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
TOL_MUTED = ["#882255", "#999933", "#332288", "#44AA99", "#117733", "#CC6677"]
# Both schemes are colour-blind-safe, and a panel's six estimators usually come from one.
COLOURS = OKABE_ITO + TOL_MUTED
GREYS = ["#000000", "#555555", "#777777", "#999999"]
# Seven markers and twelve colours give 84 distinct pairs. Triangles mark values off the scale.
MARKERS = "osDPXph"
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 0.6, "zorder": 1}
# Beyond this size, Matplotlib's own arithmetic on an axis overflows.
LARGEST = 1e100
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
    # Journals refuse the default, Type 3.
    "pdf.fonttype": 42,
}


@contextmanager
def applied() -> Iterator[None]:
    # "default" sets aside the user's matplotlibrc, which might send names through TeX.
    with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        with np.errstate(all="ignore"):
            yield


class Formula(str):
    """A label with mathematics, which is drawn as it is: neither cut nor escaped."""


def display(name: str, label: str | None) -> str:
    if label is None:
        return name
    parts = pieces(label)
    if len(parts) == 1:
        return label
    return Formula("".join(part if i % 2 else _literal(part) for i, part in enumerate(parts)))


def width(text: str) -> int:
    """In characters, roughly."""
    return len(re.sub(r"[${}^_]", "", re.sub(r"\\[a-zA-Z]+", "x", text)))


class Look(NamedTuple):
    color: str
    marker: str
    linestyle: str


class Looks:
    """How each series is drawn and named. Oracles are grey and dashed; a second score is dotted."""

    def __init__(self, results: CollectedTables) -> None:
        cells, by_estimator = results.cells, {}
        for oracle, colours in ((False, COLOURS), (True, GREYS)):
            for i, name in enumerate(cells.loc[cells["oracle"] == oracle, "estimator"].unique()):
                by_estimator[name] = Look(
                    colours[i % len(colours)], MARKERS[i % len(MARKERS)], "--" if oracle else "-"
                )
        first: pd.DataFrame = cells.drop_duplicates("series")
        later = first.duplicated(["estimator", "estimand"])
        self._looks = {
            series: by_estimator[name]._replace(linestyle=":") if dotted else by_estimator[name]
            for series, name, dotted in zip(first["series"], first["estimator"], later, strict=True)
        }
        self._labels = results.labels
        self.oracles = set(first.loc[first["oracle"], "series"])

    def __getitem__(self, series: str) -> Look:
        return self._looks[series]

    def name(self, series: str) -> str:
        return display(series, self._labels.get(series))


def handle(label: str, **style: Any) -> Line2D:
    # The space keeps a name that starts with an underscore in the legend.
    return Line2D([], [], label=" " + shorten(label, 46), **style)


def _literal(text: str) -> str:
    """A dollar sign in a name is not mathematics."""
    return re.sub(r"\\?\$", r"\\$", text)


def _cut(text: str, most: int) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def shorten(text: str, most: int) -> str:
    """On one line, keeping both ends, which is where similar names differ."""
    return text if isinstance(text, Formula) else _literal(_cut(text, most))


def wrap(text: str, most: int) -> str:
    """On two lines at most."""
    if isinstance(text, Formula):
        return text
    text = _cut(text, 2 * most)
    for break_on_hyphens in (False, True):
        lines = textwrap.wrap(text, most, break_on_hyphens=break_on_hyphens, break_long_words=False)
        if len(lines) <= 2 and all(len(line) <= most for line in lines):
            return _literal("\n".join(lines))
    return _literal(f"{text[:most]}\n{text[most:]}")


def brief(value: float) -> str:
    text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.2g}"
    return text.replace("-", "−").replace("inf", "∞").replace("nan", "–")


def chunks(items: list[Any], size: int) -> list[list[Any]]:
    """As few as can be, of even length."""
    count = -(-len(items) // size)
    return [
        items[-(-i * len(items) // count) : -(-(i + 1) * len(items) // count)] for i in range(count)
    ]
