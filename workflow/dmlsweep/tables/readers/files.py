"""Read a table from a file. Rows keep the numbers that a spreadsheet shows, for messages."""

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
from dmlsweep.tables.columns import tidy
from dmlsweep.tables.readers import labelled_files
from dmlsweep.tables.readers.progress import WatchedBytes
from dmlsweep.tables.readers.text_files import read_text
from dmlsweep.tables.readers.workbooks import read_workbook

MAX_BYTES = 2_000_000_000
_TEXT = ("", ".csv", ".tsv", ".psv", ".tab", ".txt", ".dat", ".data", ".asc")
_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
_PACKED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (
    *(ValueError, LookupError, SyntaxError, EOFError, OSError, csv.Error),
    *(BadZipFile, lzma.LZMAError, zlib.error),
)


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """`expected` are some column names, by which the sheet and the header are recognised."""
    _check_bytes(path, path.stat().st_size)
    wanted = {tidy(name).casefold() for name in expected}
    try:
        suffix, content = _unpacked(path)
        if sheet is not None and suffix not in _WORKBOOKS:
            raise InputError(f"{path} is no workbook, so it has no sheet {sheet!r}")
        if suffix in _TEXT:
            text = _as_utf8(content, encoding)
            del content
            return read_text(path, text, wanted, decimal)
        with WatchedBytes(content) as file:
            if suffix in _WORKBOOKS:
                _check_bytes(path, sum(member.file_size for member in ZipFile(file).infolist()))
                return read_workbook(path, file, wanted, sheet)
            if suffix in _PARQUET:
                return _numbered(_read_parquet(file))
            if suffix in labelled_files.READERS:
                return _numbered(labelled_files.read(file, suffix, encoding))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"cannot read {path}: {str(error).strip()}") from None
    raise InputError(
        f"cannot read {suffix} files; save {path} as CSV, xlsx, Parquet, Stata, SPSS or SAS"
    )


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the size limit of {MAX_BYTES:,} bytes")


def _unpacked(path: Path) -> tuple[str, bytes]:
    """The suffix of the table's format, and its bytes."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:
            # macOS adds hidden files to an archive.
            members = [m for m in archive.infolist() if not m.is_dir() and "/." not in m.filename]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files; unpack the table first")
            _check_bytes(path, members[0].file_size)
            return Path(members[0].filename).suffix.lower(), archive.read(members[0])
    if suffix not in _PACKED:
        return suffix, path.read_bytes()
    content = bytearray()
    with _PACKED[suffix](path) as file:
        while part := file.read(1 << 24):
            content += part
            _check_bytes(path, len(content))
    return Path(path.stem).suffix.lower(), bytes(content)


def _as_utf8(raw: bytes, encoding: str | None) -> bytes:
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff").encode()
    from charset_normalizer import from_bytes

    # A table has too few words to tell rarer encodings apart, and numbers read alike in them all.
    likely = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(from_bytes(raw, cp_isolation=likely, threshold=100).best()).encode()


def _read_parquet(file: WatchedBytes) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file)
    check_size(table.metadata.num_rows, table.metadata.num_columns)
    frame = table.read(use_threads=False).to_pandas()
    return frame.reset_index([name for name in frame.index.names if name is not None])


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
