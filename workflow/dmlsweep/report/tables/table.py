"""A table of the report, and how its entries are shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmlsweep.report.collected import EXTRA
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import HEADINGS, RATES, mcse_of

_SHARES = (*RATES, *(HEADINGS[name] for name in RATES), "weight")
_DECIMALS = {"z": 1, "sd_z": 1, "rejection_z": 1, "model_se_error": 1, "rmse_ratio": 2, "share": 1}
# The columns that say what a row is about.
CELL = {"scenario": "Scenario", "target": "Estimand", "series": "Estimator"}
_NAMING = (*CELL, "estimator", "measure")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class TableEntry(NamedTuple):
    """`value` is the number to sort by, and None for text."""

    text: str
    mcse: str = ""
    value: float | None = None


@dataclass(frozen=True)
class Table:
    """The CSV file holds all of `frame`. The page and LaTeX show the columns with `headings`."""

    name: str
    section: str
    title: str
    note: str
    frame: pd.DataFrame
    headings: dict[str, str]
    # What is shown for each scenario, and in LaTeX for each series.
    titles: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    # The column that says what a row's numbers measure, where the other columns do not.
    units: str | None = None
    mcse: bool = True
    # Whether its LaTeX is that of `dmlsweep.report.table`.
    compact: bool = False

    @cached_property
    def shown(self) -> dict[str, str]:
        return {
            name: heading
            for name, heading in self.headings.items()
            if name in self.frame and (self.frame[name].notna() & (self.frame[name] != "")).any()
        }

    @property
    def naming(self) -> int:
        """How many of the first columns name a row."""
        return len(list(takewhile(_NAMING.__contains__, self.shown))) or 1

    @property
    def data(self) -> pd.DataFrame:
        """For the CSV file, which has no need of the columns that join others."""
        frame = self.frame.drop(columns="target", errors="ignore")
        if "estimator" in frame:
            return frame.drop(columns="series", errors="ignore")
        return frame.rename(columns={"series": "estimator"})

    def numeric(self, name: str) -> bool:
        return self.frame[name].dtype.kind in "iuf"

    @cached_property
    def rows(self) -> list[tuple[TableEntry, ...]]:
        columns = [
            self._numbers(name) if self.numeric(name) else self._texts(name) for name in self.shown
        ]
        return list(zip(*columns, strict=True))

    def _texts(self, name: str) -> list[TableEntry]:
        titles = self.titles if name == "scenario" else {}
        return [
            TableEntry(titles.get(value) or _text(value)) for value in self.frame[name].tolist()
        ]

    def _columns(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        errors = self.frame.reindex(columns=[mcse_of(name) for name in names])
        return self.frame[names].to_numpy(float), errors.to_numpy(float)

    @cached_property
    def _decimals_by_row(self) -> list[int]:
        values, errors = self._columns([name for name in self.shown if self.numeric(name)])
        decimals = np.zeros(len(values), int)
        for unit, rows in self.frame.groupby(self.units).indices.items():
            decimals[rows] = _decimals(str(unit), values[rows], errors[rows])
        return decimals.tolist()

    def _numbers(self, name: str) -> list[TableEntry]:
        values, errors = (column.ravel() for column in self._columns([name]))
        digits = self._decimals_by_row if self.units else [_decimals(name, values, errors)]
        if self.frame[name].dtype.kind != "f":
            digits = [0]
        errors = np.where(self.mcse, _without_rounding_error(values, errors), np.nan)
        digits = np.broadcast_to(digits, len(values)).tolist()
        return [
            TableEntry(_number(value, decimals), _number(error, decimals), value)
            if value == value
            else TableEntry("")
            for value, error, decimals in zip(values.tolist(), errors.tolist(), digits, strict=True)
        ]


def of_cells(
    name: str,
    section: str,
    title: str,
    note: str,
    cells: pd.DataFrame,
    headings: dict[str, str],
    also: tuple[str, ...] = (),
) -> Table:
    """A table that keeps the keys of `cells`, the columns shown and their Monte Carlo SEs."""
    wanted = [*KEYS, *(column + end for column in (*headings, *also) for end in ("", "_mcse"))]
    return Table(name, section, title, note, cells.filter(dict.fromkeys(wanted)), headings)


def as_csv(frame: pd.DataFrame) -> bytes:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.copy()
    for name in text:
        safe[name] = text[name].astype(object).map(_inert)
    return safe.rename(columns=_inert).to_csv(index=False).encode()


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if pd.isna(value) else str(value)


def _without_rounding_error(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.where(errors < 1e-12 * np.abs(values), 0, errors)


def _decimals(name: str, values: np.ndarray, errors: np.ndarray) -> int:
    """Two digits of the usual Monte Carlo SE, or three of the usual value, in any units."""
    if name in _DECIMALS or (name.endswith(_SHARES) and not name.startswith(EXTRA)):
        return _DECIMALS.get(name, 3)
    errors = _without_rounding_error(values, errors)
    values = np.abs(values[np.isfinite(values)])
    if (errors > 0).any():
        return max(0, 1 - _magnitude(errors[errors > 0]))
    return 0 if (values % 1 == 0).all() else max(0, 2 - _magnitude(values[values > 0]))


def _magnitude(sizes: np.ndarray) -> int:
    return int(np.floor(np.log10(np.quantile(sizes, 0.5, method="lower").clip(max=1e9))))


def _number(value: float, decimals: int) -> str:
    if value != value:
        return ""
    if decimals > 8 or abs(value) >= 1e9:
        return f"{value:.3g}".replace("inf", "∞")
    return f"{value:z,.{decimals}f}"
