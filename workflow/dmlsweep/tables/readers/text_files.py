"""Read a table of delimited text, as people and their programs save it.

The first lines show the separator, the header and the decimal mark. pandas then parses the body,
unless the table is wide enough for `wide_text` to be faster. A row that does not fit the header is
refused, since its values would land in the wrong columns.
"""

import re
import warnings
from io import BytesIO
from itertools import chain, islice, pairwise
from pathlib import Path

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError
from dmlsweep.tables.cells import MISSING
from dmlsweep.tables.columns import DECIMAL_MARK
from dmlsweep.tables.readers import wide_text
from dmlsweep.tables.readers.header import HEAD_ROWS, apply_header, find_header
from dmlsweep.tables.readers.progress import ProgressBytes
from dmlsweep.tables.readers.separators import guess_separator, split_fields
from dmlsweep.tables.written_numbers import first_unambiguous_mark

# A few lines of a very wide table tell as much as a hundred.
_HEAD_BYTES = 1_000_000
# pandas saves memory by parsing in chunks, which hold too few rows of a table wider than this.
_MAX_NARROW_COLUMNS = 2000


def read_text(path: Path, content: bytes, expected: set[str], decimal: str | None) -> pd.DataFrame:
    """`content` is UTF-8, and `decimal` is the mark that the user named, if any."""
    if b"\0" in content or b"\r" in content:
        content = content.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = _first_lines(content)
    separator = guess_separator(lines, expected)
    head = split_fields(lines, separator)
    header_index = find_header(path, head, expected)
    # Rows are numbered from 1, so this is also the number of lines above the body.
    header_row = header_index + 1
    names = head[header_index]
    first_rows = [row for row in head[header_row:] if any(row)]
    if _has_unnamed_row_numbers(names, first_rows):
        names = ["", *names]
    width = len(names)
    check_size(content.count(b"\n") - header_row, width)

    mark = _file_decimal_mark(content, separator, first_rows)
    if decimal is not None and decimal != mark:
        # Every cell is then read as text, and converted later with the user's mark.
        mark = None
    body = None
    if width > _MAX_NARROW_COLUMNS and mark == "." and first_rows and len(first_rows[0]) == width:
        with ProgressBytes(content) as file:
            body = wide_text.parse(islice(file.lines(), header_row, None), separator, first_rows[0])
    if body is None:
        # With a spare column, pandas neither cuts a long row short nor shifts it.
        spare_width = max(map(len, [names, *first_rows])) + 1
        body = _parse_with_pandas(content, separator, header_row, spare_width, mark)
    body.index = pd.RangeIndex(header_row + 1, header_row + 1 + len(body))

    long_row = body.iloc[:, width:].first_valid_index()
    if long_row is not None:
        raise InputError(
            f"{path}: row {long_row} has more fields than the {width} of the header in row "
            f"{header_row}. A value that contains {separator!r} needs quotes"
        )
    table = apply_header(body.iloc[:, :width], names)
    if separator == " ":
        _refuse_short_rows(path, table, content)
    # Outside a file with semicolons the point is only a default, and no evidence about other cells.
    table.attrs[DECIMAL_MARK] = mark if separator == ";" or mark == "," else None
    return table


def _first_lines(content: bytes) -> list[str]:
    file = BytesIO(content)
    lines = file.readlines(_HEAD_BYTES)
    # One more, in case the header alone is that long.
    lines.append(file.readline())
    return [line.decode() for line in lines[:HEAD_ROWS]]


def _parse_with_pandas(
    content: bytes, separator: str, skipped_lines: int, width: int, mark: str | None
) -> pd.DataFrame:
    """Parse the body into `width` numbered columns. Without a decimal mark, all stay text."""
    with ProgressBytes(content) as file, warnings.catch_warnings():
        # A column's stray text is reported later, with its row.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        body = pd.read_csv(
            file,
            sep=separator,
            skiprows=skipped_lines,
            names=range(width),
            dtype=str if mark is None else None,
            decimal="." if mark is None else mark,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            # Empty rows are dropped later, so that the others keep their numbers.
            skip_blank_lines=False,
            low_memory=width <= _MAX_NARROW_COLUMNS,
        )
    # A copy joins the columns of one type, so that later steps take them all at once.
    return body.copy()


def _refuse_short_rows(path: Path, table: pd.DataFrame, content: bytes) -> None:
    """Between spaces an empty cell cannot be seen, and the later ones would move left."""
    suspects = table.index[table.iloc[:, -1].isna()]
    if len(suspects) == 0:
        return
    lines = content.split(b"\n")
    for row in suspects:
        fields = split_fields([lines[row - 1].decode()], " ")[0]
        if len(fields) < table.shape[1]:
            raise InputError(
                f"{path}: row {row} has {len(fields)} fields for {table.shape[1]} columns. Between "
                "spaces, write a missing value as NA, and put a name with a space in quotes"
            )


def _file_decimal_mark(content: bytes, separator: str, first_rows: list[list[str]]) -> str | None:
    """Find a decimal mark with which pandas may parse every number in the file.

    There is none if both marks occur: pandas would read the 1.234 of a file with decimal commas as
    a fraction. Each column is then judged alone, by `tables.columns`.
    """
    # In a file separated by commas, one within a number must be inside quotes.
    comma_in_number = rb'"[^",\n]*\d,\d' if separator == "," else rb",\d"
    has_commas = re.search(comma_in_number, content) is not None
    # Semicolons suggest a locale in which a point sets off thousands.
    if not has_commas and separator != ";":
        return "."
    mark = first_unambiguous_mark(chain.from_iterable(first_rows))
    if mark == "." and not has_commas:
        return "."
    if mark == "," and separator != "," and re.search(rb"\.\d", content) is None:
        return ","
    return None


def _has_unnamed_row_numbers(names: list[str], first_rows: list[list[str]]) -> bool:
    """Whether each row starts with a rising number that has no name, as from R's write.table."""
    first_fields = [row[0] for row in first_rows]
    return (
        all(len(row) == len(names) + 1 for row in first_rows)
        # Otherwise the extra field comes from a separator at the end of each line.
        and any(row[-1] for row in first_rows)
        and all(map(str.isdecimal, first_fields))
        and all(int(earlier) < int(later) for earlier, later in pairwise(first_fields))
    )
