"""The kinds of figure that a report has, and how many of them it draws."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import NamedTuple

from dmlsweep.report.figures.panels import DPI, PanelGrid

# The report's budget. Panels take most of its time, and of the page's bytes.
PANELS = 1200
# A study with more cells has so many figures that any share of them is only a sample.
LARGE_STUDY = 1500
# Such a study gets a small sample.
PANELS_IF_LARGE = 130
# The most estimators whose densities or intervals share a figure.
MOST_COMPARED = 18
_BANDS = (
    "Bands and bars are 95% Monte Carlo intervals. A triangle at a panel's edge is a value beyond "
    "its scale. Oracles are grey and dashed."
)


class FigureKind(NamedTuple):
    # How its files' names start.
    name: str
    # The heading, and the text under it, on the page.
    title: str
    note: str
    # The most figures of this kind in a report.
    most: int
    section: str = "figures"
    dpi: int = DPI
    # Whether its PNG does without a palette, which would put steps into a smooth colour scale.
    full_colour: bool = False


RMSE = FigureKind("rmse", "RMSE against the sample size", _BANDS, most=4)
POWER = FigureKind(
    "power",
    "Power curves",
    "The share of intervals that exclude zero, as the true effect varies. Where the effect is "
    f"zero it should meet the grey line. {_BANDS}",
    most=4,
)
COVERAGE = FigureKind(
    "coverage", "Coverage", "With 95% Monte Carlo intervals. The dashed line is the level.", most=6
)
OPTION = FigureKind(
    "option",
    "Measures against each varied option",
    f"Estimators without the option are level lines. {_BANDS}",
    most=8,
)
SWEEP = FigureKind(
    "sweep", "Measures against each parameter", f"On all replications. {_BANDS}", most=24
)
COMPARISON = FigureKind(
    "comparison",
    "Estimators compared",
    f"Kernel densities, untrimmed, of a scenario's first {MOST_COMPARED} estimators.",
    most=4,
)
ZIP = FigureKind(
    "zip",
    "Zip plots",
    "Each line is a replication's interval. With the stated coverage, misses start at the dashes.",
    most=4,
)
BIAS_VARIANCE = FigureKind(
    "bias-variance",
    "Bias and variance",
    f"After trimming. Each panel has its own scale. {_BANDS}",
    most=8,
)
HEAT_MAP = FigureKind(
    "heat-map",
    "Heat maps",
    "On all replications. Grey cells have no value.",
    most=8,
    full_colour=True,
)
HISTOGRAM = FigureKind(
    "histograms",
    "Histograms",
    "A figure is repeated after trimming wherever that drops something. The bias, the SD and the "
    "curve include any values off the scale.",
    most=36,
    # They are most of a page's bytes.
    dpi=115,
)
OUTLIERS = FigureKind("outliers", "Outliers", "The cells with the most extreme estimates.", most=1)
PREFIXES = FigureKind("replications", "How many replications suffice", _BANDS, most=2)
PUBLISHED = FigureKind(
    "published",
    "Published and reproduced",
    "Bars are ±1.96 of our Monte Carlo SE.",
    most=3,
    section="published",
)
# In the order of the page, which is also that of their claim on the budget.
KINDS = [
    RMSE,
    POWER,
    COVERAGE,
    OPTION,
    SWEEP,
    COMPARISON,
    ZIP,
    PUBLISHED,
    OUTLIERS,
    BIAS_VARIANCE,
    HEAT_MAP,
    HISTOGRAM,
    PREFIXES,
]


class PlannedFigure(NamedTuple):
    """A figure that is drawn only if the budget allows."""

    kind: FigureKind
    title: str
    # What tells it from others of its kind. It ends the title and the file's name.
    subject: str
    # The time that it takes, counted in panels.
    cost: int
    draw: Callable[[], PanelGrid]


def within_budget(
    plots: Iterable[PlannedFigure], cells: int
) -> tuple[list[PlannedFigure], Counter[FigureKind]]:
    """Return the figures to draw, in the page's order, and how many of each kind are left out.

    The first figure of every kind is considered, then the second of every kind, and so on.
    """
    by_kind: dict[FigureKind, list[PlannedFigure]] = {kind: [] for kind in KINDS}
    counts = Counter[FigureKind]()
    for plot in plots:
        counts[plot.kind] += 1
        if counts[plot.kind] <= plot.kind.most:
            by_kind[plot.kind].append(plot)

    budget = PANELS_IF_LARGE if cells > LARGE_STUDY else PANELS
    chosen = []
    for turn in zip_longest(*by_kind.values()):
        for plot in turn:
            if plot is not None and plot.cost <= budget:
                budget -= plot.cost
                chosen.append(plot)
    chosen.sort(key=lambda plot: KINDS.index(plot.kind))
    return chosen, counts - Counter(plot.kind for plot in chosen)
