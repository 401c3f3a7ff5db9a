"""Takes, hashes and checks the snapshots of plug-ins, in either language, without running them.

A plug-in runs from a snapshot of its file and of the neighbours that it runs, so an edit cannot
reach a job that was planned before it.
"""

import hashlib
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins.python import source as python_source
from dmlsweep.plugins.r import source as r_source
from dmlsweep.plugins.references import Snapshot, check_name, is_r, is_reference, split


def _language(file: str) -> ModuleType:
    return r_source if is_r(file) else python_source


def snapshot(path: Path) -> Snapshot:
    if not path.is_file():
        raise InputError(f"plug-in file {str(path)!r} does not exist")
    return _language(path.name).snapshot(path)


def revision(frozen: Snapshot, docstrings: bool = True) -> str:
    """A hash of the parsed sources. Docstrings always count for code that may read them."""
    sources, outline = frozen["sources"], _language(frozen["file"]).outline
    docstrings = docstrings or any("__doc__" in text for text in sources.values())
    outlines = sorted((file, outline(text, docstrings)) for file, text in sources.items())
    return hashlib.sha256(ascii(outlines).encode()).hexdigest()[:16]


def words(frozen: Snapshot) -> set[str]:
    """The names and the texts that the code holds."""
    return {word for text in frozen["sources"].values() for word in _words(frozen["file"], text)}


@lru_cache(maxsize=64)
def _words(file: str, text: str) -> frozenset[str]:
    return frozenset(_language(file).words(text))


def parameters(reference: str, frozen: Snapshot) -> list[str]:
    """Those that the function names, as far as its source shows."""
    signature = _language(frozen["file"]).signature(split(reference)[1], frozen)
    return [*signature.positional, *signature.keyword_only] if signature else []


def check(kind: str, name: object, given: Collection[str]) -> None:
    """Refuse a malformed "design" or "method", or a plug-in that cannot take the keys `given`."""
    check_name(kind, name)
    if isinstance(name, str) and is_reference(name):
        frozen = snapshot(Path(split(name)[0]))
        check_defined(name, frozen)
        check_call(kind, name, given, frozen)


def check_defined(reference: str, frozen: Snapshot) -> None:
    _language(frozen["file"]).check_defined(*split(reference), frozen)


def check_call(kind: str, reference: str, given: Collection[str], frozen: Snapshot) -> None:
    """Refuse the call that a plain function would."""
    language, name = _language(frozen["file"]), split(reference)[1]
    signature, first = language.signature(name, frozen), language.ARGUMENTS[kind]
    if signature is None:
        return
    if len(signature.positional) < len(first) and not signature.any_positional:
        form = language.FORM.format(name=name, arguments=", ".join([*first, "..."]))
        raise InputError(f"{reference}: a {kind} is written {form}")
    accepted = [*signature.positional[len(first) :], *signature.keyword_only]
    for key in given:
        if key not in accepted and not signature.any_keyword:
            raise InputError(f"{reference}: {unknown('key', key, accepted)}")
    for key in accepted:
        if key in signature.required and key not in given and (kind, key) != ("method", "level"):
            raise InputError(f"{reference}: {key} is required")
