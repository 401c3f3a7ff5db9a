"""Read a table from a file in any supported format, packed or not.

The table's index holds each row's number as a spreadsheet would show it, so that messages can
point to a row.
"""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd

from dmlsweep.core.data import check_size
from dmlsweep.errors import InputError
from dmlsweep.tables.cells import tidy
from dmlsweep.tables.readers import labelled_files
from dmlsweep.tables.readers.progress import ProgressBytes
from dmlsweep.tables.readers.text_files import read_text
from dmlsweep.tables.readers.workbooks import read_workbook

# The limit on a file's unpacked size, as it is held in memory whole.
MAX_BYTES = 2_000_000_000
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".psv", ".tab", ".txt", ".dat", ".data", ".asc")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# What the libraries raise for a file that is damaged, or is not what its suffix says.
_PARSING_ERRORS = (
    ValueError,
    LookupError,
    SyntaxError,
    EOFError,
    OSError,
    csv.Error,
    BadZipFile,
    lzma.LZMAError,
    zlib.error,
)
# A table has too few words to tell rarer encodings apart, and numbers read alike in them all.
_LIKELY_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """`expected` are some column names, by which the sheet and the header are recognised."""
    _check_byte_limit(path, path.stat().st_size)
    expected_names = {tidy(name).casefold() for name in expected}
    try:
        suffix, content = _unpack(path)
        if sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
            raise InputError(f"{path} is no workbook, so it has no sheet {sheet!r}")
        if suffix in _TEXT_SUFFIXES:
            text = _as_utf8(content, encoding)
            # This frees up to 2 GB before the parsing starts.
            del content
            return read_text(path, text, expected_names, decimal)
        with ProgressBytes(content) as file:
            if suffix in _WORKBOOK_SUFFIXES:
                _check_byte_limit(
                    path, sum(member.file_size for member in ZipFile(file).infolist())
                )
                return read_workbook(path, file, expected_names, sheet)
            if suffix in _PARQUET_SUFFIXES:
                return _number_rows_from_one(_read_parquet(file))
            if suffix in labelled_files.READERS:
                return _number_rows_from_one(labelled_files.read(file, suffix, encoding))
    except InputError:
        raise
    except _PARSING_ERRORS as error:
        raise InputError(f"cannot read {path}: {str(error).strip()}") from None
    raise InputError(
        f"cannot read {suffix} files; save {path} as CSV, xlsx, Parquet, Stata, SPSS or SAS"
    )


def _check_byte_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the size limit of {MAX_BYTES:,} bytes")


def _unpack(path: Path) -> tuple[str, bytes]:
    """Return the suffix of the table's format, such as .csv for table.csv.gz, and its bytes."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:
            # macOS adds hidden files to an archive.
            members = [m for m in archive.infolist() if not m.is_dir() and "/." not in m.filename]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files; unpack the table first")
            _check_byte_limit(path, members[0].file_size)
            return Path(members[0].filename).suffix.lower(), archive.read(members[0])
    if suffix not in _DECOMPRESSORS:
        return suffix, path.read_bytes()
    content = bytearray()
    with _DECOMPRESSORS[suffix](path) as file:
        # In parts, since the unpacked size is not known beforehand.
        while part := file.read(1 << 24):
            content += part
            _check_byte_limit(path, len(content))
    return Path(path.stem).suffix.lower(), bytes(content)


def _as_utf8(raw: bytes, encoding: str | None) -> bytes:
    """Recode text from the encoding that the user named, or else from the likeliest one."""
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff").encode()
    from charset_normalizer import from_bytes

    # The threshold is so high that the best of them is taken, however odd the text looks.
    return str(from_bytes(raw, cp_isolation=_LIKELY_ENCODINGS, threshold=100).best()).encode()


def _read_parquet(file: ProgressBytes) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file)
    check_size(table.metadata.num_rows, table.metadata.num_columns)
    frame = table.read(use_threads=False).to_pandas()
    # An index that pandas saved under a name is a column like any other.
    return frame.reset_index([name for name in frame.index.names if name is not None])


def _number_rows_from_one(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
