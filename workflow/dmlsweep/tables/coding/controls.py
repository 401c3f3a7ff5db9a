"""The controls as one array, from which the matrix x with its dummies is made at the end.

A table may have 100,000 controls, so plain numbers are handled all at once. Only text, dates and
labelled or categorical columns take a step each.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.coding.coder import RoleCoder

# Each level becomes a dense column of x. A factor with more must be absorbed.
MAX_LEVELS = 2000


@dataclass(frozen=True)
class CodedControls:
    """k controls in n rows, in which a category is still one column."""

    names: list[str]
    # (k, n): a control's numbers, or its indices into its `levels`. NaN is missing.
    columns: np.ndarray
    # The levels of each control that is a category, by its name.
    levels: dict[str, tuple[str, ...]]

    @classmethod
    def read(cls, table: pd.DataFrame, names: Sequence[str], coder: RoleCoder) -> "CodedControls":
        table = table[names]
        is_plain = np.array([dtype.kind in "biuf" for dtype in table.dtypes], dtype=bool)
        is_plain &= ~table.columns.isin([*coder.declared, *coder.value_labels])
        numbers = table.loc[:, is_plain].to_numpy(float, na_value=np.nan).T
        columns = np.empty((table.shape[1], len(table)))
        columns[is_plain] = numbers

        needs_coder = ~is_plain
        # The coder refuses an infinity, and names its row.
        needs_coder[is_plain] = np.isinf(numbers).any(axis=1)
        levels = {}
        for j in np.flatnonzero(needs_coder).tolist():
            column = coder.control(table.iloc[:, j])
            if isinstance(column, Categories):
                levels[names[j]] = column.levels
                columns[j] = column.float_codes()
            else:
                columns[j] = column
        return cls(list(names), columns, levels)

    def names_where(self, mask: np.ndarray) -> list[str]:
        return [self.names[j] for j in np.flatnonzero(mask)]

    def constant_names(self) -> list[str]:
        """Name the controls that have at most one value, apart from missing ones."""
        varies = np.fmin.reduce(self.columns, axis=1) < np.fmax.reduce(self.columns, axis=1)
        return self.names_where(~varies)

    def categories(self) -> dict[int, Categories]:
        """The controls that are categories, by their index among all controls."""
        categories = {}
        for j, name in enumerate(self.names):
            if name in self.levels:
                codes = np.nan_to_num(self.columns[j], nan=-1).astype(int)
                categories[j] = Categories(codes, self.levels[name])
        return categories

    def without(self, dropped: Collection[str]) -> "CodedControls":
        if not dropped:
            return self
        kept = ~pd.Index(self.names).isin(list(dropped))
        levels = {name: each for name, each in self.levels.items() if name not in dropped}
        return CodedControls(self.names_where(kept), self.columns[kept], levels)

    def take(self, rows: np.ndarray) -> "CodedControls":
        """Keep these rows, and only the levels that occur in them."""
        columns = self.columns.take(rows, axis=1)
        levels = {}
        for j, category in self.categories().items():
            kept = category.take(rows)
            levels[self.names[j]] = kept.levels
            columns[j] = kept.float_codes()
        return CodedControls(self.names, columns, levels)

    def design_matrix(self) -> tuple[np.ndarray, tuple[str, ...], tuple[int, ...]]:
        """Return x (n, p), its p names, and how many of its columns each control fills.

        A category of two levels has one dummy. A larger one has a dummy for every level, since a
        lasso's fit would depend on which one was left out.
        """
        categories = self.categories()
        names = [[name] for name in self.names]
        dummy_codes = {}
        for j, category in categories.items():
            _refuse_many_levels(self.names[j], category)
            if len(category.levels) == 2:
                dummy_codes[j] = [category.positive_code()]
            else:
                dummy_codes[j] = list(range(len(category.levels)))
            names[j] = [f"{self.names[j]}={category.levels[code]}" for code in dummy_codes[j]]
        widths = np.array([len(each) for each in names], dtype=int)
        check_size(self.columns.shape[1], int(widths.sum()))

        # (p, n). Without categories, no copy is needed.
        expanded = np.repeat(self.columns, widths, axis=0) if categories else self.columns
        starts = widths.cumsum() - widths
        for j, category in categories.items():
            dummies = expanded[starts[j] : starts[j] + widths[j]]
            dummies[:] = category.codes == np.array(dummy_codes[j])[:, None]
            dummies[:, category.codes < 0] = np.nan
        return expanded.T, tuple(chain.from_iterable(names)), tuple(widths.tolist())


def _refuse_many_levels(name: str, category: Categories) -> None:
    count = len(category.levels)
    rows = int(np.sum(category.codes >= 0))
    problem = f"control {name!r} has {count:,} levels in {rows:,} rows"
    if count > max(2, rows / 2):
        raise InputError(
            f"{problem} (like an identifier). Exclude it from the controls, or make it the cluster"
        )
    if count > MAX_LEVELS:
        raise InputError(
            f"{problem} (the limit is {MAX_LEVELS:,}). Absorb it with --absorb "
            "(absorb= in Python), which takes any number, or exclude it"
        )
