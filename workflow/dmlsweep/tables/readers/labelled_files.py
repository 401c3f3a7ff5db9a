"""Tables saved by Stata, SPSS and SAS."""

from typing import IO

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.tables.labels import VALUE_LABELS

# The names of pyreadstat's functions.
READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
}


def read(file: IO[bytes], suffix: str, encoding: str | None) -> pd.DataFrame:
    """The codes, with their labels in `attrs`. What the file declares missing is NaN."""
    import pyreadstat

    reader = getattr(pyreadstat, READERS[suffix])
    options = {"encoding": encoding} if encoding and suffix != ".por" else {}
    try:
        _, about = reader(file, metadataonly=True, **options)
        check_size(about.number_rows or 0, about.number_columns)
        file.seek(0)
        frame, about = reader(file, dates_as_pandas_datetime=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    # Whole numbers with gaps come as Python objects.
    for name in frame.columns[frame.dtypes == "object"]:
        if about.readstat_variable_types[name].startswith("int"):
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
    frame.attrs[VALUE_LABELS] = {
        name: {code: label for code, label in labels.items() if not isinstance(code, str)}
        for name, labels in about.variable_value_labels.items()
        if frame[name].dtype.kind in "iuf"
    }
    return frame
