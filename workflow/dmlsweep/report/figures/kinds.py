"""The kinds of figure that a report has, and how many of them it draws."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dmlsweep.report.figures.sheet import DPI, Sheet

# Panels take most of the time, and of the page's bytes. A study with more than LARGE cells has so
# many figures that any share of them is a sample, and gets a small one.
PANELS, LARGE, PANELS_IF_LARGE = 1200, 1500, 130
MOST_COMPARED = 18
_BANDS = (
    "Bands and bars are 95% Monte Carlo intervals. A triangle at a panel's edge is a value beyond "
    "its scale. Oracles are grey and dashed."
)


class Kind(NamedTuple):
    name: str
    title: str
    note: str
    most: int
    section: str = "figures"
    dpi: int = DPI


RMSE = Kind("rmse", "RMSE against the sample size", _BANDS, 4)
POWER = Kind(
    "power",
    "Power curves",
    "The share of intervals that exclude zero, as the true effect varies. Where the effect is "
    f"zero it should meet the grey line. {_BANDS}",
    4,
)
COVERAGE = Kind(
    "coverage", "Coverage", "With 95% Monte Carlo intervals. The dashed line is the level.", 6
)
OPTION = Kind(
    "option",
    "Measures against each varied option",
    f"Estimators without the option are level lines. {_BANDS}",
    8,
)
SWEEP = Kind("sweep", "Measures against each parameter", f"On all replications. {_BANDS}", 24)
COMPARISON = Kind(
    "comparison",
    "Estimators compared",
    f"Kernel densities, untrimmed, of a scenario's first {MOST_COMPARED} estimators.",
    4,
)
ZIP = Kind(
    "zip",
    "Zip plots",
    "Each line is a replication's interval. With the stated coverage, misses start at the dashes.",
    4,
)
BIAS_VARIANCE = Kind(
    "bias-variance",
    "Bias and variance",
    f"After trimming. Each panel has its own scale. {_BANDS}",
    8,
)
HEAT_MAP = Kind("heat-map", "Heat maps", "On all replications. Grey cells have no value.", 8)
HISTOGRAM = Kind(
    "histograms",
    "Histograms",
    "A figure is repeated after trimming wherever that drops something. The bias, the SD and the "
    "curve include any values off the scale.",
    36,
    # They are most of a page's bytes.
    dpi=115,
)
OUTLIERS = Kind("outliers", "Outliers", "The cells with the most extreme estimates.", 1)
PREFIXES = Kind("replications", "How many replications suffice", _BANDS, 2)
PUBLISHED = Kind(
    "published", "Published and reproduced", "Bars are ±1.96 of our Monte Carlo SE.", 3, "published"
)
# In the order of the page, which is also that of their claim on the panels.
KINDS = [RMSE, POWER, COVERAGE, OPTION, SWEEP, COMPARISON, ZIP, PUBLISHED, OUTLIERS]
KINDS += [BIAS_VARIANCE, HEAT_MAP, HISTOGRAM, PREFIXES]


class Plot(NamedTuple):
    """`subject` tells it from others of its kind, in its title and its file's name."""

    kind: Kind
    title: str
    subject: str
    panels: int
    draw: Callable[[], Sheet]


def affordable(plots: Iterable[Plot], cells: int) -> tuple[list[Plot], Counter[Kind]]:
    """The plots to draw, and how many of each kind are left. The kinds take turns."""
    counts, turns = Counter[Kind](), []
    for plot in plots:
        counts[plot.kind] += 1
        if counts[plot.kind] <= plot.kind.most:
            turns.append((counts[plot.kind], KINDS.index(plot.kind), plot))
    left, chosen = PANELS_IF_LARGE if cells > LARGE else PANELS, []
    for turn, kind, plot in sorted(turns, key=lambda entry: entry[:2]):
        if plot.panels <= left:
            left -= plot.panels
            chosen.append((kind, turn, plot))
    drawn = [plot for *_, plot in sorted(chosen, key=lambda entry: entry[:2])]
    return drawn, counts - Counter(plot.kind for plot in drawn)
