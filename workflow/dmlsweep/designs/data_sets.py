"""The data sets of the design `files`: which of them run, their truths, and each as a Data.

A data set's truths come from its rows in the `truth` table, or from constant columns of its own
that are named after estimands. Where both give one, the table's is used.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.core.key import LEVEL_COLUMNS, Key
from dmlsweep.core.levels import level_name
from dmlsweep.designs.data_set_files import (
    DataSetFolder,
    DataSetId,
    StackedParquet,
    read_exactly,
    require_columns,
)
from dmlsweep.designs.table_folder import SUFFIXES
from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.frame import from_frame


class DataSets:
    """The data sets that a scenario runs, in order. The arguments are the design's parameters."""

    def __init__(
        self,
        data: str,
        truth: str | None,
        controls: str | None,
        id: str | None,
        where: dict[str, Any] | None,
        columns: dict[str, Any] | None,
    ) -> None:
        self._coding_options = columns or {}
        with _errors_about("columns"):
            # The first parameter is the table itself.
            parameters = list(signature(from_frame).parameters)[1:]
            for key in self._coding_options:
                if key not in parameters:
                    raise unknown("key", key, parameters)
        with _errors_about("controls"):
            self._shared_controls = read_exactly(Path(controls)) if controls else None
        with _errors_about("truth"):
            listing = read_exactly(Path(truth), ["file", *LEVEL_COLUMNS]) if truth else None
        with _errors_about("data"):
            truth_columns = [] if listing is None else list(listing.columns)
            self._storage = _open_storage(Path(data), id, truth_columns)
        if listing is None:
            listing = pd.DataFrame(list(self._storage.sizes), columns=self._storage.id_columns)
        with _errors_about("where"):
            listing = _matching_rows(listing, where or {})
        with _errors_about("truth"):
            self._listed_truths = self._truths_by_id(listing)
        self._ids = list(self._listed_truths)

    def __len__(self) -> int:
        return len(self._ids)

    @cached_property
    def largest(self) -> Data:
        sizes = [self._storage.sizes[id] for id in self._ids]
        return self.read(sizes.index(max(sizes)))

    def read(self, index: int) -> Data:
        id = self._ids[index]
        with _errors_about(f"data set {index} ({self._describe(id)})"):
            frame = self._storage.read(id)
            truth = self._pop_truth_columns(frame) | self._listed_truths[id]
            if not truth:
                raise InputError(
                    f"it has no true effect; give a `truth` table, or a column named one of "
                    f"{', '.join(ESTIMANDS)}"
                )
            return replace(self._to_data(frame), truth=truth)

    def _describe(self, id: DataSetId) -> str:
        """Name a data set for a message, as in "setting=1 simulation=2"."""
        pairs = zip(self._storage.id_columns, id, strict=True)
        return " ".join(f"{column}={value}" for column, value in pairs)

    def _truths_by_id(self, listing: pd.DataFrame) -> dict[DataSetId, dict[Any, float]]:
        """Read the table of truths, which has a row for each data set, arm and group."""
        id_columns = self._storage.id_columns
        require_columns(id_columns, list(listing.columns))
        estimands = _estimands_by_column(listing, id_columns)
        truths: dict[DataSetId, dict[Any, float]] = {}
        already_listed = set()
        for row in listing.to_dict("records"):
            id = self._storage.id_of([row[column] for column in id_columns])
            levels = tuple(None if pd.isna(row.get(key)) else row[key] for key in LEVEL_COLUMNS)
            if id not in self._storage.sizes:
                raise InputError(f"it lists {self._describe(id)}, which is not in `data`")
            if (id, levels) in already_listed:
                raise InputError(f"it lists {self._describe(id)} twice")
            already_listed.add((id, levels))
            truths.setdefault(id, {})
            for column, estimand in estimands.items():
                if not pd.isna(row[column]):
                    truths[id][estimand, *levels] = row[column]
        return truths

    def _columns_without_role(self, frame: pd.DataFrame) -> list[str]:
        """The columns that the parameter `columns` does not name, nor implies as y and d."""
        options = {"outcome": "y", "treatment": "d", **self._coding_options}
        named: set[str] = set()
        for value in options.values():
            names = value if isinstance(value, list) else [value]
            named.update(str(name).casefold() for name in names)
        return [column for column in frame.columns if column.strip().casefold() not in named]

    def _pop_truth_columns(self, frame: pd.DataFrame) -> dict[Any, float]:
        """Remove the columns that are named after estimands, and return the truths in them."""
        truths: dict[Any, float] = {}
        for column in self._columns_without_role(frame):
            estimand = _built_in_estimand(column)
            if estimand is None:
                continue
            first, *others = frame.pop(column).unique()
            if others or isinstance(first, str):
                raise InputError(
                    f"column {column!r} must hold one number, the true effect; or else exclude it"
                )
            if not pd.isna(first):
                truths[Key(estimand=estimand).target] = first
        return truths

    def _to_data(self, frame: pd.DataFrame) -> Data:
        if self._shared_controls is not None:
            frame = self._join(self._shared_controls, frame)
        data = from_frame(frame, **self._coding_options)
        if data.n < len(frame) and "missing" not in self._coding_options:
            raise InputError(
                f"{len(frame) - data.n:,} rows have a missing value, and the truth may not hold "
                "without them; say what to do, as in `columns: {missing: drop}`"
            )
        return data

    def _join(self, controls: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        """Join the shared controls to a data set, row by row."""
        if len(frame) != len(controls):
            raise InputError(f"it has {len(frame):,} rows, but `controls` has {len(controls):,}")
        in_both = frame.columns.intersection(controls.columns)
        if len(in_both) > 0:
            raise InputError(f"column {in_both[0]!r} is in `controls` too; rename one")
        # A data set's further columns, such as potential outcomes, must not become controls.
        frame = frame.drop(columns=self._columns_without_role(frame))
        return pd.concat([controls.reset_index(drop=True), frame.reset_index(drop=True)], axis=1)


@contextmanager
def _errors_about(subject: str) -> Iterator[None]:
    """Say in an error's message which parameter or data set it arose from."""
    try:
        yield
    except (ValueError, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"files: {subject}: {error}") from None


def _open_storage(
    path: Path, id_option: str | None, truth_columns: list[str]
) -> DataSetFolder | StackedParquet:
    storage: DataSetFolder | StackedParquet
    if path.is_dir():
        if id_option:
            raise InputError("a folder's data sets go by their files' names; leave out `id`")
        storage = DataSetFolder(path)
    else:
        candidates = [
            name
            for name in truth_columns
            if name not in LEVEL_COLUMNS and not _built_in_estimand(name)
        ]
        storage = StackedParquet(path, id_option, candidates)
    if not storage.sizes:
        raise InputError(f"there is no data set in it ({', '.join(SUFFIXES)})")
    return storage


def _matching_rows(listing: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    """Keep the rows that have one of the wanted values in each column of `where`."""
    require_columns(list(where), list(listing.columns))
    kept = pd.Series(True, listing.index)
    for column, wanted in where.items():
        cells = listing[column].map(level_name)
        values = list(map(level_name, wanted if isinstance(wanted, list) else [wanted]))
        present = set(cells)
        for value in values:
            if value not in present:
                raise InputError(f"no data set has {column}={value}")
        kept &= cells.isin(values)
    if not kept.any():
        raise InputError("no data set is left")
    return listing[kept]


def _estimands_by_column(listing: pd.DataFrame, id_columns: list[str]) -> dict[str, str]:
    """Any further column of numbers is an estimand, since a plug-in may name its own."""
    estimands = {}
    for column in listing.columns.difference([*id_columns, *LEVEL_COLUMNS], sort=False):
        built_in = _built_in_estimand(column)
        if listing[column].dtype.kind in "iuf":
            estimands[column] = column if built_in is None else built_in
        elif built_in is not None:
            raise InputError(f"column {column!r} must hold numbers")
    return estimands


def _built_in_estimand(column: str) -> str | None:
    """The name of the estimand that a column is named after, also as R or Stata would spell it."""
    name = re.sub("[_.]", "-", column.strip().casefold())
    return name if name in ESTIMANDS else None
