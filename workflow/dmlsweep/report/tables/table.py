"""A table of the report: its data, and the text of each entry, for the page and LaTeX alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import mcse_of, with_mcses
from dmlsweep.report.tables.rounding import choose_decimals, format_number, without_rounding_error

# The columns that say which cell a row is about.
CELL_HEADINGS = {"scenario": "Scenario", "target": "Estimand", "series": "Estimator"}
MCSE_NOTE = "Monte Carlo SEs are in parentheses."
_NAMING_COLUMNS = (*CELL_HEADINGS, "estimator", "measure")


class TableEntry(NamedTuple):
    text: str
    mcse: str = ""
    # The number to sort by, or None for text.
    value: float | None = None


@dataclass(frozen=True, kw_only=True)
class Table:
    """The CSV file holds all of `frame`. The page and LaTeX show the columns with `headings`.

    A number is shown with its Monte Carlo SE, if `frame` has that column too (`mcse_of`).
    """

    # The name of its files, and that of the page's section that holds it.
    name: str
    section: str
    title: str
    note: str
    frame: pd.DataFrame
    headings: dict[str, str]
    # What is shown in place of a scenario's name, and in LaTeX in place of a series' name.
    titles: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    # Where the rows hold different measures, the column that names them. Digits are then chosen
    # for each measure, and not for each column.
    measure_column: str | None = None
    show_mcse: bool = True
    # Whether it is meant for the body of a paper (see `latex`).
    compact: bool = False

    @cached_property
    def shown_headings(self) -> dict[str, str]:
        """The headings of the columns that have any entry."""
        return {
            name: heading
            for name, heading in self.headings.items()
            if name in self.frame and (self.frame[name].notna() & (self.frame[name] != "")).any()
        }

    @property
    def naming_columns(self) -> int:
        """The number of leading columns that name a row, which is at least one."""
        count = 0
        for name in self.shown_headings:
            if name not in _NAMING_COLUMNS:
                break
            count += 1
        return max(count, 1)

    @property
    def csv_frame(self) -> pd.DataFrame:
        """`frame` without `target` and `series`, which only join other columns for display."""
        frame = self.frame.drop(columns="target", errors="ignore")
        if "estimator" in frame:
            return frame.drop(columns="series", errors="ignore")
        return frame.rename(columns={"series": "estimator"})

    def is_numeric(self, name: str) -> bool:
        return self.frame[name].dtype.kind in "iuf"

    @cached_property
    def rows(self) -> list[tuple[TableEntry, ...]]:
        """Each row's entries, in the order of `shown_headings`."""
        columns = [
            self._number_entries(name) if self.is_numeric(name) else self._text_entries(name)
            for name in self.shown_headings
        ]
        return list(zip(*columns, strict=True))

    def _text_entries(self, name: str) -> list[TableEntry]:
        titles = self.titles if name == "scenario" else {}
        values = self.frame[name].tolist()
        return [TableEntry(titles.get(value) or _as_text(value)) for value in values]

    def _number_entries(self, name: str) -> list[TableEntry]:
        values, mcses = (column.ravel() for column in self._values_and_mcses([name]))
        if self.frame[name].dtype.kind != "f":
            decimals = [0] * len(values)
        elif self.measure_column:
            decimals = self._decimals_by_row
        else:
            decimals = [choose_decimals(name, values, mcses)] * len(values)
        mcses = without_rounding_error(values, mcses)
        entries = []
        for value, mcse, digits in zip(values.tolist(), mcses.tolist(), decimals, strict=True):
            if math.isnan(value):
                entries.append(TableEntry(""))
            else:
                mcse_text = format_number(mcse, digits) if self.show_mcse else ""
                entries.append(TableEntry(format_number(value, digits), mcse_text, value))
        return entries

    def _values_and_mcses(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Both are (rows, len(names)). The MCSEs of a column that has none are NaN."""
        mcses = self.frame.reindex(columns=[mcse_of(name) for name in names])
        return self.frame[names].to_numpy(float), mcses.to_numpy(float)

    @cached_property
    def _decimals_by_row(self) -> list[int]:
        names = [name for name in self.shown_headings if self.is_numeric(name)]
        values, mcses = self._values_and_mcses(names)
        decimals = np.zeros(len(values), int)
        for measure, rows in self.frame.groupby(self.measure_column).indices.items():
            decimals[rows] = choose_decimals(str(measure), values[rows], mcses[rows])
        return decimals.tolist()


def cell_table(
    *,
    name: str,
    section: str,
    title: str,
    note: str,
    cells: pd.DataFrame,
    headings: dict[str, str],
    csv_only: tuple[str, ...] = (),
) -> Table:
    """Make a table that keeps, of `cells`, only the keys and the named columns with their MCSEs."""
    columns = dict.fromkeys([*KEYS, *with_mcses(*headings, *csv_only)])
    frame = cells.filter(columns)
    return Table(name=name, section=section, title=title, note=note, frame=frame, headings=headings)


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if pd.isna(value) else str(value)
