"""How figures are typeset: Matplotlib's settings, and text that is safe to draw and fits.

Names come from the user's study, so they may be very long or hold a dollar sign, which Matplotlib
would take for mathematics. All such text goes through `shorten` or `wrap`.
"""

import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np

from dmlsweep.report.mathematics import split_label

RED = "#B00020"
# For the line at zero, or at the nominal coverage.
REFERENCE_LINE: dict[str, Any] = {"color": "#777777", "linewidth": 0.6, "zorder": 1}
# For the shading around a curve, or under it.
BAND: dict[str, Any] = {"alpha": 0.13, "linewidth": 0}
# Of an average character of a label or a legend, in inches.
CHARACTER_WIDTH = 0.06
# Of a line of such text.
LINE_HEIGHT = 0.145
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
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.2,
    # Panels stand a fixed number of inches apart, and not a share of the figure.
    "figure.constrained_layout.w_pad": 0.07,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.wspace": 0,
    "figure.constrained_layout.hspace": 0,
    # Journals refuse the default, Type 3.
    "pdf.fonttype": 42,
}


@contextmanager
def applied() -> Iterator[None]:
    """Draw with these settings, and without warnings of missing glyphs or of overflow."""
    # "default" sets aside the user's matplotlibrc, which might send names through TeX.
    with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        with np.errstate(all="ignore"):
            yield


class Formula(str):
    """A label with mathematics, which is drawn as it is: neither cut nor escaped."""


def display(name: str, label: str | None) -> str:
    """Return the text that stands for an estimator: its label if it has one, or else its name."""
    if label is None:
        return name
    # Plain text and mathematics alternate.
    parts = list(split_label(label))
    if len(parts) == 1:
        return label
    parts[::2] = map(_escape_dollars, parts[::2])
    return Formula("".join(parts))


def text_width(text: str) -> float:
    """Estimate a label's width in inches. A TeX command counts as one character."""
    symbols = re.sub(r"\\[a-zA-Z]+", "x", text)
    return CHARACTER_WIDTH * len(re.sub(r"[${}^_]", "", symbols))


def shorten(text: str, most: int) -> str:
    """Fit text into one line of `most` characters."""
    if isinstance(text, Formula):
        return text
    return _escape_dollars(_cut_middle(text, most))


def wrap(text: str, most: int) -> str:
    """Fit text into two lines of `most` characters, breaking at a space or a hyphen if possible."""
    if isinstance(text, Formula):
        return text
    text = _cut_middle(text, 2 * most)
    for break_on_hyphens in (False, True):
        lines = textwrap.wrap(text, most, break_on_hyphens=break_on_hyphens, break_long_words=False)
        if len(lines) <= 2 and all(len(line) <= most for line in lines):
            return _escape_dollars("\n".join(lines))
    return _escape_dollars(f"{text[:most]}\n{text[most:]}")


def brief_number(value: float) -> str:
    """Format a number with two significant digits, or as a whole number from 100 to 99,999."""
    text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.2g}"
    return text.replace("-", "−").replace("inf", "∞").replace("nan", "–")


def _escape_dollars(text: str) -> str:
    return re.sub(r"\\?\$", r"\\$", text)


def _cut_middle(text: str, most: int) -> str:
    """Keep both ends, which is where similar names differ."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    text = " ".join(printable.split())
    if len(text) <= most:
        return text
    half = (most - 1) // 2
    return f"{text[:half]}…{text[-half:]}"
