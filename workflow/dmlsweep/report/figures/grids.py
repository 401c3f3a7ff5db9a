"""Plans the figures that run along a parameter or an option, for one estimand, arm and group.

A `grid` is a set of scenarios with every combination of some parameters, which are its `axes`. A
`cell` is a row of the summary, as `itertuples` gives it. What does not fit in one figure is split
into numbered parts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import distributions, heat_maps, kinds, scales, trends
from dmlsweep.report.figures.distributions import HistogramRow
from dmlsweep.report.figures.heat_maps import HeatMapAxis
from dmlsweep.report.figures.kinds import FigureKind, PlannedFigure
from dmlsweep.report.figures.looks import Looks
from dmlsweep.report.figures.panels import PanelGrid, even_chunks
from dmlsweep.report.figures.trends import GROUP_SIZE, MOST_COLUMNS, MOST_IN_A_PANEL
from dmlsweep.report.scenarios import ScenarioGrid, describe
from dmlsweep.report.selection import curve_name

SWEPT_MEASURES = ("bias", "median_bias", "sd", "rmse", "coverage", "length")
_MEASURES = {
    kinds.RMSE: ("rmse",),
    kinds.POWER: ("power",),
    kinds.OPTION: ("bias", "rmse", "coverage", "length"),
    kinds.SWEEP: SWEPT_MEASURES,
    kinds.BIAS_VARIANCE: ("bias", "variance"),
}
# Five groups of curves, which leaves a column of panels for the oracles.
_MOST_SERIES = 30
# Of histograms in one figure. A parameter with over twice as many values gets none.
_MOST_ROWS = 6


class GridPlanner:
    """Plans the figures of `cells`, the rows of the summary that share a target."""

    def __init__(self, analysis: Analysis, cells: pd.DataFrame, looks: Looks) -> None:
        self.analysis = analysis
        self.looks = looks
        self.target = cells["target"].iloc[0]
        # By scenario, and then by series. None stands for a hole in a grid, and has no cells.
        self.cells: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for cell in cells.itertuples():
            self.cells[cell.scenario][cell.series] = cell
        self.scenarios_in_grids: set[str] = set()
        for grid in analysis.grids:
            self.scenarios_in_grids.update(grid.scenarios.values())

    def plots(self) -> Iterator[PlannedFigure]:
        yield from self._option_figures()
        for grid in self.analysis.grids:
            cells = self._cells_in(list(grid.scenarios.values()))
            if not any(cell.replications for cell in cells):
                continue
            # A series that ran in only one of the scenarios has no curve.
            counts = Counter(cell.series for cell in cells)
            one_cell_each = {cell.series: cell for cell in cells if counts[cell.series] > 1}
            yield from self._rmse_and_power_figures(grid, list(one_cell_each))
            for score, series in _series_by_score(one_cell_each):
                yield from self._sweep_figures(grid, score, series)
                yield from self._heat_map_figures(grid, score, series)
                yield from self._histogram_figures(grid, score, series)

    def histograms(self, rows: list[HistogramRow], subject: str) -> Iterator[PlannedFigure]:
        """Plan a figure of histograms, and a trimmed one if trimming drops anything."""
        cells = []
        for row in rows:
            cells += [cell for cell in row.cells if cell is not None and cell.replications]
        draw = partial(distributions.histograms, self.analysis.results, rows, self.looks)
        plan = partial(PlannedFigure, kinds.HISTOGRAM, "Errors of the estimates:")
        if cells:
            yield plan(subject, len(cells), partial(draw, trimmed=False))
        if self._trimming_drops_any(cells):
            yield plan(comma_joined(subject, "trimmed"), len(cells), partial(draw, trimmed=True))

    def _cells_in(self, scenarios: Sequence[str | None], series: Sequence[str] = ()) -> list[Any]:
        """Return the scenarios' cells: all of them, or those of `series`."""
        cells = []
        for scenario in scenarios:
            by_series = self.cells[scenario]
            cells += [by_series[name] for name in series or by_series if name in by_series]
        return cells

    def _trimming_drops_any(self, cells: list[Any]) -> bool:
        dropped = self.analysis.trimmed["dropped"].to_numpy()
        return bool(dropped[[cell.Index for cell in cells]].any())

    def _trend(
        self, kind: FigureKind, title: str, subject: str, cells: list[Any], axis: str
    ) -> Iterator[PlannedFigure]:
        """Plan a figure of those of the kind's measures that have values, if any has."""
        measures = [m for m in _MEASURES[kind] if any(pd.notna(getattr(c, m)) for c in cells)]
        if not measures:
            return
        if any(cell.unbounded > 0 for cell in cells):
            measures = ["median_length" if m == "length" else m for m in measures]

        def draw() -> PanelGrid:
            selection = self.analysis.selection.only([cell.Index for cell in cells])
            share_scale = True
            if kind == kinds.BIAS_VARIANCE:
                trimmed = self.analysis.trimmed.assign(setting=selection.summary["setting"])
                selection = replace(selection, summary=trimmed)
                # Each panel holds all the estimators, and one scale would hide their differences.
                share_scale = False
            return trends.draw(
                selection, measures, axis, self.looks, clip_outliers=True, share_scale=share_scale
            )

        # Each scenario has a panel, but those that differ only along the axis share one.
        scenarios = {cell.scenario for cell in cells}
        panels = len(scenarios)
        if kind != kinds.OPTION:
            parameters = self.analysis.results.parameters
            panels = ceil(panels / len({str(parameters[name].get(axis)) for name in scenarios}))
        groups = trends.split_into_groups(_curve_names(cells, axis), self.looks.oracles)
        yield PlannedFigure(kind, title, subject, len(measures) * panels * len(groups), draw)

    def _slices_along(
        self, grid: ScenarioGrid, axis: str, series: list[str], score: str = ""
    ) -> Iterator[tuple[str, list[Any]]]:
        """Yield the subject and the cells of each figure against `axis`.

        A second parameter, numeric if possible, varies over the panels. The others are fixed.
        """
        second = _numeric_first(grid, [name for name in grid.axes if name != axis])[:1]
        all_panels: list[dict[str, Any]] = [{}]
        if second:
            all_panels = [{second[0]: value} for value in grid.axes[second[0]]]
        parts = []
        for some_series in even_chunks(series, _MOST_SERIES):
            groups = trends.split_into_groups(some_series, self.looks.oracles)
            for panels in even_chunks(all_panels, MOST_COLUMNS // len(groups)):
                parts.append((panels, some_series))

        for fixed in grid.slices(axis, *second):
            for part, (panels, some_series) in numbered(parts):
                scenarios = []
                for panel in panels:
                    for value in grid.axes[axis]:
                        scenarios.append(grid.scenario(fixed | panel | {axis: value}))
                constant = fixed | panels[0] if len(panels) == 1 else fixed
                subject = _subject(axis, grid.name, describe(constant), self.target, score, part)
                yield subject, self._cells_in(scenarios, some_series)

    def _rmse_and_power_figures(
        self, grid: ScenarioGrid, series: list[str]
    ) -> Iterator[PlannedFigure]:
        for axis in filter(grid.is_numeric, grid.axes):
            for subject, cells in self._slices_along(grid, axis, series):
                if axis == "n":
                    yield from self._trend(kinds.RMSE, "RMSE against", subject, cells, axis)
                elif axis == "theta" or self._moves_the_effect(cells, axis):
                    yield from self._trend(kinds.POWER, "Power against", subject, cells, axis)

    def _moves_the_effect(self, cells: list[Any], axis: str) -> bool:
        """Say whether the mean true effect changes along `axis` by over the estimates' usual SD."""
        truths = defaultdict(list)
        for cell in cells:
            truths[self.analysis.results.parameters[cell.scenario].get(axis)].append(cell.theta)
        means = [np.mean(values) for values in truths.values()] or [0]
        return bool(np.ptp(means) > scales.finite_median(np.array([cell.sd for cell in cells])))

    def _sweep_figures(
        self, grid: ScenarioGrid, score: str, series: list[str]
    ) -> Iterator[PlannedFigure]:
        numeric = [axis for axis in grid.axes if grid.is_numeric(axis)]
        longest = max(grid.axes, key=lambda axis: len(grid.axes[axis]))
        for axis in numeric[::-1] or [longest]:
            for subject, cells in self._slices_along(grid, axis, series, score):
                yield from self._trend(kinds.SWEEP, "Measures against", subject, cells, axis)
                if numeric and axis == numeric[-1] and len(series) <= GROUP_SIZE:
                    title = "Bias and variance against"
                    if self._trimming_drops_any(cells):
                        title = "Bias and variance after trimming against"
                    yield from self._trend(kinds.BIAS_VARIANCE, title, subject, cells, axis)

    def _option_figures(self) -> Iterator[PlannedFigure]:
        for option in self.analysis.results.study["varied"]:
            varying = []
            for scenario, by_series in self.cells.items():
                if any(option in cell.varied for cell in by_series.values()):
                    varying.append(str(scenario))
            all_curves = _curve_names(self._cells_in(varying), option)
            parts = product(
                even_chunks(all_curves, MOST_IN_A_PANEL), even_chunks(varying, MOST_COLUMNS)
            )
            for part, (curves, scenarios) in numbered(list(parts)):
                cells = [c for c in self._cells_in(scenarios) if curve_name(c, option) in curves]
                if any(option in cell.varied for cell in cells):
                    where = self.analysis.titles[scenarios[0]] if len(scenarios) == 1 else ""
                    subject = _subject(option, where, self.target, part)
                    yield from self._trend(kinds.OPTION, "Measures against", subject, cells, option)

    def _heat_map_figures(
        self, grid: ScenarioGrid, score: str, series: list[str]
    ) -> Iterator[PlannedFigure]:
        axes = [axis for axis in grid.axes if grid.is_numeric(axis) or len(grid.axes[axis]) > 2]
        if len(axes) < 2:
            return
        y, x = (HeatMapAxis(axis, grid.axes[axis]) for axis in _numeric_first(grid, axes)[:2])
        # Names are easier to read on the y axis.
        if not grid.is_numeric(x.parameter):
            x, y = y, x

        def draw(fixed: dict[str, Any], group: list[str]) -> PanelGrid:
            summary = self.analysis.summary
            scenarios = [
                grid.scenario(fixed | {y.parameter: row, x.parameter: column})
                for row, column in product(y.values, x.values)
            ]
            by_series = {}
            for name in group:
                cells = [self.cells[scenario].get(name) for scenario in scenarios]
                by_series[name] = summary.reindex([-1 if c is None else c.Index for c in cells])
            all_cells = summary.iloc[[cell.Index for cell in self._cells_in(scenarios, series)]]
            return heat_maps.draw(by_series, all_cells, x, y, self.looks)

        for fixed in grid.slices(y.parameter, x.parameter):
            for part, group in numbered(even_chunks(series, GROUP_SIZE)):
                details = (grid.name, describe(fixed), self.target, score, part)
                subject = _subject(f"{y.parameter} and {x.parameter}", *details)
                # Each of three rows has a colour bar, and its numbers double a heat map's cost.
                cost = 3 * (2 * len(group) + 1)
                draw_part = partial(draw, fixed, group)
                yield PlannedFigure(kinds.HEAT_MAP, "Measures by", subject, cost, draw_part)

    def _histogram_figures(
        self, grid: ScenarioGrid, score: str, series: list[str]
    ) -> Iterator[PlannedFigure]:
        axis = _numeric_first(grid, list(grid.axes))[0]
        if len(series) > MOST_IN_A_PANEL or len(grid.axes[axis]) > 2 * _MOST_ROWS:
            return
        for fixed in grid.slices(axis):
            for part, values in numbered(even_chunks(grid.axes[axis], _MOST_ROWS)):
                rows = []
                for value in values:
                    by_series = self.cells[grid.scenario(fixed | {axis: value})]
                    cells = [by_series.get(name) for name in series]
                    rows.append(HistogramRow(describe({axis: value}), cells))
                subject = comma_joined(grid.name, describe(fixed), self.target, score, part)
                yield from self.histograms(rows, subject or f"each {axis}")


def comma_joined(*texts: str) -> str:
    return ", ".join(text for text in texts if text)


def numbered(parts: list[Any]) -> Iterator[tuple[str, Any]]:
    """Pair each part with "part 1", "part 2" and so on. An only part gets no name."""
    for number, part in enumerate(parts, 1):
        name = f"part {number}" if len(parts) > 1 else ""
        yield name, part


def _subject(axis: str, *details: str) -> str:
    return f"{axis} ({comma_joined(*details)})" if any(details) else axis


def _numeric_first(grid: ScenarioGrid, axes: list[str]) -> list[str]:
    return sorted(axes, key=lambda axis: not grid.is_numeric(axis))


def _curve_names(cells: list[Any], axis: str) -> list[str]:
    return list(dict.fromkeys(curve_name(cell, axis) for cell in cells))


def _series_by_score(one_cell_each: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Yield each score with its series. An estimator with only one score joins every list."""
    scores = {name: cell.score for name, cell in one_cell_each.items() if name != cell.estimator}
    if one_cell_each and not scores:
        yield "", list(one_cell_each)
    for score in dict.fromkeys(scores.values()):
        yield score, [name for name in one_cell_each if scores.get(name, score) == score]
