"""Read a table from a file. Rows keep the numbers that a spreadsheet shows, for messages."""

import csv
import re
import struct
import warnings
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from zipfile import BadZipFile, ZipFile

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError, unknown
from dmlsweep.tables.columns import MISSING, tidy

MAX_BYTES = 2_000_000_000
# The header must be among this many first rows.
_HEAD_ROWS = 100
_SEPARATORS = "\t;|,"
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt")


def read_table(
    path: Path, expected: Sequence[str] = (), sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """`expected` are some column names, by which the sheet and the header are recognised."""
    _check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    wanted = {tidy(name).casefold() for name in expected}
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, wanted, sheet)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        if suffix == ".dta":
            return _read_stata(path)
        if suffix in _TEXT_SUFFIXES:
            return _read_text(path, wanted, encoding)
    except InputError:
        raise
    except (ValueError, LookupError, SyntaxError, csv.Error, struct.error, BadZipFile) as error:
        raise InputError(f"cannot read {path}: {str(error).strip()}") from None
    raise InputError(f"cannot read {suffix} files; save {path} as CSV, TSV, xlsx, Parquet or Stata")


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, past the size limit of {MAX_BYTES:,}")


def _read_text(path: Path, wanted: set[str], encoding: str | None) -> pd.DataFrame:
    content = _decode(path.read_bytes(), encoding).replace("\0", "").encode()
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    separator = _separator(islice(map(bytes.decode, BytesIO(content)), _HEAD_ROWS))
    lines = map(bytes.decode, BytesIO(content))
    head = list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _HEAD_ROWS))
    start = _header_row(path, head, wanted)
    names, below = head[start], [row for row in head[start + 1 :] if any(row)]
    if _lacks_name_for_row_names(names, below):
        names = ["", *names]
    check_size(content.count(b"\n") - start - 1, len(names))

    # pandas would read the 1.234 of a file with decimal commas as a fraction.
    comma_in_number = rb'"[^",\n]*\d,\d' if separator == "," else rb",\d"
    as_text = separator == ";" or re.search(comma_in_number, content) is not None
    with warnings.catch_warnings():
        # A column's stray text is reported later, with its row.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        body = pd.read_csv(
            BytesIO(content),
            sep=separator,
            skiprows=start + 1,
            # With spare columns, pandas neither cuts a long row short nor shifts it.
            names=range(1 + max(map(len, [names, *below]))),
            dtype=str if as_text else None,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    body.index = pd.RangeIndex(start + 2, start + 2 + len(body))
    if (too_long := body.iloc[:, len(names) :].first_valid_index()) is not None:
        raise InputError(
            f"{path}: row {too_long} has more fields than the {len(names)} of the header in row "
            f"{start + 1}. A value that contains {separator!r} needs quotes"
        )
    return _named(body.iloc[:, : len(names)], names)


def _lacks_name_for_row_names(names: list[str], below: list[list[str]]) -> bool:
    """R's write.table starts each row with its number, under no name."""
    labels = [row[0] for row in below]
    return (
        {len(row) - len(names) for row in below} == {1}
        and any(row[-1] for row in below)
        and all(map(str.isdecimal, labels))
        and all(int(first) < int(second) for first, second in pairwise(labels))
    )


def _decode(raw: bytes, encoding: str | None) -> str:
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff")
    from charset_normalizer import from_bytes

    # A table has too few words to tell rarer encodings apart, and numbers read alike in them all.
    likely = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(from_bytes(raw, cp_isolation=likely, threshold=100).best())


def _separator(head: Iterable[str]) -> str:
    lines = [re.sub(r'"[^"]*"', "", line.rstrip("\n")) for line in head if line.strip()]
    counts = [sum(map(line.count, _SEPARATORS)) for line in lines]
    # Titles and notes have few separators, and would make the sniffer give up.
    least = max(1, median(counts or [0]) / 3)
    sample = [line for line, count in zip(lines, counts, strict=True) if count >= least][:20]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(sample).replace("'", ""), _SEPARATORS).delimiter
    except csv.Error:
        return max(reversed(_SEPARATORS), key="".join(sample[:1]).count)


def _filled(row: Iterable[object]) -> list[str]:
    return [text for cell in row if not pd.isna(cell) and (text := tidy(cell).casefold())]


def _header_row(path: Path, head: Sequence[Sequence[object]], wanted: set[str]) -> int:
    """The first row with the most expected names, or else the first that spans the table."""
    rows = [_filled(row) for row in head]
    if not any(rows):
        raise InputError(f"{path} is empty")
    spanning = max(2, max(map(len, rows)) - 1)
    return max(
        range(len(rows)),
        key=lambda i: (len(wanted.intersection(rows[i])), len(rows[i]) >= spanning, bool(rows[i])),
    )


def _named(body: pd.DataFrame, header: Sequence[object]) -> pd.DataFrame:
    """Name the columns, and drop empty rows and the empty columns that have no name."""
    names = ["" if pd.isna(name) else tidy(name) for name in header]
    filled = body.notna().to_numpy()
    kept = [j for j, name in enumerate(names) if name or filled[:, j].any()]
    labels = [names[j] or f"Unnamed: {position}" for position, j in enumerate(kept)]
    body = body.iloc[filled.any(axis=1), kept].set_axis(labels, axis="columns")
    return body.infer_objects()


def _read_workbook(path: Path, wanted: set[str], sheet: str | None) -> pd.DataFrame:
    with ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings():
        # openpyxl warns about formatting that it cannot keep.
        warnings.simplefilter("ignore", UserWarning)
        with pd.ExcelFile(path, engine="openpyxl") as book:

            def cells(name: str, rows: int | None = None) -> pd.DataFrame:
                return pd.read_excel(
                    book,
                    name,
                    header=None,
                    nrows=rows,
                    dtype=object,
                    na_values=MISSING,
                    keep_default_na=False,
                )

            if sheet is None:
                heads = {name: cells(name, _HEAD_ROWS) for name in book.sheet_names}
                sheet = _data_sheet(path, heads, wanted)
            elif sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            grid = cells(sheet)
    start = _header_row(path, grid.head(_HEAD_ROWS).to_numpy().tolist(), wanted)
    grid.index += 1
    return _named(grid.iloc[start + 1 :], list(grid.iloc[start]))


def _data_sheet(path: Path, heads: dict[str, pd.DataFrame], wanted: set[str]) -> str:
    """The one sheet that has a row with the expected names, or else the fullest."""
    holding = [
        name
        for name, head in heads.items()
        if any(wanted <= set(_filled(row)) for row in head.to_numpy())
    ]
    if len(holding) > 1:
        raise InputError(
            f"{path} has such a table on the sheets {', '.join(map(repr, holding))}; "
            "choose one with --sheet"
        )
    return holding[0] if holding else max(heads, key=lambda name: heads[name].size)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
    return _numbered(frame.reset_index([name for name in frame.index.names if name is not None]))


def _read_stata(path: Path) -> pd.DataFrame:
    # Stata's labels often run 1 "yes", 2 "no", so they say more than the codes do.
    return _numbered(pd.read_stata(path, convert_categoricals=True))


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
