"""Finds, checks and hashes the plug-ins and tables that a study names, without running them."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from dmlsweep import plugins
from dmlsweep.core.files import file_hash, replacing
from dmlsweep.designs.table_folder import tables_in
from dmlsweep.errors import InputError
from dmlsweep.sweep.provenance import current_hash

# The most files in a folder under `depends:`. A job looks at each of them whenever it saves.
MAX_DEPENDS = 10_000


class FrozenPlugin(NamedTuple):
    """A plug-in file's text, with that of the files that it imports, and the hash of their code."""

    snapshot: plugins.Snapshot
    revision: str


def content_name(path: Path) -> str:
    """A name that stands for the bytes of a table, or of a folder of tables.

    A table keeps its suffix, which decides how it is read.
    """
    if path.is_dir():
        listing = [(table.name, content_name(table)) for table in tables_in(path)]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]
    return file_hash(path)[:32] + path.suffix.lower()


def freeze_table(original: Path, copy: Path) -> None:
    """Copy a table, or a folder of them, to a path that ends in its `content_name`."""
    if copy.exists() and content_name(copy) == copy.name:
        return
    if original.is_dir():
        pairs = [(table, copy / table.name) for table in tables_in(original)]
    else:
        pairs = [(original, copy)]
    for source, target in pairs:
        with replacing(target) as draft:
            shutil.copyfile(source, draft)
    if content_name(copy) != copy.name:
        if copy.is_dir():
            shutil.rmtree(copy)
        else:
            copy.unlink()
        raise InputError(f"{original} changed while the sweep was starting; run again")


class UserFiles:
    """Reads each file once, so that all cells of a study see the same version of it."""

    def __init__(self, study_folders: Iterable[Path]) -> None:
        self._folders = [*study_folders, Path.cwd()]
        self._plugins: dict[str, FrozenPlugin] = {}
        self._content_names: dict[Path, str] = {}

    def locate(self, file: str, or_folder: bool = False) -> Path:
        """Find a file, whose path may start at the study file or at the working directory."""
        candidates = [(folder / Path(file).expanduser()).absolute() for folder in self._folders]
        matches = [path for path in candidates if path.is_file() or (or_folder and path.is_dir())]
        if not matches:
            raise InputError(f"{file!r} is neither beside the study file nor in {Path.cwd()}")
        first, *others = matches
        for other in others:
            if not other.samefile(first) and content_name(other) != content_name(first):
                raise InputError(f"{file!r} could be {first} or {other}; give the full path")
        return first

    def content_name(self, path: Path) -> str:
        if path not in self._content_names:
            self._content_names[path] = content_name(path)
        return self._content_names[path]

    def plugin(self, file: str) -> FrozenPlugin:
        if file not in self._plugins:
            snapshot = plugins.snapshot(self.locate(file))
            self._plugins[file] = FrozenPlugin(snapshot, plugins.revision(snapshot))
        return self._plugins[file]

    def plugin_arguments(self, name: Any) -> Collection[str]:
        """The arguments of a plug-in's function. A built-in design or method has none."""
        if not plugins.is_reference(name):
            return ()
        return plugins.parameters(name, self._snapshot_behind(name))

    def check_call(self, role: str, reference: str, settings: Collection[str]) -> None:
        """Refuse settings that the function of a plug-in "design" or "method" would not take."""
        plugins.check_call(role, reference, settings, self._snapshot_behind(reference))

    def hash_depends(self, names: Iterable[str]) -> dict[str, str]:
        """The hash of each of these files, and of each file within these folders, by its path."""
        hashes = {}
        for name in names:
            path = self.locate(name, or_folder=True)
            files = list(islice(_files_within(path), MAX_DEPENDS + 1)) if path.is_dir() else [path]
            if len(files) > MAX_DEPENDS:
                raise InputError(f"depends: {name} is past the limit of {MAX_DEPENDS:,} files")
            for file in files:
                hashes[str(file)] = current_hash(str(file))
        return hashes

    def without_folders(self, value: Any, plugin_files: dict[str, str]) -> Any:
        """`value` with each reference such as `lib/mine.py:f` shortened to `mine.py:f`.

        Each reference is checked on the way, and its file is added to `plugin_files`.
        """
        if isinstance(value, dict):
            return {key: self.without_folders(item, plugin_files) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_folders(item, plugin_files) for item in value]
        if not plugins.is_reference(value):
            return value
        file, function = plugins.split(value)
        plugins.check_defined(value, self.plugin(file).snapshot)
        self.add_plugin_file(plugin_files, file)
        return f"{Path(file).name}:{function}"

    def add_plugin_file(self, plugin_files: dict[str, str], file: str) -> None:
        """Enter a path under its file name, which within one cell must stand for one plug-in."""
        first = plugin_files.setdefault(Path(file).name, file)
        if self.plugin(first).revision != self.plugin(file).revision:
            raise InputError(f"{first} and {file} meet in one cell; rename one of them")

    def _snapshot_behind(self, reference: str) -> plugins.Snapshot:
        file, _ = plugins.split(reference)
        return self.plugin(file).snapshot


def _files_within(folder: Path) -> Iterator[Path]:
    """All files below `folder`, except hidden ones and Python's caches, which change unasked."""
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_dir():
            yield from _files_within(path)
        elif path.is_file():
            yield path
