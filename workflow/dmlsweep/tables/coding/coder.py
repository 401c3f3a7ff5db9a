"""Read a column as the part that it plays asks."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables import labels
from dmlsweep.tables.columns import MAX_BANDS, Categories, Column, Reader, categories, numbered


class Coder:
    """`notes` gathers the readings that the table's owner might not expect."""

    def __init__(
        self, reader: Reader, declared: Collection[str], value_labels: Mapping[str, labels.Labels]
    ) -> None:
        self._reader, self.declared, self.labels = reader, declared, value_labels
        self.notes: list[str] = []

    def target(self, cells: pd.Series, ordered: bool) -> Column:
        """The outcome or the treatment. Only an `ordered` one's labelled codes form a scale."""
        if own := self.labels.get(cells.name):
            values = self._numbers(cells)
            labels.refuse_unanswered(cells.name, values, own)
            two_valued = len(labels.observed(values)) == 2
            if self._count_labelled(cells) and two_valued:
                return labels.as_categories(values, own)
            return self._as_quantity(cells) if ordered else self.control(cells)
        if cells.name not in self.declared:
            return self._reader.read(cells)
        column = categories(cells, declared=True)
        if len(column.levels) == 2:
            # Two numbers keep their order and their units.
            with suppress(InputError):
                return self._reader.read(cells)
        return column

    def control(self, cells: pd.Series) -> Column:
        if own := self.labels.get(cells.name):
            if cells.name in self.declared or self._count_labelled(cells) == cells.nunique():
                return labels.as_categories(self._numbers(cells), own)
            labels.refuse_unanswered(cells.name, self._numbers(cells), own)
            return self._as_quantity(cells)
        if cells.name in self.declared or self._is_category(cells):
            return categories(cells, declared=True)
        return self._reader.read(cells)

    def factor(self, cells: pd.Series) -> Categories:
        """A column that only tells rows apart: the cluster, the groups, arms or an absorbed one."""
        if own := self.labels.get(cells.name):
            return labels.as_categories(self._numbers(cells), own)
        if cells.dtype.kind in "iuf":
            return numbered(cells)
        return categories(cells, declared=cells.name in self.declared)

    def quantity(self, cells: pd.Series) -> np.ndarray:
        column = self._reader.read(cells)
        if isinstance(column, Categories):
            raise InputError(f"column {cells.name!r} must hold numbers, not {column.levels[0]!r}")
        return column

    def level(self, name: str, chosen: object) -> object:
        return None if chosen is None else labels.level_of(chosen, self.labels.get(name, {}))

    def _numbers(self, cells: pd.Series) -> np.ndarray:
        return cells.to_numpy(float, na_value=np.nan)

    def _count_labelled(self, cells: pd.Series) -> int:
        return sum(code in self.labels[cells.name] for code in cells.dropna().unique())

    def _as_quantity(self, cells: pd.Series) -> np.ndarray:
        values = self.quantity(cells)
        if note := labels.describe(cells.name, values, self.labels[cells.name]):
            self.notes.append(note)
        return values

    def _is_category(self, cells: pd.Series) -> bool:
        """pandas makes a category of any Stata column that has labels, even unused ones."""
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            return False
        levels = cells.cat.categories
        if cells.cat.ordered and levels.dtype.kind in "iuf" and len(levels) > MAX_BANDS:
            self.notes.append(f"The ordered levels of {cells.name!r} are used as numbers.")
            return False
        return not levels.inferred_type.startswith("mixed")
