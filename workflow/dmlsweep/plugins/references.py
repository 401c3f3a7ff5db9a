"""How a study names an object in a user's file, and what is known of it without running it."""

import re
from typing import Any, NamedTuple, TypedDict

from dmlsweep.errors import InputError

_REFERENCE = re.compile(r".+\.py:\w+|.+\.[Rr]:[\w.]+")


class Snapshot(TypedDict):
    """The text of `file` and of the neighbours that it runs, by their paths from `folder`."""

    folder: str
    file: str
    sources: dict[str, str]


class Signature(NamedTuple):
    positional: list[str]
    keyword_only: list[str]
    required: list[str]
    any_positional: bool
    any_keyword: bool


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def split(reference: str) -> tuple[str, str]:
    """The file and the name."""
    file, _, name = reference.rpartition(":")
    return file, name


def is_r(file: str) -> bool:
    return file.endswith((".R", ".r"))


def check_name(kind: str, name: Any) -> None:
    if not isinstance(name, str):
        raise InputError(f"{kind} must be a name, not {name!r}")
    if (suffix := re.search(r"\.py|\.[Rr]\b", name)) and not is_reference(name):
        raise InputError(f'write the {kind} {name!r} as "file{suffix[0]}:function"')
