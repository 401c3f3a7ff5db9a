"""Takes, hashes and checks snapshots of plug-ins, in either language, without running them.

A plug-in runs from a snapshot of its file and of the user's files that it imports, so an edit
cannot reach a job that was planned before it. What differs between the languages is in
python/source.py and r/source.py, which define the same names.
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


def _source_reader(file: str) -> ModuleType:
    return r_source if is_r(file) else python_source


def snapshot(path: Path) -> Snapshot:
    if not path.is_file():
        raise InputError(f"plug-in file {str(path)!r} does not exist")
    return _source_reader(path.name).snapshot(path)


def revision(plugin: Snapshot, docstrings: bool = True) -> str:
    """Hash the parsed sources, so that comments and layout do not count as edits.

    The hash is part of a cell's name in the store: any change to how it is computed orphans the
    stored cells of every plug-in. Docstrings always count for code that may read them.
    """
    sources = plugin["sources"]
    reader = _source_reader(plugin["file"])
    docstrings = docstrings or any("__doc__" in text for text in sources.values())
    parsed = sorted((file, reader.normalised(text, docstrings)) for file, text in sources.items())
    return hashlib.sha256(ascii(parsed).encode()).hexdigest()[:16]


def words(plugin: Snapshot) -> set[str]:
    """The names and strings in the code, from which to guess which fields of `Data` it reads."""
    result: set[str] = set()
    for text in plugin["sources"].values():
        result |= _words_in(plugin["file"], text)
    return result


@lru_cache(maxsize=64)
def _words_in(file: str, text: str) -> frozenset[str]:
    return frozenset(_source_reader(file).words(text))


def parameters(reference: str, plugin: Snapshot) -> list[str]:
    """The names of the function's parameters, or none if its source does not show them."""
    _, name = split(reference)
    signature = _source_reader(plugin["file"]).signature(name, plugin)
    if signature is None:
        return []
    return [*signature.positional, *signature.keyword_only]


def check(kind: str, name: object, options: Collection[str]) -> None:
    """Refuse a malformed name, or a plug-in that cannot be called with these options.

    `kind` is "design" or "method".
    """
    check_name(kind, name)
    if isinstance(name, str) and is_reference(name):
        file, _ = split(name)
        plugin = snapshot(Path(file))
        check_defined(name, plugin)
        check_call(kind, name, options, plugin)


def check_defined(reference: str, plugin: Snapshot) -> None:
    """Refuse a file that does not parse, or that plainly does not define the name."""
    file, name = split(reference)
    _source_reader(plugin["file"]).check_defined(file, name, plugin)


def check_call(kind: str, reference: str, options: Collection[str], plugin: Snapshot) -> None:
    """Refuse options that do not fit the function's signature, before any job has started."""
    _, name = split(reference)
    reader = _source_reader(plugin["file"])
    signature = reader.signature(name, plugin)
    if signature is None:
        return

    leading = reader.LEADING_ARGUMENTS[kind]
    if len(signature.positional) < len(leading) and not signature.any_positional:
        definition = reader.DEFINITION.format(name=name, arguments=", ".join([*leading, "..."]))
        raise InputError(f"{reference}: a {kind} is written {definition}")

    accepted = [*signature.positional[len(leading) :], *signature.keyword_only]
    for key in options:
        if key not in accepted and not signature.any_keyword:
            raise InputError(f"{reference}: {unknown('key', key, accepted)}")

    supplied = set(options)
    if kind == "method":
        # A method that names the confidence level is passed it.
        supplied.add("level")
    for key in accepted:
        if key in signature.required and key not in supplied:
            raise InputError(f"{reference}: {key} is required")
