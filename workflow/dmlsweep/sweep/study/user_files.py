"""Finds, checks and hashes the plug-ins and tables that a study names, without running them."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dmlsweep import plugins
from dmlsweep.core.files import replacing
from dmlsweep.designs.files import tables_in
from dmlsweep.errors import InputError
from dmlsweep.sweep.provenance import file_hash

MAX_DEPENDS = 10_000


def content_name(path: Path) -> str:
    """A name that stands for a file's bytes. It keeps the suffix, by which tables are read."""
    if path.is_dir():
        listing = [(each.name, content_name(each)) for each in tables_in(path)]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32] + path.suffix.lower()


def freeze(original: Path, copy: Path) -> None:
    """Copy a table, or a folder of them, to a path that is named after its content."""
    if copy.exists() and content_name(copy) == copy.name:
        return
    if original.is_dir():
        pairs = [(each, copy / each.name) for each in tables_in(original)]
    else:
        pairs = [(original, copy)]
    for source, target in pairs:
        with replacing(target) as draft:
            shutil.copyfile(source, draft)
    if content_name(copy) != copy.name:
        shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
        raise InputError(f"{original} changed while the sweep was starting; run again")


class UserFiles:
    """Reads each file once, so that all cells of a study see the same version of it."""

    def __init__(self, study_folders: Iterable[Path]) -> None:
        self._folders = [*study_folders, Path.cwd()]
        self._plugins: dict[str, tuple[plugins.Snapshot, str]] = {}
        self._content_names: dict[Path, str] = {}

    def locate(self, file: str, or_folder: bool = False) -> Path:
        """A relative path may start at the study file or at the working directory."""
        candidates = [(folder / Path(file).expanduser()).absolute() for folder in self._folders]
        found = [path for path in candidates if path.is_file() or (or_folder and path.is_dir())]
        if not found:
            raise InputError(f"{file!r} is neither beside the study file nor in {Path.cwd()}")
        for other in found[1:]:
            if not other.samefile(found[0]) and content_name(other) != content_name(found[0]):
                raise InputError(f"{file!r} could be {found[0]} or {other}; give the full path")
        return found[0]

    def content_name(self, path: Path) -> str:
        if path not in self._content_names:
            self._content_names[path] = content_name(path)
        return self._content_names[path]

    def plugin(self, file: str) -> tuple[plugins.Snapshot, str]:
        """A plug-in file's snapshot and revision."""
        if file not in self._plugins:
            frozen = plugins.snapshot(self.locate(file))
            self._plugins[file] = frozen, plugins.revision(frozen)
        return self._plugins[file]

    def parameters(self, name: Any) -> Collection[str]:
        """Those that a plug-in's function names."""
        if not plugins.is_reference(name):
            return ()
        return plugins.parameters(name, self.plugin(plugins.split(name)[0])[0])

    def depends(self, names: Iterable[str]) -> dict[str, str]:
        """The hash of each of these files, and of those within these folders, by its path."""
        hashes: dict[str, str] = {}
        for name in names:
            path = self.locate(name, or_folder=True)
            files = list(islice(_files_within(path), MAX_DEPENDS + 1)) if path.is_dir() else [path]
            if len(files) > MAX_DEPENDS:
                raise InputError(f"depends: {name} is past the limit of {MAX_DEPENDS:,} files")
            hashes |= {str(file): file_hash(str(file)) for file in files}
        return hashes

    def without_folders(self, value: Any, used: dict[str, str]) -> Any:
        """`value` with `lib/mine.py:f` as `mine.py:f`. `used` maps the short files to the long."""
        if isinstance(value, dict):
            return {key: self.without_folders(item, used) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_folders(item, used) for item in value]
        if not plugins.is_reference(value):
            return value
        file, name = plugins.split(value)
        plugins.check_defined(value, self.plugin(file)[0])
        self.note_use(used, Path(file).name, file)
        return f"{Path(file).name}:{name}"

    def note_use(self, used: dict[str, str], short: str, file: str) -> None:
        if self.plugin(used.setdefault(short, file))[1] != self.plugin(file)[1]:
            raise InputError(f"{used[short]} and {file} meet in one cell; rename one of them")

    def check_call(self, kind: str, reference: str, given: Collection[str]) -> None:
        plugins.check_call(kind, reference, given, self.plugin(plugins.split(reference)[0])[0])


def _files_within(folder: Path) -> Iterator[Path]:
    """Without hidden ones and Python's caches, which change by themselves."""
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.name != "__pycache__":
            yield from _files_within(path) if path.is_dir() else [path] * path.is_file()
