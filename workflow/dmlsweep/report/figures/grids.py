"""The figures of one estimand, arm and group over the study's grids of scenarios and options."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import distributions, heat_maps, kinds, scales, trends
from dmlsweep.report.figures.kinds import Kind, Plot
from dmlsweep.report.figures.sheet import Sheet
from dmlsweep.report.figures.style import Looks, chunks
from dmlsweep.report.figures.trends import COLUMNS, GROUP, TOGETHER
from dmlsweep.report.scenarios import Family, describe
from dmlsweep.report.selection import line_name

SWEPT = ("bias", "median_bias", "sd", "rmse", "coverage", "length")
# The most series in one figure of lines.
MOST_SERIES = 30


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _qualified(subject: str, *details: str) -> str:
    return f"{subject} ({joined(*details)})" if any(details) else subject


def numbered(parts: list[Any]) -> Iterator[tuple[str, Any]]:
    for i, part in enumerate(parts, 1):
        yield f"part {i}" if len(parts) > 1 else "", part


class Grids:
    def __init__(self, analysis: Analysis, cells: pd.DataFrame, looks: Looks) -> None:
        self.analysis, self.looks, self.target = analysis, looks, cells["target"].iloc[0]
        # By scenario and series.
        self.cells: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for cell in cells.itertuples():
            self.cells[cell.scenario][cell.series] = cell
        self.in_a_family = {name for grid in analysis.families for name in grid.scenarios.values()}

    def plots(self) -> Iterator[Plot]:
        yield from self._options()
        for family in self.analysis.families:
            cells = self._of(list(family.scenarios.values()))
            if not any(cell.replications for cell in cells):
                continue
            counts = Counter(cell.series for cell in cells)
            series = {cell.series: cell for cell in cells if counts[cell.series] > 1}
            yield from self._rmse_and_power(family, list(series))
            for score, names in _by_score(series):
                yield from self._sweeps(family, score, names)
                yield from self._heat_maps(family, score, names)
                yield from self._histograms(family, score, names)

    def _of(self, scenarios: Sequence[str | None], names: list[str] | None = None) -> list[Any]:
        found = (self.cells[scenario] for scenario in scenarios)
        return [cells[name] for cells in found for name in names or cells if name in cells]

    def _trend(
        self, kind: Kind, title: str, subject: str, cells: list[Any], measures: Any, axis: str
    ) -> Iterator[Plot]:
        """A figure as `dmlsweep.report.figure` draws it, of those measures that have values."""
        measures = [m for m in measures if any(pd.notna(getattr(cell, m)) for cell in cells)]
        if any(cell.unbounded > 0 for cell in cells):
            measures = ["median_length" if m == "length" else m for m in measures]
        if not measures:
            return
        chosen = self.analysis.selection.only([cell.Index for cell in cells])

        def draw() -> Sheet:
            if kind != kinds.BIAS_VARIANCE:
                return trends.draw(chosen, measures, axis, self.looks, for_report=True)
            trimmed = self.analysis.trimmed.assign(setting=chosen.summary["setting"])
            # Every panel holds all the rivals, and one scale would hide what parts them.
            shown = replace(chosen, summary=trimmed)
            return trends.draw(shown, measures, axis, self.looks, for_report=True, one_scale=False)

        places = {cell.scenario for cell in cells}
        if kind != kinds.OPTION:
            values = {str(self.analysis.results.parameters[at].get(axis)) for at in places}
            places = set(list(places)[:: len(values)])
        lines = list(dict.fromkeys(line_name(cell, axis) for cell in cells))
        count = len(measures) * len(places) * len(trends.groups(lines, self.looks.oracles))
        yield Plot(kind, title, subject, count, draw)

    def _against(
        self, family: Family, axis: str, names: list[str], score: str = ""
    ) -> Iterator[tuple[str, list[Any]]]:
        """The subject and the cells of each figure. One further axis goes side by side."""
        rest = sorted(set(family.axes) - {axis}, key=list(family.axes).index)
        beside = sorted(rest, key=lambda name: not family.numeric(name))[:1]
        spread = [{name: value} for name in beside for value in family.axes[name]] or [{}]
        for fixed in family.slices(axis, *beside):
            parts = [
                (places, some)
                for some in chunks(names, MOST_SERIES)
                for places in chunks(
                    spread, COLUMNS // len(trends.groups(some, self.looks.oracles))
                )
            ]
            for part, (places, some) in numbered(parts):
                points = [
                    fixed | at | {axis: value} for at in places for value in family.axes[axis]
                ]
                details = describe(fixed | (places[0] if len(places) == 1 else {}))
                subject = _qualified(axis, family.name, details, self.target, score, part)
                yield subject, self._of([family.scenario(point) for point in points], some)

    def _rmse_and_power(self, family: Family, names: list[str]) -> Iterator[Plot]:
        for axis in filter(family.numeric, family.axes):
            for subject, cells in self._against(family, axis, names):
                if axis == "n":
                    yield from self._trend(
                        kinds.RMSE, "RMSE against", subject, cells, ["rmse"], axis
                    )
                elif axis == "theta" or self._moves_the_effect(cells, axis):
                    title = "Power against"
                    yield from self._trend(kinds.POWER, title, subject, cells, ["power"], axis)

    def _moves_the_effect(self, cells: list[Any], axis: str) -> bool:
        """Whether the mean truth changes along `axis` by more than chance would make it."""
        truths = defaultdict(list)
        for cell in cells:
            truths[self.analysis.results.parameters[cell.scenario].get(axis)].append(cell.theta)
        means = [np.mean(values) for values in truths.values()] or [0]
        return bool(np.ptp(means) > scales.median(np.array([cell.sd for cell in cells])))

    def _sweeps(self, family: Family, score: str, names: list[str]) -> Iterator[Plot]:
        numeric = [axis for axis in family.axes if family.numeric(axis)]
        swept = numeric[::-1] or [max(family.axes, key=lambda axis: len(family.axes[axis]))]
        for axis in swept:
            for subject, cells in self._against(family, axis, names, score):
                yield from self._trend(kinds.SWEEP, "Measures against", subject, cells, SWEPT, axis)
                if axis == swept[0] and numeric and len(names) <= GROUP:
                    trimming = " after trimming" * self._trims(cells)
                    title, measures = f"Bias and variance{trimming} against", ("bias", "variance")
                    yield from self._trend(
                        kinds.BIAS_VARIANCE, title, subject, cells, measures, axis
                    )

    def _trims(self, cells: list[Any]) -> bool:
        dropped = self.analysis.trimmed["dropped"].to_numpy()
        return bool(dropped[[cell.Index for cell in cells]].any())

    def _options(self) -> Iterator[Plot]:
        for option in self.analysis.results.study["varied"]:
            varying = [
                scenario
                for scenario, cells in self.cells.items()
                if any(option in cell.varied for cell in cells.values())
            ]
            lines = list(dict.fromkeys(line_name(cell, option) for cell in self._of(varying)))
            parts = [
                (scenarios, set(some))
                for some in chunks(lines, TOGETHER)
                for scenarios in chunks(varying, COLUMNS)
            ]
            for part, (scenarios, some) in numbered(parts):
                cells = [cell for cell in self._of(scenarios) if line_name(cell, option) in some]
                if any(option in cell.varied for cell in cells):
                    alone = self.analysis.titles[str(scenarios[0])] * (len(scenarios) == 1)
                    subject = _qualified(option, alone, self.target, part)
                    measures = ("bias", "rmse", "coverage", "length")
                    title = "Measures against"
                    yield from self._trend(kinds.OPTION, title, subject, cells, measures, option)

    def _heat_maps(self, family: Family, score: str, names: list[str]) -> Iterator[Plot]:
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
            summary, found = self.analysis.summary, [self.cells[name] for name in scenarios]
            part = {
                name: summary.reindex([at[name].Index if name in at else -1 for at in found])
                for name in group
            }
            rivals = summary.iloc[[cell.Index for cell in self._of(scenarios, names)]]
            grid = (across, family.axes[across]), (down, family.axes[down])
            return heat_maps.draw(part, rivals, *grid, self.looks)

        for fixed in family.slices(down, across):
            for part, group in numbered(chunks(names, GROUP)):
                details = family.name, describe(fixed), self.target, score, part
                subject = _qualified(f"{down} and {across}", *details)
                # The numbers in its squares make a panel cost as much as two.
                cost = 6 * len(group) + 3
                yield Plot(
                    kinds.HEAT_MAP, "Measures by", subject, cost, partial(draw, fixed, group)
                )

    def _histograms(self, family: Family, score: str, names: list[str]) -> Iterator[Plot]:
        axis = min(family.axes, key=lambda axis: not family.numeric(axis))
        if len(names) > TOGETHER or len(family.axes[axis]) > 2 * COLUMNS:
            return
        for fixed in family.slices(axis):
            for part, values in numbered(chunks(family.axes[axis], COLUMNS)):
                rows = {
                    value: self.cells[family.scenario(fixed | {axis: value})] for value in values
                }
                grid = [
                    (describe({axis: value}), [cells.get(name) for name in names])
                    for value, cells in rows.items()
                ]
                subject = joined(family.name, describe(fixed), self.target, score, part)
                yield from self.histograms(grid, subject or f"each {axis}")

    def histograms(self, grid: list[tuple[str, list[Any]]], subject: str) -> Iterator[Plot]:
        cells = [cell for _, row in grid for cell in row if cell is not None and cell.replications]
        draw = partial(distributions.histograms, self.analysis.results, grid, looks=self.looks)
        title = "Errors of the estimates:"
        if cells:
            yield Plot(kinds.HISTOGRAM, title, subject, len(cells), partial(draw, False))
        if self._trims(cells):
            subject = joined(subject, "trimmed")
            yield Plot(kinds.HISTOGRAM, title, subject, len(cells), partial(draw, True))


def _by_score(series: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Estimators with several scores are drawn once for each, beside those that have one."""
    scores = {name: cell.score for name, cell in series.items() if name != cell.estimator}
    for score in dict.fromkeys(scores.values()) or [""] * bool(series):
        yield score, [name for name in series if scores.get(name, score) == score]
