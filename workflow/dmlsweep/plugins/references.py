"""How a study names a plug-in, and the records that describe one without running it.

A reference is a file and a name in it: "mine.py:fit", or "lib/mine.R:my.fit".
"""

import re
from typing import Any, NamedTuple, TypedDict

from dmlsweep.errors import InputError

# A name in R may hold dots.
_REFERENCE = re.compile(r".+\.py:\w+|.+\.[Rr]:[\w.]+")


class Snapshot(TypedDict):
    """A plug-in's source at one moment. It is a plain dict, as the store keeps it in JSON."""

    # The absolute path of the folder that holds the plug-in's file.
    folder: str
    # The name of that file.
    file: str
    # The text of that file and of the user's files that it imports, by their paths from `folder`.
    sources: dict[str, str]


class Signature(NamedTuple):
    """A function's parameters, as read from its source."""

    positional: list[str]
    keyword_only: list[str]
    # The parameters of either kind that a call must supply.
    required: list[str]
    # Whether it has `*args` and `**kwargs`. R's `...` is both.
    any_positional: bool
    any_keyword: bool


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def split(reference: str) -> tuple[str, str]:
    """Split "mine.py:fit" into the file and the name."""
    file, _, name = reference.rpartition(":")
    return file, name


def is_r(file: str) -> bool:
    return file.endswith((".R", ".r"))


def check_name(kind: str, name: Any) -> None:
    """Refuse a name that is not text, or that mentions a source file but is no reference."""
    if not isinstance(name, str):
        raise InputError(f"{kind} must be a name, not {name!r}")
    suffix = re.search(r"\.py|\.[Rr]\b", name)
    if suffix and not is_reference(name):
        raise InputError(f'write the {kind} {name!r} as "file{suffix[0]}:function"')
