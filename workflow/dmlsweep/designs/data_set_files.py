"""The two ways in which the design `files` finds data sets stored: in a folder, or in one file.

Both classes list their data sets, and read one without reading the others. They have:

    id_columns     the columns by which a table of truths names a data set
    sizes          each data set's size, by its id, in the order in which they run by default
    id_of(values)  the id that these values of the id columns stand for
    read(id)       the data set as a pandas table
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import csv

from dmlsweep.core.levels import level_name
from dmlsweep.designs.table_folder import SUFFIXES, tables_in
from dmlsweep.errors import InputError, unknown

# A data set's values in the id columns, as text.
DataSetId = tuple[str, ...]


def read_exactly(path: Path, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table that a program wrote, with no guessing at its separator or header."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"a table's name must end in {', '.join(SUFFIXES)}")
    if suffix == ".parquet":
        return pd.read_parquet(path)
    # Unlike pandas' reader, this one gives back the very doubles that were written.
    table = csv.read_csv(
        path,
        csv.ReadOptions(use_threads=False),
        csv.ParseOptions(delimiter="\t" if suffix == ".tsv" else ","),
        csv.ConvertOptions(
            column_types=dict.fromkeys(text_columns, pa.string()), strings_can_be_null=True
        ),
    )
    # R and pandas write row numbers under no name.
    return table.select([j for j, name in enumerate(table.column_names) if name]).to_pandas()


def require_columns(required: Sequence[str], columns: Sequence[str]) -> None:
    for name in required:
        if name not in columns:
            raise unknown("column", name, columns)


class DataSetFolder:
    """A folder with a file for each data set, whose id is the file's name without its suffix."""

    def __init__(self, path: Path) -> None:
        self.id_columns = ["file"]
        tables = sorted(tables_in(path), key=_natural_order)
        self._paths: dict[DataSetId, Path] = {(table.stem,): table for table in tables}
        if len(self._paths) < len(tables):
            raise InputError("two files differ only in their suffix; remove one")
        # In bytes.
        self.sizes = {id: table.stat().st_size for id, table in self._paths.items()}

    def id_of(self, values: Sequence[Any]) -> DataSetId:
        path = Path(level_name(values[0]))
        return (path.stem if path.suffix.lower() in SUFFIXES else path.name,)

    def read(self, id: DataSetId) -> pd.DataFrame:
        return read_exactly(self._paths[id])


def _natural_order(path: Path) -> str:
    """Pad the numbers in a file's name with zeros, so that run2 sorts before run10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)


class StackedParquet:
    """One Parquet file of all data sets. It is scanned in batches, so it need not fit in memory."""

    def __init__(self, path: Path, id_option: str | None, candidates: Sequence[str]) -> None:
        """`id_option` names the id columns. By default they are the file's `candidates`."""
        if path.suffix.lower() != ".parquet":
            raise InputError("it must be a folder or a .parquet file")
        self._file = ds.dataset(path, format="parquet")
        columns = self._file.schema.names
        if id_option:
            self.id_columns = [name.strip() for name in id_option.split(",")]
        else:
            self.id_columns = [name for name in candidates if name in columns]
        if not self.id_columns:
            raise InputError("say which columns tell its data sets apart, as in `id: run`")
        require_columns(self.id_columns, columns)

        counts = self._count_rows()
        # The ids' values in the types that the file has them in.
        self._id_values = {self.id_of(values): values for values in sorted(counts)}
        # In rows.
        self.sizes = {id: counts[values] for id, values in self._id_values.items()}

    def id_of(self, values: Sequence[Any]) -> DataSetId:
        return tuple(map(level_name, values))

    def read(self, id: DataSetId) -> pd.DataFrame:
        pairs = zip(self.id_columns, self._id_values[id], strict=True)
        conditions = [ds.field(column) == value for column, value in pairs]
        # pandas saves its index under such a name.
        columns = [name for name in self._file.schema.names if not name.startswith("__index_")]
        # Arrow skips the row groups that cannot match the filter.
        table = self._file.to_table(columns, filter=reduce(and_, conditions), use_threads=False)
        return table.drop_columns(self.id_columns).to_pandas(ignore_metadata=True)

    def _count_rows(self) -> Counter[tuple[Any, ...]]:
        """Count the rows that have each combination of values in the id columns."""
        counts: Counter[tuple[Any, ...]] = Counter()
        for batch in self._file.to_batches(self.id_columns, use_threads=False):
            grouped = pa.table(batch).group_by(self.id_columns, use_threads=False)
            for row in grouped.aggregate([([], "count_all")]).to_pylist():
                values = tuple(row[column] for column in self.id_columns)
                # Only NaN differs from itself.
                if any(value is None or value != value for value in values):
                    raise InputError(f"some rows have no {' or no '.join(self.id_columns)}")
                counts[values] += row["count_all"]
        return counts
