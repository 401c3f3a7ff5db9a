"""Write a table of the command line's results as CSV, TSV or Parquet."""

import csv
import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dmlsweep.core.files import overwriting

SUFFIXES = (".csv", ".tsv", ".parquet")


def write_columns(columns: Mapping[str, np.ndarray], path: Path | None) -> None:
    """Write (n,) columns, with NaN as an empty cell. Without a path, CSV goes to stdout."""
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    if path is None:
        _write_text(table, sys.stdout.buffer, ",")
        return
    # A file that was cut short would pass for a shorter table.
    with overwriting(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file)
        else:
            _write_text(table, file, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_text(table: pa.Table, file: BinaryIO, separator: str) -> None:
    # Arrow would put every name in quotes, so the csv module writes the header.
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(table.column_names)
    file.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    pyarrow.csv.write_csv(table, file, options)
