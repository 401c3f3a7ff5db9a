"""The bytes of the store's files: JSON records and Parquet tables.

Each file has a JSON header that opens with its `format` and ends with a `checksum`. A record is
nothing but its header, and a table keeps its header in the Parquet metadata. The checksum is the
first 32 hexadecimal digits of the whole file's SHA-256, taken while that field holds 32 zeros.

A damaged file reads as None, so that its content is computed again. A file of a later format is
refused, so that it is never overwritten.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError
from dmlsweep.sweep.store import format_1
from dmlsweep.sweep.store.rows import SCHEMA

FORMAT = 2

_METADATA_KEY = "dmlsweep"
_CHECKSUM_KEY = b'"checksum": "'
_BLANK_CHECKSUM = "0" * 32
# What reading a damaged table may raise.
_UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)
# A collected table can be large, so it is read a megabyte at a time.
_READ_BYTES = 1 << 20


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    _write(path, _with_checksum((_header(values, indent=1) + "\n").encode()))


def read_record(path: Path) -> dict[str, Any] | None:
    """What `write_record` wrote, with its `format`. None if the file is missing or damaged."""
    try:
        content = path.read_bytes()
        return _verified_header(json.loads(content), content, path)
    except InputError:
        # The refusal of a later format is a ValueError too.
        raise
    except (FileNotFoundError, ValueError):
        return None


def write_table(path: Path, table: pa.Table, header: Mapping[str, Any]) -> None:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, SCHEMA, write_statistics=False, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_METADATA_KEY: _header(header)})
    _write(path, _with_checksum(sink.getvalue().to_pybytes()))


def read_table(content: bytes, path: Path, span: range) -> tuple[pa.Table, dict[str, Any]] | None:
    """The table in the current schema, and its header. None if the file is damaged.

    `content` was read from `path`, whose name says that it holds replications of `span`.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        unverified = json.loads(file.metadata.metadata[_METADATA_KEY.encode()])
        header = _verified_header(unverified, content, path)
        if header is None:
            return None
        table = file.read(use_threads=False).replace_schema_metadata()
        if header["format"] != 1:
            return pa.Table.from_arrays(table.columns, schema=SCHEMA), header
        if not format_1.is_intact(file, table, header, span):
            return None
        return format_1.in_current_schema(table), {**header, "inputs": {}, "anchors": []}
    except InputError:
        raise
    except _UNREADABLE:
        return None


def crc32(source: bytes | Path) -> int:
    """The checksum by which study.json knows the collected tables, and the shards behind them."""
    if isinstance(source, bytes):
        return zlib.crc32(source)
    checksum = 0
    with source.open("rb") as file:
        while block := file.read(_READ_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _header(values: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": FORMAT, **values, "checksum": _BLANK_CHECKSUM}, indent=indent)


def _with_checksum(content: bytes) -> bytes:
    """`content` with the right checksum filled in. An intact file comes back unchanged."""
    digits = len(_BLANK_CHECKSUM)
    before, key, from_checksum = content.rpartition(_CHECKSUM_KEY)
    after = from_checksum[digits:]
    blanked = b"".join([before, key, _BLANK_CHECKSUM.encode(), after])
    checksum = hashlib.sha256(blanked).hexdigest()[:digits]
    return b"".join([before, key, checksum.encode(), after])


def _verified_header(header: Any, content: bytes, path: Path) -> dict[str, Any] | None:
    """The header without its checksum, or None if the file's `content` does not match that."""
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        return None
    if header["format"] > FORMAT:
        # The digit itself may be what is damaged. If so, the checksum holds once it is put back.
        restored = re.sub(rb'"format": \d+', b'"format": %d' % FORMAT, content, count=1)
        if _with_checksum(restored) != restored:
            raise InputError(f"{path} was written by a later dmlsweep; upgrade to read it")
    checksum = header.pop("checksum", None)
    if header["format"] == 1 and not checksum:
        return header
    return header if _with_checksum(content) == content else None


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
