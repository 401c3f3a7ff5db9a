"""Writing a file whole or not at all, and telling whether one has changed."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file)
        draft.replace(path)
    except OSError as error:
        raise OSError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def overwriting(path: Path) -> Iterator[Path]:
    """`replacing`, for a path that the user names: links, pipes and permissions stay."""
    if path.exists() and not path.is_file():
        yield path
        return
    with replacing(Path(os.path.realpath(path))) as draft:
        if path.exists():
            draft.touch()
            shutil.copymode(path, draft)
        yield draft


def file_hash(path: str | Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_one_type(values: list[Any]) -> list[Any]:
    """Parquet gives a column one type: numbers or truth values where all are such, or else text."""
    kinds = {type(value) for value in values if value is not None}
    small = all(abs(value) < 2**53 for value in values if isinstance(value, int))
    if small and (kinds <= {int, float} or kinds == {bool}):
        return values
    return [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
