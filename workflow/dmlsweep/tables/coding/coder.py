"""Convert a column to numbers or categories, as its role requires.

The same cells can mean different things. The labelled codes 1 to 5 are a scale as the outcome, but
five levels as a control. Plain numbers are a quantity as a control, but names as the cluster.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from dmlsweep.errors import InputError
from dmlsweep.tables import labels
from dmlsweep.tables.categories import Categories
from dmlsweep.tables.columns import MAX_BANDS, Column, ColumnReader


class RoleCoder:
    """Converts the columns of one table, with a method for each kind of role."""

    def __init__(
        self,
        reader: ColumnReader,
        declared: Collection[str],
        value_labels: Mapping[str, labels.Labels],
    ) -> None:
        self._reader = reader
        # The columns that the user declared categorical.
        self.declared = declared
        self.value_labels = value_labels
        # Sentences about readings that the user might not expect.
        self.notes: list[str] = []

    def target(self, cells: pd.Series, labels_form_scale: bool) -> Column:
        """Convert the outcome or the treatment.

        With `labels_form_scale`, more than two labelled codes are a quantity and not levels.
        """
        column_labels = self.value_labels.get(cells.name)
        if column_labels:
            values = _floats(cells)
            labels.refuse_nonresponse_codes(cells.name, values, column_labels)
            if len(labels.observed_codes(values)) == 2 and self._count_labelled_codes(cells) > 0:
                return labels.as_categories(values, column_labels)
            return self._labelled_quantity(cells) if labels_form_scale else self.control(cells)
        if cells.name not in self.declared:
            return self._reader.read(cells)
        column = Categories.from_text(cells, declared=True)
        if len(column.levels) == 2:
            # Two numbers keep their order and their units.
            with suppress(InputError):
                return self._reader.read(cells)
        return column

    def control(self, cells: pd.Series) -> Column:
        """Convert a control or an instrument. Codes are levels only if all of them have labels."""
        column_labels = self.value_labels.get(cells.name)
        if column_labels:
            if cells.name in self.declared or self._count_labelled_codes(cells) == cells.nunique():
                return labels.as_categories(_floats(cells), column_labels)
            labels.refuse_nonresponse_codes(cells.name, _floats(cells), column_labels)
            return self._labelled_quantity(cells)
        if cells.name in self.declared:
            return Categories.from_text(cells, declared=True)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return self._pandas_category(cells)
        return self._reader.read(cells)

    def factor(self, cells: pd.Series) -> Categories:
        """Convert a column whose values are only names: clusters, groups, arms or fixed effects."""
        column_labels = self.value_labels.get(cells.name)
        if column_labels:
            return labels.as_categories(_floats(cells), column_labels)
        if cells.dtype.kind in "iuf":
            return Categories.from_numbers(cells)
        return Categories.from_text(cells, declared=cells.name in self.declared)

    def quantity(self, cells: pd.Series) -> np.ndarray:
        """Convert a column that must hold numbers, such as the weights."""
        column = self._reader.read(cells)
        if isinstance(column, Categories):
            raise InputError(f"column {cells.name!r} must hold numbers, not {column.levels[0]!r}")
        return column

    def level_label(self, name: str, level: object) -> object:
        """Give the label of a level of column `name`, if the user named that level by its code."""
        if level is None:
            return None
        return labels.code_to_label(level, self.value_labels.get(name, {}))

    def _count_labelled_codes(self, cells: pd.Series) -> int:
        return sum(code in self.value_labels[cells.name] for code in cells.dropna().unique())

    def _labelled_quantity(self, cells: pd.Series) -> np.ndarray:
        values = self.quantity(cells)
        note = labels.used_as_numbers_note(cells.name, values, self.value_labels[cells.name])
        if note is not None:
            self.notes.append(note)
        return values

    def _pandas_category(self, cells: pd.Series) -> Column:
        """Convert a pandas category, which may be a quantity in disguise.

        `pandas.read_stata` makes an ordered category of any column that has labels, even unused
        ones. Its levels are then many numbers, or numbers mixed with labels.
        """
        levels = cells.cat.categories
        if cells.cat.ordered and levels.dtype.kind in "iuf" and len(levels) > MAX_BANDS:
            self.notes.append(f"The ordered levels of {cells.name!r} are used as numbers.")
            return self._reader.read(cells)
        if levels.inferred_type.startswith("mixed"):
            return self._reader.read(cells)
        return Categories.from_text(cells, declared=True)


def _floats(cells: pd.Series) -> np.ndarray:
    return cells.to_numpy(float, na_value=np.nan)
