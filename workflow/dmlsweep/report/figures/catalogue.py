"""Which figures a study gets. That follows from the axes that it varies, never from its name."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmlsweep.report import published
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import distributions, overview, trends
from dmlsweep.report.figures.sheet import Sheet
from dmlsweep.report.figures.style import looks
from dmlsweep.report.scenarios import Family, describe

# The most estimators in one panel, and the most panels that one axis is spread over.
GROUP, PANELS = 6, 6
MOST_COMPARED = 18
SWEPT = ("bias", "median_bias", "sd", "rejection")
_BANDS = (
    "Bands and bars are 95% Monte Carlo intervals. Each panel has its own scale; a triangle at its "
    "edge is a value beyond it. Oracles are grey and dashed."
)


class Kind(NamedTuple):
    """`most` bounds the number of such figures, and so the time and the size of the page."""

    name: str
    title: str
    note: str
    most: int
    section: str = "figures"


COVERAGE = Kind("coverage", "Coverage", "One point for each scenario; the dashed line is 95%.", 1)
COMPARISON = Kind(
    "comparison",
    "Estimators compared",
    f"Kernel densities, untrimmed, of a scenario's first {MOST_COMPARED} estimators.",
    4,
)
SWEEP = Kind("sweep", "Measures against each parameter", f"On all replications. {_BANDS}", 24)
BIAS_VARIANCE = Kind("bias-variance", "Bias and variance", f"After trimming. {_BANDS}", 8)
HEAT_MAP = Kind("heat-map", "Heat maps", "On all replications. Grey cells have no estimate.", 8)
HISTOGRAM = Kind(
    "histograms",
    "Histograms",
    "A figure is repeated after trimming wherever that drops something. The bias, the SD and the "
    "curve include any values off the scale.",
    36,
)
OUTLIERS = Kind("outliers", "Outliers", "The cells with the most extreme estimates.", 1)
ZIP = Kind(
    "zip",
    "Zip plots",
    "Each line is a replication's interval. With 95% coverage, misses start at the dashed line.",
    4,
)
PREFIXES = Kind("replications", "How many replications suffice", _BANDS, 2)
PUBLISHED = Kind(
    "published", "Published and reproduced", "Bars are ±1.96 of our Monte Carlo SE.", 3, "published"
)


class Plot(NamedTuple):
    """`subject` tells it from others of its kind, in its title and its file's name."""

    kind: Kind
    title: str
    subject: str
    draw: Callable[[], Sheet]


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _qualified(subject: str, *details: str) -> str:
    return f"{subject} ({_joined(*details)})" if any(details) else subject


def _chunks(items: list[Any], size: int) -> list[list[Any]]:
    """As few as can be, of even length."""
    count = -(-len(items) // size)
    return [
        items[-(-i * len(items) // count) : -(-(i + 1) * len(items) // count)] for i in range(count)
    ]


def _numbered(items: list[Any], size: int) -> Iterator[tuple[str, list[Any]]]:
    yield from _parts(_chunks(items, size))


def _parts(parts: list[list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    for i, part in enumerate(parts, 1):
        yield f"part {i}" if len(parts) > 1 else "", part


class Plan:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.results = analysis, analysis.results
        self.looks = looks(analysis.summary)
        self.cells = {(cell.scenario, cell.label): cell for cell in analysis.summary.itertuples()}
        self.series = {cell.label: cell for cell in self.cells.values()}

    def plots(self) -> Iterator[Plot]:
        yield from self._coverage()
        featured = self._featured()
        for scenario in featured:
            yield from self._scenario(scenario)
        for family in self.analysis.families:
            runs = self._ran(list(family.scenarios.values()))
            counts = runs.groupby("label", sort=False).size()
            if not runs["replications"].any():
                continue
            for score, labels in self._by_score(list(counts.index[counts > 1])):
                yield from self._sweeps(family, score, labels)
                yield from self._heat_maps(family, score, labels)
                yield from self._histograms(family, score, labels)
        yield from self._outliers()
        yield from self._prefixes()
        yield from self._published()

    def _ran(self, scenarios: list[str]) -> pd.DataFrame:
        cells = np.sort(np.concatenate([self.results.cells_of(name) for name in scenarios]))
        return self.analysis.summary.iloc[cells]

    def _by_score(self, labels: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Estimators with several scores are drawn once for each, beside those that have one."""
        scores = {
            label: self.series[label].score
            for label in labels
            if label != self.series[label].estimator
        }
        for score in dict.fromkeys(scores.values()) or [""] * bool(labels):
            yield score, [label for label in labels if scores.get(label, score) == score]

    def _groups(self, labels: list[str]) -> list[list[str]]:
        """Few enough lines for a panel. A lone oracle joins every group; several form their own."""
        oracles = [label for label in labels if self.series[label].oracle]
        rivals = [label for label in labels if label not in oracles]
        if len(labels) <= GROUP:
            return [labels]
        if len(oracles) == 1:
            return [group + oracles for group in _chunks(rivals, GROUP)]
        return _chunks(rivals, GROUP) + _chunks(oracles, GROUP)

    def _lines(
        self, summary: pd.DataFrame, scenarios: list[Any], labels: list[str]
    ) -> trends.Lines:
        def rows(label: str) -> list[int]:
            keys = [(scenario, label) for scenario in scenarios]
            return [self.cells[key].Index if key in self.cells else -1 for key in keys]

        return {label: summary.reindex(rows(label)) for label in labels}

    def _trend(
        self,
        family: Family,
        axis: str,
        columns: list[tuple[str, dict[str, Any], list[str]]],
        trimmed: bool,
    ) -> Sheet:
        summary = self.analysis.trimmed if trimmed else self.analysis.summary
        values = family.axes[axis]
        drawn = [
            (title, self._lines(summary, [family.scenario(at | {axis: v}) for v in values], labels))
            for title, at, labels in columns
        ]
        measures = ("bias", "variance") if trimmed else SWEPT
        return trends.lines(drawn, axis, values, measures, self.looks)

    def _sweeps(self, family: Family, score: str, labels: list[str]) -> Iterator[Plot]:
        groups = self._groups(labels)
        cells = self._ran(list(family.scenarios.values())).index
        trimming = " after trimming" if self.analysis.trimmed["dropped"][cells].any() else ""
        numeric = [axis for axis in family.axes if family.numeric(axis)]
        swept = numeric[::-1] or [max(family.axes, key=lambda axis: len(family.axes[axis]))]
        for axis in swept:
            others = [name for name in [*numeric, *family.axes] if name != axis]
            for fixed in family.slices(axis, *others[:1]):
                layouts: list[list[Any]]
                if others:
                    places = [{others[0]: value} for value in family.axes[others[0]]]
                    layouts = [
                        [(describe(at), fixed | at, group) for at in some]
                        for some in _chunks(places, PANELS)
                        for group in groups
                    ]
                else:
                    layouts = _chunks([("", fixed, group) for group in groups], 4)
                for part, columns in _parts(layouts):
                    subject = _qualified(axis, family.name, describe(fixed), score, part)
                    draw = partial(self._trend, family, axis, columns)
                    yield Plot(SWEEP, "Measures against", subject, partial(draw, False))
                    if axis == swept[0] and axis in numeric and len(groups) == 1:
                        title = f"Bias and variance{trimming} against"
                        yield Plot(BIAS_VARIANCE, title, subject, partial(draw, True))

    def _heat_maps(self, family: Family, score: str, labels: list[str]) -> Iterator[Plot]:
        axes = [
            axis for axis, values in family.axes.items() if family.numeric(axis) or len(values) > 2
        ]
        if len(axes) < 2:
            return
        down, across = sorted(axes, key=lambda axis: not family.numeric(axis))[:2]
        if not family.numeric(across):
            down, across = across, down

        def draw(fixed: dict[str, Any], group: list[str]) -> Sheet:
            scenarios = [
                family.scenario(fixed | {down: y, across: x})
                for y in family.axes[down]
                for x in family.axes[across]
            ]
            part = self._lines(self.analysis.summary, scenarios, group)
            return trends.heat_maps(part, (across, family.axes[across]), (down, family.axes[down]))

        for fixed in family.slices(down, across):
            for part, group in _numbered(labels, GROUP):
                subject = _qualified(
                    f"{down} and {across}", family.name, describe(fixed), score, part
                )
                yield Plot(HEAT_MAP, "Measures by", subject, partial(draw, fixed, group))

    def _histograms(self, family: Family, score: str, labels: list[str]) -> Iterator[Plot]:
        axis = min(family.axes, key=lambda axis: not family.numeric(axis))
        if len(labels) > GROUP + 2 or len(family.axes[axis]) > 2 * PANELS:
            return
        for fixed in family.slices(axis):
            for part, values in _numbered(family.axes[axis], PANELS):
                grid = [
                    (
                        describe({axis: value}),
                        [
                            self.cells.get((family.scenario(fixed | {axis: value}), label))
                            for label in labels
                        ],
                    )
                    for value in values
                ]
                subject = _joined(family.name, describe(fixed), score, part) or f"each {axis}"
                yield from self._raw_and_trimmed(grid, subject)

    def _raw_and_trimmed(self, grid: list[tuple[str, list[Any]]], subject: str) -> Iterator[Plot]:
        cells = [cell for _, row in grid for cell in row if cell is not None and cell.replications]
        draw = partial(distributions.histograms, self.results, grid, looks=self.looks)
        title = "Errors of the estimates:"
        if cells:
            yield Plot(HISTOGRAM, title, subject, partial(draw, False))
        if any(self.results.draws(cell.Index).dropped.any() for cell in cells):
            yield Plot(HISTOGRAM, title, _joined(subject, "trimmed"), partial(draw, True))

    def _featured(self) -> list[str]:
        """The scenarios that the study lists by themselves, or else the one with least coverage."""
        summary = self.analysis.summary
        ran = summary[summary["replications"] > 1]
        grids = self.results.study["grids"]
        alone = [grid["scenarios"][0] for grid in grids if len(grid["scenarios"]) == 1]
        drawable = set(ran["scenario"])
        if featured := [name for name in dict.fromkeys(alone) if name in drawable]:
            return featured
        return list(ran.groupby("scenario", sort=False)["coverage"].mean().sort_values().index[:1])

    def _scenario(self, scenario: str) -> Iterator[Plot]:
        ran = self._ran([scenario])
        cells = list(ran[ran["replications"] > 1].itertuples())[:MOST_COMPARED]
        subject = self.analysis.titles[scenario]
        groups = [
            [self.cells[scenario, label] for label in group]
            for group in self._groups([cell.label for cell in cells])
        ]
        draw = partial(distributions.comparison, self.results, groups, self.looks)
        yield Plot(COMPARISON, "Estimators compared:", subject, draw)
        if with_se := [cell for cell in cells if not np.isnan(cell.coverage)]:
            yield Plot(
                ZIP, "95% intervals:", subject, partial(distributions.zips, self.results, with_se)
            )
        if not any(scenario in family.scenarios.values() for family in self.analysis.families):
            yield from self._raw_and_trimmed([("", row) for row in _chunks(cells, 5)], subject)

    def _coverage(self) -> Iterator[Plot]:
        ranked = self.analysis.ranked.dropna(subset="coverage")
        ranked = ranked[ranked["label"].isin(ranked["label"].unique()[:100])]
        if len(ranked):
            draw = partial(overview.coverage, ranked, self.looks)
            yield Plot(COVERAGE, "Coverage in each scenario", "", draw)

    def _outliers(self) -> Iterator[Plot]:
        def extremity(cell: Any) -> float:
            deviation = self.results.draws(cell.Index).deviation
            middle, spread = distributions.bulk(deviation)
            return np.abs(deviation - middle).max() / spread if spread else 0

        cells = [cell for cell in self.cells.values() if cell.replications > 1]
        if worst := sorted(cells, key=extremity, reverse=True)[:6]:
            draw = partial(
                distributions.outliers, self.results, worst, self.analysis.titles, self.looks
            )
            yield Plot(OUTLIERS, "The most extreme estimates", "", draw)

    def _prefixes(self) -> Iterator[Plot]:
        prefixes = self.analysis.prefixes
        if prefixes.empty:
            return
        runs = dict(list(prefixes.groupby("label", sort=False)))
        sizes = prefixes["first"].unique().tolist()
        for score, labels in self._by_score(list(runs)):
            columns = [
                ("", {label: runs[label] for label in group}) for group in self._groups(labels)[:4]
            ]
            subject = _joined(self.analysis.titles[prefixes["scenario"].iloc[0]], score)
            draw = partial(trends.lines, columns, "Replications", sizes, SWEPT, self.looks)
            yield Plot(PREFIXES, "Measures as the run grows:", subject, draw)

    def _published(self) -> Iterator[Plot]:
        compared = self.analysis.published
        for paper, rows in compared[compared["verdict"] != published.LEFT_OUT].groupby("paper"):
            draw = partial(overview.reproduction, rows, self.looks)
            yield Plot(PUBLISHED, "Published and reproduced:", str(paper), draw)
