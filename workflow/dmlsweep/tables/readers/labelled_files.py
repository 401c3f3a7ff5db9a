"""Read the tables that Stata, SPSS and SAS save, with their value labels, through pyreadstat."""

from typing import IO

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.tables.labels import VALUE_LABELS

# The name of pyreadstat's function for each suffix.
READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
}


def read(file: IO[bytes], suffix: str, encoding: str | None) -> pd.DataFrame:
    """Return the codes, with their labels in `attrs`. What the file declares missing is NaN."""
    import pyreadstat

    reader = getattr(pyreadstat, READERS[suffix])
    # read_por takes no encoding.
    options = {"encoding": encoding} if encoding and suffix != ".por" else {}
    try:
        _, metadata = reader(file, metadataonly=True, **options)
        # Some formats do not record their number of rows.
        check_size(metadata.number_rows or 0, metadata.number_columns)
        file.seek(0)
        frame, metadata = reader(file, dates_as_pandas_datetime=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    # A column of whole numbers comes as Python objects if any is missing.
    for name in frame.columns[frame.dtypes == "object"]:
        if metadata.readstat_variable_types[name].startswith("int"):
            frame[name] = pd.to_numeric(frame[name], errors="coerce")

    value_labels = {}
    for name, labels in metadata.variable_value_labels.items():
        if frame[name].dtype.kind in "iuf":
            # A code that is text stands for a kind of missing value, such as Stata's .a.
            value_labels[name] = {
                code: label for code, label in labels.items() if not isinstance(code, str)
            }
    frame.attrs[VALUE_LABELS] = value_labels
    return frame
