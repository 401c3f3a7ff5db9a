"""The bytes of the store's files. A damaged file reads as None, and a later format is refused.

Each file holds JSON that opens with its `format` and ends with a `checksum` of all its bytes.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError
from dmlsweep.sweep.store.rows import SCHEMA, as_floats, to_table

FORMAT = 2

_METADATA_KEY = "dmlsweep"
_BEFORE_CHECKSUM = b'"checksum": "'
_BLANK = "0" * 32
_FORMAT_1_COLUMNS = (
    *("score", "replication", "theta", "estimate", "se", "status", "error", "seconds"),
    *("learner_failures", "draw_seconds", "weights"),
)
_FORMAT_1 = pa.schema(map(SCHEMA.field, _FORMAT_1_COLUMNS))
_UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    _write(path, _sealed((_header(values, indent=1) + "\n").encode()))


def read_record(path: Path) -> dict[str, Any] | None:
    """What `write_record` wrote, with its `format`."""
    try:
        content = path.read_bytes()
        return _checked(json.loads(content), content, path)
    except InputError:
        raise
    except (FileNotFoundError, ValueError):
        return None


def write_table(path: Path, table: pa.Table, about: Mapping[str, Any]) -> None:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, SCHEMA, write_statistics=False, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_METADATA_KEY: _header(about)})
    _write(path, _sealed(sink.getvalue().to_pybytes()))


def read_table(content: bytes, path: Path, span: range) -> tuple[pa.Table, dict[str, Any]] | None:
    """The rows of `span` in today's columns, and what the file says of them."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        about = _checked(json.loads(file.metadata.metadata[_METADATA_KEY.encode()]), content, path)
        if about is None:
            return None
        table = file.read(use_threads=False).replace_schema_metadata()
        if about["format"] == 1:
            sound = _has_sound_footer(file, table) and _is_sound_format_1(table, about, span)
            return (
                (_from_format_1(table), {**about, "inputs": {}, "anchors": []}) if sound else None
            )
        return pa.Table.from_arrays(table.columns, schema=SCHEMA), about
    except InputError:
        raise
    except _UNREADABLE:
        return None


def _header(values: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": FORMAT, **values, "checksum": _BLANK}, indent=indent)


def _sealed(content: bytes) -> bytes:
    """`content` with the checksum that it has while that field is blank."""
    before, key, rest = content.rpartition(_BEFORE_CHECKSUM)
    after = rest[len(_BLANK) :]
    checksum = hashlib.sha256(b"".join([before, key, _BLANK.encode(), after])).hexdigest()
    return b"".join([before, key, checksum[: len(_BLANK)].encode(), after])


def _checked(header: Any, content: bytes, path: Path) -> dict[str, Any] | None:
    version = header.get("format") if isinstance(header, dict) else None
    if not isinstance(version, int):
        return None
    if version > FORMAT:
        # The digit itself may be what is damaged.
        restored = re.sub(rb'"format": \d+', b'"format": %d' % FORMAT, content, count=1)
        if _sealed(restored) != restored:
            raise InputError(f"{path} was written by a later dmlsweep; upgrade to read it")
    checksum = header.pop("checksum", None)
    return header if (version == 1 and not checksum) or _sealed(content) == content else None


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def _has_sound_footer(file: pq.ParquetFile, table: pa.Table) -> bool:
    """Format 1 has no checksum there, and one bit makes compressed pages pass for numbers."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    codecs = {group.column(i).compression for group in groups for i in range(group.num_columns)}
    return codecs == {"SNAPPY"} and len(table) == file.metadata.num_rows


def _is_sound_format_1(table: pa.Table, about: Mapping[str, Any], span: range) -> bool:
    if not table.schema.equals(_FORMAT_1) or not isinstance(about["versions"], dict):
        return False
    table.validate(full=True)
    replication = as_floats(table["replication"])
    in_order = (replication[1:] >= replication[:-1]).all()
    in_span = ((span.start <= replication) & (replication < span.stop)).all()
    statuses = table["status"].to_pylist()
    with_numbers = {len(table) - table[name].null_count for name in ("estimate", "se")}
    known = set(statuses) <= {"ok", "failed", "infeasible"}
    return bool(in_order and in_span and known and with_numbers == {statuses.count("ok")})


def _from_format_1(table: pa.Table) -> pa.Table:
    columns = {field.name: pa.nulls(len(table), field.type) for field in SCHEMA}
    columns |= zip(table.column_names, table.columns, strict=True)
    columns["estimand"] = pa.repeat(to_table([{"estimand": "theta"}])["estimand"][0], len(table))
    return pa.Table.from_arrays(list(columns.values()), schema=SCHEMA)
