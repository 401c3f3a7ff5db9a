"""Which figures a study gets. That follows from the axes that it varies, never from its name."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.figures import distributions, kinds, overview, trends
from dmlsweep.report.figures.grids import SWEPT, Grids, joined, numbered
from dmlsweep.report.figures.kinds import Plot
from dmlsweep.report.figures.style import Looks, chunks
from dmlsweep.report.measures import HEADINGS
from dmlsweep.report.papers import comparison

# The most series and scenarios in one figure of coverage.
_SIDE_BY_SIDE, _ONE_BELOW_ANOTHER = 8, 80


def plots(analysis: Analysis) -> Iterator[Plot]:
    looks = Looks(analysis.results)
    for cells in _by_target(analysis.summary):
        grids = Grids(analysis, cells, looks)
        for scenario in _featured(cells, analysis.results.study["grids"]):
            yield from _scenario(grids, scenario)
        yield from grids.plots()
    yield from _coverage(analysis, looks)
    yield from _outliers(analysis, looks)
    yield from _prefixes(analysis, looks)
    compared = analysis.published
    for paper, rows in compared[compared["verdict"] != comparison.LEFT_OUT].groupby("paper"):
        draw = partial(overview.reproduction, rows, looks)
        yield Plot(kinds.PUBLISHED, "Published and reproduced:", str(paper), 8, draw)


def _by_target(summary: pd.DataFrame) -> list[pd.DataFrame]:
    """In the order of their claim on the figures: the estimands take turns, and groups go last."""
    targets = summary.drop_duplicates("target")
    targets = targets.assign(grouped=targets["group"] != "")
    targets["turn"] = targets.groupby(["estimand", "grouped"]).cumcount()
    rows = summary.groupby("target").indices
    ordered = targets.sort_values(["grouped", "turn"])["target"]
    return [summary.iloc[rows[target]] for target in ordered]


def _featured(cells: pd.DataFrame, grids: Sequence[Any]) -> list[str]:
    """The scenarios that the study lists by themselves, or else the one with least coverage."""
    ran = cells[cells["replications"] > 1]
    alone = [grid["scenarios"][0] for grid in grids if len(grid["scenarios"]) == 1]
    drawable = set(ran["scenario"])
    if featured := [name for name in dict.fromkeys(alone) if name in drawable]:
        return featured
    return list(ran.groupby("scenario", sort=False)["coverage"].mean().sort_values().index[:1])


def _scenario(grids: Grids, scenario: str) -> Iterator[Plot]:
    analysis, looks = grids.analysis, grids.looks
    ran = [cell for cell in grids.cells[scenario].values() if cell.replications > 1]
    cells = {cell.series: cell for cell in ran[: kinds.MOST_COMPARED]}
    subject = joined(analysis.titles[scenario], grids.target)
    groups = [[cells[name] for name in part] for part in trends.groups(list(cells), looks.oracles)]
    draw = partial(distributions.comparison, analysis.results, groups, looks)
    yield Plot(kinds.COMPARISON, "Estimators compared:", subject, 2 * len(groups), draw)
    if judged := [cell for cell in cells.values() if not np.isnan(cell.coverage)]:
        title = f"{100 * analysis.results.level:g}% intervals:"
        draw = partial(distributions.zips, analysis.results, judged, looks)
        yield Plot(kinds.ZIP, title, subject, len(judged), draw)
    if scenario not in grids.in_a_family:
        yield from grids.histograms([("", row) for row in chunks([*cells.values()], 5)], subject)


def _coverage(analysis: Analysis, looks: Looks) -> Iterator[Plot]:
    ranked = analysis.ranked.dropna(subset="coverage")
    # Of many series, those that share their scenarios share a figure, so few rows are empty.
    counts = ranked.groupby("series", sort=False).size()
    everywhere = (counts * 2 > counts.max()) | (len(counts) <= _SIDE_BY_SIDE)
    sets = [
        part
        for names in (counts.index[everywhere], counts.index[~everywhere])
        for part in chunks(list(names), _SIDE_BY_SIDE)
    ]
    rows, parts = ranked.groupby("series").indices, []
    for names in sets:
        cells = ranked.iloc[np.concatenate([rows[name] for name in names])]
        contests = chunks(sorted(set(cells["contest"])), _ONE_BELOW_ANOTHER)
        parts += [cells[cells["contest"].isin(some)] for some in contests]
    scale = (analysis.results.level, ranked["coverage"].min())
    for part, cells in numbered(parts):
        draw = partial(overview.coverage, cells, analysis.titles, looks, *scale)
        # A named row costs about a tenth of a panel.
        cost = cells["series"].nunique() + cells["contest"].nunique() // 10
        yield Plot(kinds.COVERAGE, "Coverage in each scenario", part, cost, draw)


def _outliers(analysis: Analysis, looks: Looks) -> Iterator[Plot]:
    results, summary = analysis.results, analysis.summary
    by_cell = results.usable.groupby("cell")["deviation"]
    low, middle, high = (by_cell.quantile(share) for share in (0.25, 0.5, 0.75))
    furthest = np.fmax(by_cell.max() - middle, middle - by_cell.min())
    extremity = (furthest / (high - low)).where(high > low, 0)[by_cell.size() > 1]
    if worst := list(summary.loc[extremity.nlargest(6).index].itertuples()):
        draw = partial(distributions.outliers, results, worst, analysis.titles, looks)
        yield Plot(kinds.OUTLIERS, "The most extreme estimates", "", len(worst), draw)


def _prefixes(analysis: Analysis, looks: Looks) -> Iterator[Plot]:
    prefixes = analysis.prefixes
    if prefixes.empty:
        return
    runs = {str(series): rows for series, rows in prefixes.groupby("series", sort=False)}
    panels = [
        trends.Panel("", [trends.Curve(looks.name(name), looks[name], runs[name]) for name in part])
        for part in trends.groups(list(runs)[:24], looks.oracles)
    ]
    subject = joined(analysis.titles[prefixes["scenario"].iloc[0]], prefixes["target"].iloc[0])
    sizes, headings = prefixes["first"].unique().tolist(), {name: HEADINGS[name] for name in SWEPT}
    level = analysis.results.level
    draw = partial(trends.lines, panels, len(panels), "Replications", sizes, headings, level)
    yield Plot(
        kinds.PREFIXES, "Measures as the run grows:", subject, len(panels) * len(SWEPT), draw
    )
