"""Some of a study's cells, laid out against one parameter or option, for a figure or a table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dmlsweep.errors import InputError, unknown
from dmlsweep.report import collected
from dmlsweep.report.collected import EXTRA, CollectedTables
from dmlsweep.report.keys import TARGET
from dmlsweep.report.measures import HEADINGS, summarise
from dmlsweep.report.scenarios import describe, hashable, ordered

_OWN = ("design", *TARGET)


class Line(NamedTuple):
    """One estimator's cells, by the value of the axis. None stands for every value."""

    series: str
    label: str | None
    cells: dict[Any, int]

    def rows(self, values: Iterable[Any]) -> list[int]:
        """-1 where it has no cell."""
        return [self.cells.get(value, self.cells.get(None, -1)) for value in values]


class PanelLayout(NamedTuple):
    """The values of the axis, and by the title of each panel its lines, by name."""

    values: list[Any]
    panels: dict[str, dict[str, Line]]


@dataclass(frozen=True)
class CellSelection:
    """`summary` holds every cell, with its `setting`; `chosen` points into it."""

    results: CollectedTables
    summary: pd.DataFrame
    chosen: Sequence[int]

    @property
    def partial(self) -> str:
        return self.results.partial

    def only(self, cells: Sequence[int]) -> "CellSelection":
        return replace(self, chosen=cells)

    def _cells(self) -> list[Any]:
        columns = ["scenario", "estimator", "family", "score", "series", "label", "varied"]
        return list(self.summary[[*columns, "setting"]].iloc[list(self.chosen)].itertuples())

    def measures(self, names: str | Sequence[str]) -> dict[str, str]:
        """The heading of each, by its column of `summary`."""
        known = {name: (name, heading) for name, heading in HEADINGS.items()}
        for name in self.results.study["extras"]:
            known[f"extra_{name}" if name in known else name] = (EXTRA + name, name)
        for name in _listed(names, "measure"):
            if name not in known:
                raise unknown("measure", name, known)
        return dict(known[name] for name in _listed(names, "measure"))

    def choose(
        self, estimators: str | Sequence[str] | None, where: Mapping[str, Any] | None
    ) -> "CellSelection":
        cells = self._cells()
        if estimators is not None:
            names = _listed(estimators, "estimator")
            cells = list({c.Index: c for name in names for c in _named(cells, name)}.values())
        for name, wanted in (where or {}).items():
            cells = _having(cells, name, _listed(wanted, name))
        return self.only([cell.Index for cell in cells])

    def lay_out(self, against: str | None) -> PanelLayout:
        """A panel for each combination of whatever else varies, but for the estimators' options."""
        cells = self._cells()
        option = any(against in cell.varied for cell in cells)
        if against is not None and not option:
            known = _names(cells)
            if against not in known:
                raise unknown("parameter or varied option", against, known)
            cells = [cell for cell in cells if against in cell.setting]
        places: dict[Any, dict[str, Line]] = defaultdict(dict)
        for cell in cells:
            place = tuple(item for item in cell.setting.items() if option or item[0] != against)
            name = line_name(cell, against)
            line = places[place].setdefault(name, Line(cell.series, self._label(cell, name), {}))
            given = cell.varied if option else cell.setting
            line.cells[hashable(given[against]) if against in given else None] = cell.Index
        values = {
            place: dict.fromkeys(v for line in lines.values() for v in line.cells if v is not None)
            for place, lines in places.items()
        }
        kept = [place for place in places if values[place] or against is None]
        swept = [place for place in kept if len(values[place]) > 1]
        # In a study that varies one parameter at a time, most places belong to the other sweeps.
        kept = swept if 0 < 2 * len(swept) < len(kept) else kept
        kept.sort(
            key=lambda place: min(min(line.cells.values()) for line in places[place].values())
        )
        shared = set(kept[0]).intersection(*kept)
        titles = [describe(dict(item for item in place if item not in shared)) for place in kept]
        # Beside groups or arms, the estimate for all of them has nothing to be named by.
        blank = "overall" if len(kept) > 1 else ""
        return PanelLayout(
            ordered(dict.fromkeys(value for place in kept for value in values[place])),
            {title or blank: places[place] for title, place in zip(titles, kept, strict=True)},
        )

    def _label(self, cell: Any, name: str) -> str | None:
        if name == cell.series:
            return self.results.labels.get(name)
        return cell.label + name.removeprefix(cell.family) if isinstance(cell.label, str) else None


def line_name(cell: Any, against: str | None) -> str:
    """The cell's series, less the option that its line runs along."""
    if against not in cell.varied:
        return cell.series
    others = describe({name: value for name, value in cell.varied.items() if name != against})
    return cell.family + f" {others}".rstrip() + cell.series.removeprefix(cell.estimator)


def of_folder(folder: Path, trimmed: bool) -> CellSelection:
    results = collected.load(folder)
    return everything(results, summarise(results, trimmed))


def everything(results: CollectedTables, summary: pd.DataFrame) -> CellSelection:
    parameters = {
        scenario: {
            f"parameter_{name}" if name in (*_OWN, "score") else name: hashable(value)
            for name, value in given.items()
        }
        for scenario, given in results.parameters.items()
    }
    settings = [
        {"design": design, **parameters[scenario]}
        | {name: value for name, value in zip(TARGET, target, strict=True) if value}
        for scenario, design, *target in summary[["scenario", *_OWN]].itertuples(index=False)
    ]
    return CellSelection(results, summary.assign(setting=settings), range(len(summary)))


def _listed(given: Any, what: str) -> list[Any]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not listed:
        raise InputError(f"{what}: the list is empty")
    return listed


def _names(cells: list[Any]) -> list[str]:
    return list(dict.fromkeys(name for cell in cells for name in (*cell.setting, *cell.varied)))


def _named(cells: list[Any], name: str) -> list[Any]:
    if found := [cell for cell in cells if name in (cell.series, cell.estimator, cell.family)]:
        return found
    raise unknown("estimator", name, list(dict.fromkeys(cell.estimator for cell in cells)))


def _having(cells: list[Any], name: str, wanted: list[Any]) -> list[Any]:
    """An estimator that has no choice of the option, or of the score, stays as a rival."""
    if name in ("scenario", "score"):
        values = [getattr(cell, name) for cell in cells]
        stays = [name == "score" and cell.series == cell.estimator for cell in cells]
    elif name in _names(cells):
        given = [cell.setting | cell.varied for cell in cells]
        values = [hashable(g[name]) if name in g else None for g in given]
        option = any(name in cell.varied for cell in cells)
        stays = [option and value is None for value in values]
    else:
        raise unknown("parameter or varied option", name, [*_names(cells), "scenario", "score"])
    # None asks for the overall estimate, which has no arm or no group.
    wanted = [None if value is None and name in TARGET else hashable(value) for value in wanted]
    for value in wanted:
        if value not in values:
            known = ", ".join(map(repr, dict.fromkeys(v for v in values if v is not None)))
            raise InputError(f"no chosen cell has {name}={value!r}; they have {known}")
    return [c for c, v, rival in zip(cells, values, stays, strict=True) if rival or v in wanted]
