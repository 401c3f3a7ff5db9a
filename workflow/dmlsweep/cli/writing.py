"""Write columns of numbers as CSV, TSV or Parquet."""

import csv
import io
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

SUFFIXES = (".csv", ".tsv", ".parquet")


def write_columns(columns: Mapping[str, np.ndarray], path: Path | None) -> None:
    """NaN becomes an empty cell. Without a path, CSV goes to standard output."""
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    suffix = path.suffix.lower() if path else ".csv"
    if suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
        return
    separator = "\t" if suffix == ".tsv" else ","
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(columns)
    with path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
        file.write(header.getvalue().encode())
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
        pyarrow.csv.write_csv(table, file, options)
