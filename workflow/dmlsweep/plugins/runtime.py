"""The plug-ins that this process runs: which snapshots, and what they were seen to depend on."""

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from dmlsweep.plugins import opened_files, randomness
from dmlsweep.plugins.python import modules, source
from dmlsweep.plugins.r import process
from dmlsweep.plugins.references import Snapshot, is_r, split
from dmlsweep.plugins.snapshots import snapshot

pinned: dict[str, Snapshot] = {}
# The libraries that the pinned Python sources import.
_libraries: set[str] = set()


class Observed(NamedTuple):
    # The `file_hash` of each of the user's files that was read, when it was last opened.
    files: dict[str, str]
    # Of Python distributions, of "R" and of each "R:package".
    versions: dict[str, str]
    # Whether an import drew, seeded or made a generator.
    random_on_import: bool


def pin(snapshots: Mapping[str, Snapshot]) -> None:
    """From now on, take these files from their snapshots and every other one from disk."""
    if snapshots == pinned:
        return
    pinned.clear()
    pinned.update(snapshots)
    modules.forget()
    process.forget()
    opened_files.start(snapshots.values())
    _libraries.clear()
    for frozen in (each for each in snapshots.values() if not is_r(each["file"])):
        own = {Path(file).parts[0].removesuffix(".py") for file in frozen["sources"]}
        _libraries.update(source.imported(frozen) - own - sys.stdlib_module_names)


def current(file: str) -> Snapshot:
    return pinned.get(file) or snapshot(Path(file))


def load(reference: str) -> Any:
    """Run a Python file, once for each version of it, and return the named object."""
    file, name = split(reference)
    return modules.load(current(file), name)


def is_loading() -> bool:
    """Whether a plug-in's file is being run, rather than one of its functions."""
    return process.is_loading or randomness.is_importing()


def observed() -> Observed:
    """What the plug-ins have used since they were pinned."""
    versions = dict(process.versions)
    for library in sorted(_libraries):
        if library in sys.modules:
            versions.update(_versions_of(library))
    return Observed(opened_files.watch.files(), versions, randomness.used_on_import)


def current_versions(names: Iterable[str]) -> dict[str, str | None]:
    """What is installed now under the names that `observed` gives, without running a plug-in."""
    names = list(names)
    of_r = process.installed(name for name in names if name.partition(":")[0] == "R")
    return {name: of_r[name] if name in of_r else _version(name) for name in names}


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def _versions_of(library: str) -> dict[str, str]:
    """Those of its distributions, or its own `__version__` if it was installed without any."""
    # Most share their name, which saves reading the file lists of all that are installed.
    names = [library] if _version(library) else _providers().get(library, [])
    if not names and (own := getattr(sys.modules[library], "__version__", None)):
        return {library: str(own)}
    return {name: version for name in names if (version := _version(name))}


_providers = cache(metadata.packages_distributions)


def describe(error: BaseException) -> str:
    """The error in one line, after the last line of a plug-in that it passed through."""
    if isinstance(error, process.RError):
        return str(error)
    return f"{modules.place_of(error)}{type(error).__name__}: {error}"
