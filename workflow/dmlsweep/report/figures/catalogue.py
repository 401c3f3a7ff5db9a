"""Plans every figure that a study could get, from what it varies. Nothing is drawn here.

This module plans the figures of single scenarios and of the whole study, and `grids` those that
run along a parameter or an option.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import distributions, kinds, overview, trends
from dmlsweep.report.figures.distributions import HistogramRow
from dmlsweep.report.figures.grids import SWEPT_MEASURES, GridPlanner, comma_joined, numbered
from dmlsweep.report.figures.kinds import PlannedFigure
from dmlsweep.report.figures.looks import Looks
from dmlsweep.report.figures.panels import even_chunks
from dmlsweep.report.papers import comparison
from dmlsweep.report.selection import CellSelection

# A figure of coverage with more series or scenarios than these would not fit a page.
_COVERAGE_PANELS = 8
_COVERAGE_ROWS = 80
# Two rows of three panels.
_OUTLIER_CELLS = 6
# Four groups of curves.
_PREFIX_SERIES = 24


def plots(analysis: Analysis) -> Iterator[PlannedFigure]:
    """Yield the figures. Those of one kind come in the order of their claim on the budget."""
    looks = Looks(analysis.results)
    for cells in _cells_by_target(analysis.summary):
        planner = GridPlanner(analysis, cells, looks)
        for scenario in _featured_scenarios(cells, analysis.results.study["grids"]):
            yield from _scenario_figures(planner, scenario)
        yield from planner.plots()
    yield from _coverage_figures(analysis, looks)
    yield from _outlier_figure(analysis, looks)
    yield from _prefix_figure(analysis, looks)
    compared = analysis.published
    for paper, rows in compared[compared["verdict"] != comparison.LEFT_OUT].groupby("paper"):
        draw = partial(overview.reproduction, rows, looks)
        yield PlannedFigure(kinds.PUBLISHED, "Published and reproduced:", str(paper), 8, draw)


def _cells_by_target(summary: pd.DataFrame) -> list[pd.DataFrame]:
    """Split the summary by estimand, arm and group. The estimands take turns; groups go last."""
    targets = summary.drop_duplicates("target")
    targets = targets.assign(grouped=targets["group"] != "")
    targets["turn"] = targets.groupby(["estimand", "grouped"]).cumcount()
    rows = summary.groupby("target").indices
    ordered = targets.sort_values(["grouped", "turn"])["target"]
    return [summary.iloc[rows[target]] for target in ordered]


def _featured_scenarios(cells: pd.DataFrame, grids: Sequence[Any]) -> list[str]:
    """Return the scenarios that the study lists by themselves, or the one with least coverage."""
    ran = cells[cells["replications"] > 1]
    drawable = set(ran["scenario"])
    alone = [grid["scenarios"][0] for grid in grids if len(grid["scenarios"]) == 1]
    if featured := [name for name in dict.fromkeys(alone) if name in drawable]:
        return featured
    return list(ran.groupby("scenario", sort=False)["coverage"].mean().sort_values().index[:1])


def _scenario_figures(planner: GridPlanner, scenario: str) -> Iterator[PlannedFigure]:
    results = planner.analysis.results
    looks = planner.looks
    ran = [cell for cell in planner.cells[scenario].values() if cell.replications > 1]
    cells = {cell.series: cell for cell in ran[: kinds.MOST_COMPARED]}
    subject = comma_joined(planner.analysis.titles[scenario], planner.target)

    groups = []
    for names in trends.split_into_groups(list(cells), looks.oracles):
        groups.append([cells[name] for name in names])
    draw = partial(distributions.densities, results, groups, looks)
    yield PlannedFigure(kinds.COMPARISON, "Estimators compared:", subject, 2 * len(groups), draw)

    if with_coverage := [cell for cell in cells.values() if not np.isnan(cell.coverage)]:
        title = f"{100 * results.level:g}% intervals:"
        draw = partial(distributions.zip_plots, results, with_coverage, looks)
        yield PlannedFigure(kinds.ZIP, title, subject, len(with_coverage), draw)

    # A scenario in a grid has its histograms with the others of that grid.
    if scenario not in planner.scenarios_in_grids:
        rows = [HistogramRow("", row) for row in even_chunks(list(cells.values()), 5)]
        yield from planner.histograms(rows, subject)


def _coverage_figures(analysis: Analysis, looks: Looks) -> Iterator[PlannedFigure]:
    ranked = analysis.ranked.dropna(subset="coverage")
    # Of many series, those that ran in most scenarios share figures, so that few rows are empty.
    counts = ranked.groupby("series", sort=False).size()
    is_common = (counts * 2 > counts.max()) | (len(counts) <= _COVERAGE_PANELS)
    groups = even_chunks(list(counts.index[is_common]), _COVERAGE_PANELS)
    groups += even_chunks(list(counts.index[~is_common]), _COVERAGE_PANELS)

    rows = ranked.groupby("series").indices
    parts = []
    for group in groups:
        cells = ranked.iloc[np.concatenate([rows[series] for series in group])]
        for contests in even_chunks(sorted(set(cells["contest"])), _COVERAGE_ROWS):
            parts.append(cells[cells["contest"].isin(contests)])

    level = analysis.results.level
    lowest = ranked["coverage"].min()
    for part, cells in numbered(parts):
        draw = partial(overview.coverage, cells, analysis.titles, looks, level, lowest)
        # A named row costs about a tenth of a panel.
        cost = cells["series"].nunique() + cells["contest"].nunique() // 10
        yield PlannedFigure(kinds.COVERAGE, "Coverage in each scenario", part, cost, draw)


def _outlier_figure(analysis: Analysis, looks: Looks) -> Iterator[PlannedFigure]:
    """Plan the cells whose furthest estimate lies the most interquartile ranges from the median."""
    by_cell = analysis.results.usable.groupby("cell")["deviation"]
    lower, median, upper = (by_cell.quantile(share) for share in (0.25, 0.5, 0.75))
    furthest = np.fmax(by_cell.max() - median, median - by_cell.min())
    extremity = (furthest / (upper - lower)).where(upper > lower, 0)[by_cell.size() > 1]
    cells = list(analysis.summary.loc[extremity.nlargest(_OUTLIER_CELLS).index].itertuples())
    if cells:
        draw = partial(distributions.outliers, analysis.results, cells, analysis.titles, looks)
        yield PlannedFigure(kinds.OUTLIERS, "The most extreme estimates", "", len(cells), draw)


def _prefix_figure(analysis: Analysis, looks: Looks) -> Iterator[PlannedFigure]:
    """Plan the measures on the longest run's first replications, against the number of those."""
    prefixes = analysis.prefixes
    if prefixes.empty:
        return
    series = list(prefixes["series"].unique()[:_PREFIX_SERIES])
    against = "Replications"
    summary = prefixes.assign(setting=[{against: size} for size in prefixes["first"]])
    chosen = np.flatnonzero(prefixes["series"].isin(series)).tolist()
    selection = CellSelection(analysis.results, summary, chosen)
    draw = partial(trends.draw, selection, SWEPT_MEASURES, against, looks, clip_outliers=True)
    first = prefixes.iloc[0]
    subject = comma_joined(analysis.titles[first["scenario"]], first["target"])
    cost = len(SWEPT_MEASURES) * len(trends.split_into_groups(series, looks.oracles))
    yield PlannedFigure(kinds.PREFIXES, "Measures as the run grows:", subject, cost, draw)
