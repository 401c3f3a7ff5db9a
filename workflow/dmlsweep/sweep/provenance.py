"""What a replication leans on beside its cell: packages, and the files that plug-ins read."""

import os
import platform
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from dmlsweep import plugins
from dmlsweep.sweep.cell import Cell

# By module.
_LIBRARIES = {name: name for name in ("numpy", "scipy", "numba", "xgboost", "optuna", "pyarrow")}
_LIBRARIES["sklearn"] = "scikit-learn"


class Seen(NamedTuple):
    """By one process. `inputs` holds the hash of each file, by its absolute path."""

    versions: dict[str, str]
    inputs: dict[str, str]
    random_on_import: bool = False
    # Files that it had read, and has since written: they are its scratch after all.
    withdrawn: tuple[str, ...] = ()


@cache
def own_versions() -> dict[str, str]:
    return {"dmlsweep": version("dmlsweep"), "python": platform.python_version()}


def installed_versions(names: Collection[str]) -> dict[str, str]:
    """Of those that can be told without running a plug-in."""
    found = plugins.current_versions([name for name in names if name not in own_versions()])
    return {name: number for name, number in found.items() if number} | own_versions()


class Observer:
    """Tells what this process has used, whenever that has changed."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._last = Seen({}, {})

    def news(self) -> Seen | None:
        """Its `inputs` are the new ones alone."""
        loaded = {
            name: sys.modules[module].__version__
            for module, name in _LIBRARIES.items()
            if module in sys.modules
        }
        now = Seen(loaded | own_versions(), {})
        if self._cell.snapshots:
            used = plugins.observed()
            now = Seen(used.versions | now.versions, dict(used.files), used.random_on_import)
        if now == self._last:
            return None
        new = {
            Path(path).absolute(): content
            for path, content in now.inputs.items() - self._last.inputs.items()
        }
        gone = self._last.inputs.keys() - now.inputs.keys()
        self._last = now
        # A built-in design's files are in the cell's hash already.
        hashed = [Path(path).resolve() for path in self._cell.files.values()]
        inputs = {
            str(path): content
            for path, content in new.items()
            if not any(map(path.resolve().is_relative_to, hashed))
        }
        return now._replace(inputs=inputs, withdrawn=tuple(str(Path(p).absolute()) for p in gone))


def file_hash(path: str) -> str:
    """A file is read again only once it has been touched."""
    try:
        about = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return plugins.ABSENT
    return _hash_of_version(path, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)


@lru_cache(maxsize=100_000)
def _hash_of_version(path: str, *version: int) -> str:
    return plugins.file_hash(path)


def changed(inputs: Mapping[str, str]) -> list[str]:
    return [path for path, content in inputs.items() if file_hash(path) != content]


def still_current(
    inputs: Mapping[str, str], then: Sequence[str], now: Sequence[str]
) -> dict[str, str] | None:
    """`inputs` by their present paths, or None if one has changed, come or gone.

    `then` and `now` are the folders that a relative path may have started from. Where those have
    moved, the plug-in may read the file at either place, so each that exists must be unchanged.
    """
    moves = [(old, new) for old, new in zip(then, now, strict=False) if old != new]
    current = {}
    for path, content in inputs.items():
        moved = (os.path.normpath(Path(new, os.path.relpath(path, old))) for old, new in moves)
        hashes = {place: file_hash(place) for place in (path, *moved)}
        found = {place: each for place, each in hashes.items() if each != plugins.ABSENT} or hashes
        if set(found.values()) != {content}:
            return None
        current.update(found)
    return current
