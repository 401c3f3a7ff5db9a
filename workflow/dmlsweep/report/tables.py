"""A table of the report, and how its entries are shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_RATES = ("coverage", "rejection", "power", "weight")
_DECIMALS = {"z": 1, "sd_z": 1, "rejection_z": 1, "model_se_error": 1, "rmse_ratio": 2, "share": 1}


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

    @property
    def data(self) -> pd.DataFrame:
        """For the CSV file, which has no need of a `label` that joins estimator and score."""
        if "estimator" in self.frame:
            return self.frame.drop(columns="label", errors="ignore")
        return self.frame.rename(columns={"label": "estimator"})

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
        decimals = _decimals(name, values, errors) if self.frame[name].dtype.kind == "f" else 0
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
