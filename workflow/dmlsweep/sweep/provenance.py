"""What a replication depends on that its cell's hash does not cover.

That is the versions of packages, and the files that plug-ins read. Neither is known until the
replication has run, so both are recorded with its rows. The rows count only while the files are
unchanged (`unchanged_inputs`). A change of versions is checked by replay, in `worker.audit`.
"""

import os
import platform
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from dmlsweep import plugins
from dmlsweep.core.files import file_hash
from dmlsweep.sweep.cell import Cell

# The libraries that built-in code computes with: each module, and the package that it is in.
_LIBRARIES = {
    "numpy": "numpy",
    "scipy": "scipy",
    "numba": "numba",
    "xgboost": "xgboost",
    "optuna": "optuna",
    "pyarrow": "pyarrow",
    "sklearn": "scikit-learn",
}


class Provenance(NamedTuple):
    """The packages and files that one process has used."""

    # By package.
    versions: dict[str, str]
    # The hash of each file that plug-ins read, by its absolute path.
    inputs: dict[str, str]
    # Whether a plug-in drew random numbers, or set a seed, while it was imported.
    random_on_import: bool = False
    # Files that were reported as inputs and have since been written, so are scratch files.
    withdrawn: tuple[str, ...] = ()


@cache
def base_versions() -> dict[str, str]:
    """The versions of dmlsweep and Python, on which every replication depends."""
    return {"dmlsweep": version("dmlsweep"), "python": platform.python_version()}


def installed_versions(packages: Collection[str]) -> dict[str, str]:
    """The installed version of each package, where that is known without running a plug-in."""
    others = [name for name in packages if name not in base_versions()]
    versions = {name: number for name, number in plugins.current_versions(others).items() if number}
    return versions | base_versions()


class ProvenanceTracker:
    """Follows the packages and files that this process uses while it computes a cell."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._previous = Provenance({}, {})

    def changes(self) -> Provenance | None:
        """None if nothing is new since the last call. Otherwise all versions and the new inputs."""
        previous, current = self._previous, self._current()
        if current == previous:
            return None
        self._previous = current
        # A built-in design's files are in the cell's hash already.
        hashed = [Path(path).resolve() for path in self._cell.files.values()]
        new_inputs = {}
        for name, content_hash in current.inputs.items() - previous.inputs.items():
            path = Path(name).absolute()
            if not any(path.resolve().is_relative_to(each) for each in hashed):
                new_inputs[str(path)] = content_hash
        dropped = previous.inputs.keys() - current.inputs.keys()
        withdrawn = tuple(str(Path(name).absolute()) for name in dropped)
        return current._replace(inputs=new_inputs, withdrawn=withdrawn)

    def _current(self) -> Provenance:
        versions = {
            package: sys.modules[module].__version__
            for module, package in _LIBRARIES.items()
            if module in sys.modules
        }
        versions |= base_versions()
        if not self._cell.snapshots:
            return Provenance(versions, {})
        used = plugins.dependencies()
        return Provenance(used.versions | versions, dict(used.files), used.random_on_import)


def current_hash(path: str) -> str:
    """A file's hash, or `plugins.ABSENT`. The file is read again only once it has been touched."""
    try:
        stat = Path(path).stat()
        return _cached_hash(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return plugins.ABSENT


@lru_cache(maxsize=100_000)
def _cached_hash(path: str, stamp: tuple[int, ...]) -> str:
    """`stamp` serves only as part of the cache's key."""
    return file_hash(path)


def changed_files(inputs: Mapping[str, str]) -> list[str]:
    """The paths whose content differs from the hash recorded for them."""
    return [path for path, recorded in inputs.items() if current_hash(path) != recorded]


def unchanged_inputs(
    inputs: Mapping[str, str], old_anchors: Sequence[str], new_anchors: Sequence[str]
) -> dict[str, str] | None:
    """`inputs` by their present paths, or None if one has changed, appeared or disappeared.

    The anchors are the folders that a relative path may start from: as they were recorded, and as
    they are today. If the project has moved, a plug-in may read a file at its old path or at its
    new one, so each of them that exists must be unchanged.
    """
    moves = [(old, new) for old, new in zip(old_anchors, new_anchors, strict=False) if old != new]
    unchanged = {}
    for path, recorded in inputs.items():
        candidates = [path]
        for old, new in moves:
            candidates.append(os.path.normpath(Path(new, os.path.relpath(path, old))))
        hashes = {candidate: current_hash(candidate) for candidate in candidates}
        existing = {name: value for name, value in hashes.items() if value != plugins.ABSENT}
        if existing:
            hashes = existing
        if set(hashes.values()) != {recorded}:
            return None
        unchanged.update(hashes)
    return unchanged
