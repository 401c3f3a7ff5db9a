"""The colour, marker and line style of each estimator, which are the same in every figure."""

from typing import Any, NamedTuple

from matplotlib.lines import Line2D

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.figures.style import display, shorten

_OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
_TOL_MUTED = ["#882255", "#999933", "#332288", "#44AA99", "#117733", "#CC6677"]
# Both schemes are colour-blind-safe, and a panel's six estimators usually come from one.
_COLOURS = _OKABE_ITO + _TOL_MUTED
# The band of a lighter grey would merge with the white in a PNG's palette.
_ORACLE_GREYS = ["#000000", "#444444", "#666666", "#808080"]
# Seven markers and twelve colours give 84 distinct pairs. Triangles mark values off the scale.
_MARKERS = "osDPXph"


class Look(NamedTuple):
    """The fields are keyword arguments of Matplotlib's `plot`."""

    color: str
    marker: str
    linestyle: str


class Looks:
    """How each series, which is an estimator with one of its scores, is drawn and named.

    Oracles are grey and dashed. An estimator's scores after its first are dotted.
    """

    def __init__(self, results: CollectedTables) -> None:
        cells = results.cells
        by_estimator = {}
        for is_oracle, colours, linestyle in ((False, _COLOURS, "-"), (True, _ORACLE_GREYS, "--")):
            estimators = cells.loc[cells["oracle"] == is_oracle, "estimator"].unique()
            for i, estimator in enumerate(estimators):
                marker = _MARKERS[i % len(_MARKERS)]
                by_estimator[estimator] = Look(colours[i % len(colours)], marker, linestyle)

        series = cells.drop_duplicates("series")
        series = series.assign(is_later_score=series.duplicated(["estimator", "estimand"]))
        self._by_series: dict[Any, Look] = {}
        for row in series.itertuples():
            look = by_estimator[row.estimator]
            if row.is_later_score:
                look = look._replace(linestyle=":")
            self._by_series[row.series] = look
        self._labels = results.labels
        self.oracles = set(series.loc[series["oracle"], "series"])

    def __getitem__(self, series: str) -> Look:
        return self._by_series[series]

    def name(self, series: str) -> str:
        return display(series, self._labels.get(series))


def legend_entry(label: str, **line_style: Any) -> Line2D:
    # The space keeps a name that starts with an underscore in the legend.
    return Line2D([], [], label=" " + shorten(label, 46), **line_style)


def dot_entries(filled: str, hollow: str) -> list[Line2D]:
    """Return the legend entries that say what a filled and a hollow dot mean."""
    dot = {"color": "#555555", "marker": "o", "linestyle": ""}
    return [legend_entry(filled, **dot), legend_entry(hollow, **dot, markerfacecolor="white")]
