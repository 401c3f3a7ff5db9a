"""A table of the report, and how it is written for the page, for LaTeX and as CSV."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmlsweep.report.files import write_csv

_RATES = ("coverage", "rejection", "power", "weight")
_DECIMALS = {"z": 1, "sd_z": 1, "rejection_z": 1, "model_se_error": 1, "rmse_ratio": 2, "share": 1}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


class Entry(NamedTuple):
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

    @property
    def shown(self) -> dict[str, str]:
        return {
            name: heading
            for name, heading in self.headings.items()
            if name in self.frame and (self.frame[name].notna() & (self.frame[name] != "")).any()
        }

    def numeric(self, name: str) -> bool:
        return self.frame[name].dtype.kind in "iuf"

    def rows(self, titles: Mapping[str, str]) -> list[tuple[Entry, ...]]:
        columns = [
            self._numbers(name)
            if self.numeric(name)
            else [
                Entry(titles[value] if name == "scenario" else _text(value))
                for value in self.frame[name]
            ]
            for name in self.shown
        ]
        return list(zip(*columns, strict=True))

    def _numbers(self, name: str) -> list[Entry]:
        values = self.frame[name].to_numpy(float)
        errors = np.asarray(self.frame.get(f"{name}_mcse", np.full(len(values), np.nan)), float)
        decimals = _decimals(name, values, errors)
        return [
            Entry(_number(value, decimals), _number(error, decimals), value)
            if np.isfinite(value)
            else Entry("")
            for value, error in zip(values.tolist(), errors.tolist(), strict=True)
        ]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if pd.isna(value) else str(value)


def _decimals(name: str, values: np.ndarray, errors: np.ndarray) -> int:
    """Two digits of the usual Monte Carlo SE, or three of the usual value, in any units."""
    if name in _DECIMALS or name.endswith(_RATES):
        return _DECIMALS.get(name, 3)
    values = np.abs(values[np.isfinite(values)])
    if (errors > 0).any():
        return max(0, 1 - int(np.floor(np.log10(np.median(errors[errors > 0])))))
    if (values % 1 == 0).all():
        return 0
    return max(0, 2 - int(np.floor(np.log10(np.median(values[values > 0])))))


def _number(value: float, decimals: int) -> str:
    if value != value:
        return ""
    if decimals > 8 or abs(value) >= 1e9:
        return f"{value:.3g}"
    return f"{value:z,.{decimals}f}"


def latex_text(text: str) -> str:
    plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
    return re.sub(r"-(?=-)", "-{}", plain.translate(_LATEX))


def to_latex(table: Table, rows: list[tuple[Entry, ...]], partial: str) -> str:
    def line(entries: Any) -> str:
        return " & ".join(entries) + r" \\"

    def entry(cell: Entry) -> str:
        if cell.value is None:
            return latex_text(cell.text)
        number = f"${cell.text.replace(',', '{,}')}$" if "e" not in cell.text else cell.text
        return f"{number} ({cell.mcse})" if cell.mcse else number

    def column(i: int, name: str) -> str:
        if table.numeric(name):
            return "r"
        return "p{4cm}" if max(len(row[i].text) for row in rows) > 45 else "l"

    columns = "".join(column(i, name) for i, name in enumerate(table.shown))
    caption = latex_text(" ".join(filter(None, [f"{table.title}.", table.note, partial])))
    head = [r"\toprule", line(map(latex_text, table.shown.values())), r"\midrule"]
    lines = [
        r"% Needs \usepackage{booktabs,longtable}.",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{caption}}}\label{{tab:{table.name}}} \\",
        *[*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"],
        *(line(map(entry, row)) for row in rows),
        r"\end{longtable}",
    ]
    return "\n".join(lines) + "\n"


def write(table: Table, rows: list[tuple[Entry, ...]], partial: str, folder: Path) -> None:
    frame = table.frame
    # `label` joins the estimator and the score for display.
    if "estimator" in frame:
        frame = frame.drop(columns="label", errors="ignore")
    write_csv(frame.rename(columns={"label": "estimator"}), folder / f"{table.name}.csv")
    (folder / f"{table.name}.tex").write_text(to_latex(table, rows, partial), encoding="utf-8")
