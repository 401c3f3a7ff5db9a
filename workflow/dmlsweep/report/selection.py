"""Chooses some of a study's cells and arranges them against one parameter or option.

The public `figure` and `table` both start here, as do the report's curves and its overview table.
A `cell` is a row of the summary, as `itertuples` gives it. Its `setting` holds its design, the
design's parameters, and its estimand, arm and group. Its `varied` holds the estimator's options
that the study varies.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dmlsweep.core.key import KEY_COLUMNS, TARGET_COLUMNS
from dmlsweep.errors import InputError, unknown
from dmlsweep.report import collected
from dmlsweep.report.collected import EXTRA, CollectedTables
from dmlsweep.report.measures import HEADINGS, summarise
from dmlsweep.report.scenarios import describe, hashable, ordered

# A design's parameter with one of these names gets the prefix "parameter_".
_RESERVED_NAMES = ("design", *KEY_COLUMNS)
# All that choosing and arranging read. Iterating over the whole summary would be slow.
_COLUMNS = ["scenario", "estimator", "family", "score", "series", "label", "varied", "setting"]


class CurveCells(NamedTuple):
    """One estimator's cells along the axis: a curve of a figure, or a row of a table."""

    series: str
    label: str | None
    # The summary's row at each value. An estimator without the option has one row, under None.
    cells: dict[Any, int]

    def rows(self, values: Iterable[Any]) -> list[int]:
        """Return the summary's row at each value, or -1 if there is none."""
        return [self.cells.get(value, self.cells.get(None, -1)) for value in values]


class PanelLayout(NamedTuple):
    # Of the axis, in order.
    values: list[Any]
    # By the panel's title, and then by the curve's name.
    panels: dict[str, dict[str, CurveCells]]


@dataclass(frozen=True)
class CellSelection:
    results: CollectedTables
    # Every cell, with its `setting`.
    summary: pd.DataFrame
    # The selected rows of `summary`.
    chosen: Sequence[int]

    @property
    def partial_notice(self) -> str:
        """The notice that the sweep is unfinished, or else the empty text."""
        return self.results.partial_notice

    def only(self, rows: Sequence[int]) -> "CellSelection":
        return replace(self, chosen=rows)

    def measures(self, names: str | Sequence[str]) -> dict[str, str]:
        """Return the heading of each named measure or extra, by its column of `summary`."""
        known = {name: (name, heading) for name, heading in HEADINGS.items()}
        for extra in self.results.study["extras"]:
            name = f"extra_{extra}" if extra in known else extra
            known[name] = (EXTRA + extra, extra)
        headings = {}
        for name in _as_list(names, "measure"):
            if name not in known:
                raise unknown("measure", name, known)
            column, heading = known[name]
            headings[column] = heading
        return headings

    def choose(
        self, estimators: str | Sequence[str] | None, where: Mapping[str, Any] | None
    ) -> "CellSelection":
        """Narrow the selection by the arguments of the public `figure` and `table`."""
        cells = self._cells()
        if estimators is not None:
            by_row = {}
            for name in _as_list(estimators, "estimator"):
                by_row.update({cell.Index: cell for cell in _cells_of_estimator(cells, name)})
            cells = list(by_row.values())
        for name, wanted in (where or {}).items():
            cells = _cells_with_value(cells, name, _as_list(wanted, name))
        return self.only([cell.Index for cell in cells])

    def lay_out(self, against: str | None) -> PanelLayout:
        """Arrange the cells in a panel for each setting of everything but `against`."""
        panels = self._curves_by_setting(against)
        values = {setting: _axis_values(curves.values()) for setting, curves in panels.items()}
        settings = [setting for setting in panels if values[setting] or against is None]
        # If a study varies one parameter at a time, most settings belong to the other sweeps.
        varying = [setting for setting in settings if len(values[setting]) > 1]
        if 0 < 2 * len(varying) < len(settings):
            settings = varying
        settings.sort(key=lambda setting: _first_row(panels[setting].values()))

        shared = set(settings[0]).intersection(*settings)
        by_title = {}
        all_values = {}
        for setting in settings:
            title = describe(dict(item for item in setting if item not in shared))
            # Next to groups or arms, the estimate for all of them has nothing to be named by.
            if not title and len(settings) > 1:
                title = "overall"
            by_title[title] = panels[setting]
            all_values.update(dict.fromkeys(values[setting]))
        return PanelLayout(ordered(all_values), by_title)

    def _cells(self) -> list[Any]:
        return list(self.summary[_COLUMNS].iloc[list(self.chosen)].itertuples())

    def _curves_by_setting(self, against: str | None) -> dict[Any, dict[str, CurveCells]]:
        """Group the cells by their setting's (name, value) pairs, and then by their curve."""
        cells = self._cells()
        is_option = any(against in cell.varied for cell in cells)
        if against is not None and not is_option:
            known = _parameters_and_options(cells)
            if against not in known:
                raise unknown("parameter or varied option", against, known)
            cells = [cell for cell in cells if against in cell.setting]

        panels: dict[Any, dict[str, CurveCells]] = defaultdict(dict)
        for cell in cells:
            setting = dict(cell.setting)
            if not is_option:
                value = setting.pop(against, None)
            elif against in cell.varied:
                value = hashable(cell.varied[against])
            else:
                value = None
            curves = panels[tuple(setting.items())]
            name = curve_name(cell, against)
            if name not in curves:
                curves[name] = CurveCells(cell.series, self._label(cell, name), {})
            curves[name].cells[value] = cell.Index
        return panels

    def _label(self, cell: Any, name: str) -> str | None:
        """Return the curve's `name` with the estimator's label in it, if it has a label."""
        if name == cell.series:
            return self.results.labels.get(name)
        if isinstance(cell.label, str):
            return cell.label + name.removeprefix(cell.family)
        return None


def curve_name(cell: Any, against: str | None) -> str:
    """Return the name of the cell's series, without the option that its curve runs along."""
    if against not in cell.varied:
        return cell.series
    others = describe({name: value for name, value in cell.varied.items() if name != against})
    score = cell.series.removeprefix(cell.estimator)
    return cell.family + f" {others}".rstrip() + score


def load_selection(folder: Path, trimmed: bool) -> CellSelection:
    """Select every cell of the study in `folder`."""
    results = collected.load(folder)
    return select_all(results, summarise(results, trimmed))


def select_all(results: CollectedTables, summary: pd.DataFrame) -> CellSelection:
    """Select every cell of `summary`, and work out each one's setting."""
    parameters: dict[str, dict[str, Any]] = defaultdict(dict)
    for scenario, values in results.parameters.items():
        for name, value in values.items():
            if name in _RESERVED_NAMES:
                name = f"parameter_{name}"
            parameters[scenario][name] = hashable(value)
    settings = []
    columns = ["scenario", "design", *TARGET_COLUMNS]
    for scenario, design, *target in summary[columns].itertuples(index=False):
        named = {name: value for name, value in zip(TARGET_COLUMNS, target, strict=True) if value}
        settings.append({"design": design} | parameters[scenario] | named)
    return CellSelection(results, summary.assign(setting=settings), range(len(summary)))


def _axis_values(curves: Iterable[CurveCells]) -> list[Any]:
    values = dict.fromkeys(value for curve in curves for value in curve.cells)
    return [value for value in values if value is not None]


def _first_row(curves: Iterable[CurveCells]) -> int:
    return min(min(curve.cells.values()) for curve in curves)


def _as_list(argument: Any, what: str) -> list[Any]:
    if isinstance(argument, str) or not isinstance(argument, Iterable):
        return [argument]
    items = list(argument)
    if not items:
        raise InputError(f"{what}: the list is empty")
    return items


def _parameters_and_options(cells: list[Any]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in (*cell.setting, *cell.varied)))


def _cells_of_estimator(cells: list[Any], name: str) -> list[Any]:
    """Return the cells of a series, of an estimator, or of all variants of a study's entry."""
    matching = [cell for cell in cells if name in (cell.series, cell.estimator, cell.family)]
    if not matching:
        raise unknown("estimator", name, list(dict.fromkeys(cell.estimator for cell in cells)))
    return matching


def _cells_with_value(cells: list[Any], name: str, wanted: list[Any]) -> list[Any]:
    """Return the cells in which `name` has a wanted value.

    An estimator that has no choice of that option, or of the score, stays for comparison.
    """
    if name in ("scenario", "score"):
        values = [getattr(cell, name) for cell in cells]
        exempt = [name == "score" and cell.series == cell.estimator for cell in cells]
    elif name in _parameters_and_options(cells):
        settings = [cell.setting | cell.varied for cell in cells]
        values = [hashable(setting[name]) if name in setting else None for setting in settings]
        is_option = any(name in cell.varied for cell in cells)
        exempt = [is_option and value is None for value in values]
    else:
        known = [*_parameters_and_options(cells), "scenario", "score"]
        raise unknown("parameter or varied option", name, known)

    # None asks for the overall estimate, which has no arm or no group.
    wanted = [None if v is None and name in TARGET_COLUMNS else hashable(v) for v in wanted]
    for value in wanted:
        if value not in values:
            present = ", ".join(map(repr, dict.fromkeys(v for v in values if v is not None)))
            raise InputError(f"no chosen cell has {name}={value!r}; they have {present}")
    return [
        cell
        for cell, value, is_exempt in zip(cells, values, exempt, strict=True)
        if is_exempt or value in wanted
    ]
