"""The controls as one block of numbers, so that a wide table needs no step for each column."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError
from dmlsweep.tables.coding.coder import Coder
from dmlsweep.tables.columns import Categories

MAX_LEVELS = 2000


@dataclass(frozen=True)
class CodedControls:
    names: list[str]
    # One line for each control: its numbers, or its places among its `levels`. NaN is missing.
    lines: np.ndarray
    # Of the controls that are categories.
    levels: dict[str, tuple[str, ...]]

    @classmethod
    def read(cls, table: pd.DataFrame, names: Sequence[str], coder: Coder) -> "CodedControls":
        table = table[names]
        plain = np.array([dtype.kind in "biuf" for dtype in table.dtypes], dtype=bool)
        plain &= ~table.columns.isin([*coder.declared, *coder.labels])
        lines, levels = np.empty(table.shape[::-1]), {}
        numbers = table.loc[:, plain].to_numpy(float, na_value=np.nan).T
        lines[plain] = numbers
        # The coder refuses an infinity, and names its row.
        plain[plain] = ~np.isinf(numbers).any(axis=1)
        for place in np.flatnonzero(~plain).tolist():
            column = coder.control(table.iloc[:, place])
            if isinstance(column, Categories):
                levels[names[place]] = column.levels
                column = np.where(column.codes < 0, np.nan, column.codes)
            lines[place] = column
        return cls(list(names), lines, levels)

    def where(self, holds: np.ndarray) -> list[str]:
        return [self.names[place] for place in np.flatnonzero(holds)]

    def without(self, dropped: Collection[str]) -> "CodedControls":
        if not dropped:
            return self
        kept = ~pd.Index(self.names).isin(list(dropped))
        levels = {name: each for name, each in self.levels.items() if name not in dropped}
        return CodedControls(self.where(kept), self.lines[kept], levels)

    def at(self, rows: np.ndarray) -> "CodedControls":
        """These rows, and only the levels that they have."""
        if len(rows) == self.lines.shape[1]:
            return self
        lines, levels = self.lines.take(rows, axis=1), {}
        for place, column in self.categories().items():
            kept = column.at(rows)
            levels[self.names[place]] = kept.levels
            lines[place] = np.where(kept.codes < 0, np.nan, kept.codes)
        return CodedControls(self.names, lines, levels)

    def categories(self) -> dict[int, Categories]:
        """By their place among the controls."""
        return {
            place: Categories(np.nan_to_num(self.lines[place], nan=-1).astype(int), levels)
            for place, name in enumerate(self.names)
            if (levels := self.levels.get(name)) is not None
        }

    def constant(self) -> list[str]:
        varies = np.fmin.reduce(self.lines, axis=1) < np.fmax.reduce(self.lines, axis=1)
        return self.where(~varies)

    def matrix(self) -> tuple[np.ndarray, tuple[str, ...], tuple[int, ...]]:
        """x, its columns' names and each control's width.

        Every level of a larger category has a dummy, as a lasso depends on which is left out.
        """
        categories, dummies = self.categories(), {}
        names, widths = [[name] for name in self.names], np.ones(len(self.names), int)
        for place, column in categories.items():
            _refuse_many_levels(self.names[place], column)
            count = len(column.levels)
            dummies[place] = codes = [column.positive()] if count == 2 else list(range(count))
            names[place] = [f"{self.names[place]}={column.levels[code]}" for code in codes]
            widths[place] = len(codes)
        check_size(self.lines.shape[1], int(widths.sum()))
        x, ends = np.repeat(self.lines, widths, axis=0) if dummies else self.lines, widths.cumsum()
        for place, codes in dummies.items():
            block = x[ends[place] - len(codes) : ends[place]]
            block[:] = categories[place].codes == np.array(codes)[:, None]
            block[:, categories[place].codes < 0] = np.nan
        return x.T, tuple(name for each in names for name in each), tuple(widths.tolist())


def _refuse_many_levels(name: str, column: Categories) -> None:
    count, rows = len(column.levels), int(np.sum(column.codes >= 0))
    found = f"control {name!r} has {count:,} levels in {rows:,} rows"
    if count > max(2, rows / 2):
        raise InputError(
            f"{found} (like an identifier). Exclude it from the controls, or make it the cluster"
        )
    if count > MAX_LEVELS:
        raise InputError(
            f"{found} (the limit is {MAX_LEVELS:,}). Absorb it with --absorb (absorb= in Python), "
            "which takes any number, or exclude it"
        )
