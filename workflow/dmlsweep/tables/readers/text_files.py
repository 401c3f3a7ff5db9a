"""Tables as delimited text."""

import csv
import re
import warnings
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from statistics import median

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError
from dmlsweep.tables.columns import DECIMAL_MARK, MISSING, only_mark
from dmlsweep.tables.readers import wide_text
from dmlsweep.tables.readers.header import HEAD_ROWS, filled, header_row, named
from dmlsweep.tables.readers.progress import WatchedBytes

_SEPARATORS = "\t;|,"
# A few lines of a very wide table tell as much as a hundred.
_HEAD_BYTES = 1_000_000
_SNIFFED_CHARACTERS = 5000
# pandas saves memory by parsing in chunks, which hold too few rows of a table wider than this.
_NARROW = 2000


def read_text(path: Path, content: bytes, wanted: set[str], decimal: str | None) -> pd.DataFrame:
    """`content` is UTF-8, and `decimal` the mark that the user gave."""
    if b"\0" in content or b"\r" in content:
        content = content.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = _head(content)
    separator = _separator(lines, wanted)
    head = _rows(lines, separator)
    start = header_row(path, head, wanted)
    names, below = head[start], [row for row in head[start + 1 :] if any(row)]
    if _lacks_name_for_row_names(names, below):
        names = ["", *names]
    check_size(content.count(b"\n") - start - 1, len(names))

    mark = _decimal_mark(content, separator, below)
    if decimal not in (None, mark):
        mark = None
    body = None
    if len(names) > _NARROW and mark == "." and below and len(below[0]) == len(names):
        with WatchedBytes(content) as file:
            body = wide_text.parse(islice(file.lines(), start + 1, None), separator, below[0])
    if body is None:
        # With spare columns, pandas neither cuts a long row short nor shifts it.
        body = _parse(content, separator, start + 1, 1 + max(map(len, [names, *below])), mark)
    body.index = pd.RangeIndex(start + 2, start + 2 + len(body))
    if (too_long := body.iloc[:, len(names) :].first_valid_index()) is not None:
        raise InputError(
            f"{path}: row {too_long} has more fields than the {len(names)} of the header in row "
            f"{start + 1}. A value that contains {separator!r} needs quotes"
        )
    table = named(body.iloc[:, : len(names)], names)
    if separator == " ":
        _refuse_short_rows(path, table, content)
    table.attrs[DECIMAL_MARK] = mark if separator == ";" or mark == "," else None
    return table


def _head(content: bytes) -> list[str]:
    file = BytesIO(content)
    return [line.decode() for line in (*file.readlines(_HEAD_BYTES), file.readline())[:HEAD_ROWS]]


def _parse(
    content: bytes, separator: str, skipped: int, width: int, mark: str | None
) -> pd.DataFrame:
    with WatchedBytes(content) as file, warnings.catch_warnings():
        # A column's stray text is reported later, with its row.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        body = pd.read_csv(
            file,
            sep=separator,
            skiprows=skipped,
            names=range(width),
            dtype=None if mark else str,
            decimal=mark or ".",
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=width <= _NARROW,
        )
    # A copy joins the columns of one type, so that later steps take them all at once.
    return body.copy()


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.rstrip() + "\n" for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _separator(head: list[str], wanted: set[str]) -> str:
    """The one that sets the expected names apart, or else the one that the lines share."""
    heading = [line for line in head if all(name in line.casefold() for name in wanted)]
    for choices in (_SEPARATORS, " ") if len(wanted) > 1 else ():
        fitting = [each for each in choices if _sets_apart(heading, each, wanted)]
        if len(fitting) == 1 and (fitting != [" "] or _is_even(head)):
            return fitting[0]
        if fitting:
            break
    lines = [re.sub(r'"[^"]*"', "", line.strip("\n")[:_SNIFFED_CHARACTERS]) for line in head]
    lines = [line for line in lines if line.strip()]
    counts = [sum(map(line.count, _SEPARATORS)) for line in lines]
    if not any(counts):
        return " "
    # Titles and notes have few separators, and would make the sniffer give up.
    least = max(1, median(counts) / 3)
    sample = [line for line, count in zip(lines, counts, strict=True) if count >= least][:20]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(sample).replace("'", ""), _SEPARATORS).delimiter
    except csv.Error:
        return max(reversed(_SEPARATORS), key="".join(sample[:1]).count)


def _sets_apart(lines: list[str], separator: str, wanted: set[str]) -> bool:
    holding = [line for line in lines if separator in line]
    return any(wanted.issubset(filled(_rows([line], separator)[0])) for line in holding)


def _is_even(head: list[str]) -> bool:
    """Whether spaces divide most lines, and not just a title that holds the expected names."""
    return median(len(line.split()) for line in head if line.strip()) > 1


def _refuse_short_rows(path: Path, table: pd.DataFrame, content: bytes) -> None:
    """Between spaces an empty cell cannot be seen, and the later ones would move left."""
    suspects = table.index[table.iloc[:, -1].isna()]
    lines = content.split(b"\n") if len(suspects) else []
    for row in suspects:
        if (count := len(_rows([lines[row - 1].decode()], " ")[0])) < table.shape[1]:
            raise InputError(
                f"{path}: row {row} has {count} fields for {table.shape[1]} columns. Between "
                "spaces, write a missing value as NA, and put a name with a space in quotes"
            )


def _decimal_mark(content: bytes, separator: str, rows: list[list[str]]) -> str | None:
    """The mark with which pandas may parse all numbers. Without one, each column is judged alone.

    pandas would read the 1.234 of a file with decimal commas as a fraction.
    """
    comma_in_number = rb'"[^",\n]*\d,\d' if separator == "," else rb",\d"
    commas = re.search(comma_in_number, content) is not None
    if not commas and separator != ";":
        return "."
    mark = only_mark(cell for row in rows for cell in row)
    other = commas if mark == "." else re.search(rb"\.\d", content)
    return None if other or mark == separator else mark


def _lacks_name_for_row_names(names: list[str], below: list[list[str]]) -> bool:
    """R's write.table starts each row with its number, under no name."""
    labels = [row[0] for row in below]
    return (
        {len(row) - len(names) for row in below} == {1}
        and any(row[-1] for row in below)
        and all(map(str.isdecimal, labels))
        and all(int(first) < int(second) for first, second in pairwise(labels))
    )
