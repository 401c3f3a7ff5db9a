"""Which version of each plug-in this process runs, and what the plug-ins have depended on.

A sweep's job pins the snapshots that were taken when its cell was planned. Outside a sweep nothing
is pinned, and each call reads the file as it is on disk. The files and packages that pinned
plug-ins use are stored with their results, so that a later run can tell whether those still hold.
"""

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

# By the file's name in a reference.
pinned: dict[str, Snapshot] = {}
# The third-party modules that the pinned Python sources import.
_libraries: set[str] = set()


class PluginDependencies(NamedTuple):
    # The hash of each of the user's files that was read, as of when it was last opened.
    files: dict[str, str]
    # By the name of a Python distribution, by "R", and by "R:package".
    versions: dict[str, str]
    # Whether importing a plug-in drew random numbers, set a seed or made a generator.
    random_on_import: bool


def pin(snapshots: Mapping[str, Snapshot]) -> None:
    """Run these files from their snapshots, and all others from disk, until the next call."""
    if snapshots == pinned:
        return
    pinned.clear()
    pinned.update(snapshots)
    modules.unload_all()
    process.reset()
    opened_files.start_watching(snapshots.values())
    _libraries.clear()
    for plugin in snapshots.values():
        if not is_r(plugin["file"]):
            _libraries.update(source.imported_libraries(plugin))


def current_snapshot(file: str) -> Snapshot:
    """The file's pinned snapshot, or else a fresh one."""
    return pinned.get(file) or snapshot(Path(file))


def load(reference: str) -> Any:
    """Run a Python file, once for each version of it, and return the named object."""
    file, name = split(reference)
    return modules.load(current_snapshot(file), name)


def is_loading() -> bool:
    """Whether a plug-in's top-level code is running, as opposed to one of its functions."""
    return process.is_loading or randomness.is_importing()


def dependencies() -> PluginDependencies:
    """What the plug-ins have used since they were pinned."""
    versions = dict(process.versions)
    for library in sorted(_libraries):
        if library in sys.modules:
            versions.update(_library_versions(library))
    return PluginDependencies(opened_files.watcher.hashes(), versions, randomness.used_on_import)


def current_versions(names: Iterable[str]) -> dict[str, str | None]:
    """Look up the installed version for each name that `dependencies` gave. No plug-in is run."""
    names = list(names)
    r_names = [name for name in names if name.partition(":")[0] == "R"]
    r_versions = process.installed_versions(r_names)
    return {
        name: r_versions[name] if name in r_versions else _distribution_version(name)
        for name in names
    }


def _distribution_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


_distributions_by_module = cache(metadata.packages_distributions)


@cache
def _library_versions(library: str) -> dict[str, str]:
    """The versions of the distributions that provide an imported module, or its `__version__`."""
    # Most share the module's name, which saves reading the file lists of all that are installed.
    if version := _distribution_version(library):
        return {library: version}
    distributions = _distributions_by_module().get(library, [])
    if not distributions:
        declared = getattr(sys.modules[library], "__version__", None)
        return {library: str(declared)} if declared else {}
    versions = {name: _distribution_version(name) for name in distributions}
    return {name: version for name, version in versions.items() if version}


def describe_error(error: BaseException) -> str:
    """Word the error as one line, which starts with where in a plug-in it arose."""
    if isinstance(error, process.RError):
        return str(error)
    message = f"{type(error).__name__}: {error}"
    location = modules.error_location(error)
    return f"{location}: {message}" if location else message
