"""Imports a Python plug-in from its snapshot, and not from the file on disk.

A finder on `sys.meta_path` serves the snapshot's text, both for the plug-in's file and for the
user's modules that it imports. Otherwise these are ordinary modules: `__file__`, tracebacks and
pickling work as they would after a plain import.
"""

import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from dmlsweep.errors import InputError, unknown
from dmlsweep.plugins import opened_files, randomness
from dmlsweep.plugins.references import Snapshot


class _PortableName(str):
    """A module's name that carries the module's snapshot to another process.

    Pickle sends a function as the names of its module and of itself. A worker of joblib or of
    multiprocessing could not import a snapshot by name, but unpickling this name imports it there.
    """

    plugin: Snapshot

    def __reduce__(self) -> tuple[Callable[..., str], tuple[Any, ...]]:
        return _unpickle_name, (str(self), self.plugin)


def _unpickle_name(name: str, plugin: Snapshot) -> str:
    _import_snapshot(plugin)
    return name


class _SnapshotLoader(SourceFileLoader):
    """Runs one file of a snapshot under its real path, so that `__file__` still finds its data."""

    def __init__(self, name: str, plugin: Snapshot, file: str) -> None:
        super().__init__(name, str(Path(plugin["folder"], file)))
        self.plugin = plugin
        self.file = file
        self.text = plugin["sources"][file]

    def get_code(self, fullname: str) -> CodeType:
        # Tracebacks should show the lines that ran, whatever the file holds by then.
        lines = self.text.splitlines(keepends=True)
        linecache.cache[self.path] = (len(self.text), None, lines, self.path)
        return compile(self.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        name = _PortableName(self.name)
        name.plugin = self.plugin
        module.__name__ = name
        with randomness.importing(module, self.file):
            super().exec_module(module)


class _SnapshotFinder:
    """Makes `import` use the loaders that were added to it."""

    def __init__(self) -> None:
        self._loaders: dict[str, _SnapshotLoader] = {}

    def add(self, loader: _SnapshotLoader) -> None:
        previous = self._loaders.get(loader.name, loader)
        if (previous.path, previous.text) != (loader.path, loader.text):
            # The other modules may hold references to the version that this one replaces.
            self.unload()
        self._loaders[loader.name] = loader
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def unload(self) -> None:
        for name in self._loaders:
            sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader = self._loaders.get(name)
        if loader is None:
            return None
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


_finder = _SnapshotFinder()
_modules: dict[str, ModuleType] = {}
# For a module whose import changed the working directory, where to. Its functions run there.
_working_directories: dict[ModuleType, Path] = {}
_import_lock = threading.RLock()


def unload_all(keep_seed: bool = False) -> None:
    """Make each plug-in be imported afresh when it is next needed."""
    _finder.unload()
    _modules.clear()
    _working_directories.clear()
    randomness.forget_modules(keep_seed)


def _import_snapshot(plugin: Snapshot) -> ModuleType:
    """Return the plug-in's module, which is imported once for each version of its sources."""
    # The file's own name may be that of a library.
    name = f"dmlsweep_plugin_{hashlib.sha256(ascii(plugin).encode()).hexdigest()[:16]}"
    with _import_lock:
        if name in _modules:
            return _modules[name]
        for file in plugin["sources"]:
            module_name = name if file == plugin["file"] else _dotted_name(file)
            _finder.add(_SnapshotLoader(module_name, plugin, file))
        start = Path.cwd()
        try:
            with opened_files.watcher.plugin_running():
                module = importlib.import_module(name)
            _modules[name] = module
            if Path.cwd() != start:
                _working_directories[module] = Path.cwd()
        finally:
            os.chdir(start)
        return module


def _dotted_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def load(plugin: Snapshot, name: str) -> Any:
    """Import the plug-in, and return its object of that name."""
    module = _import_snapshot(plugin)
    if not hasattr(module, name):
        raise unknown(f"name in {plugin['file']}:", name, vars(module))
    return getattr(module, name)


def function(plugin: Snapshot, name: str) -> Callable[..., Any]:
    """Like `load`, for an object that must be callable."""
    value = load(plugin, name)
    if callable(value):
        return value
    message = (
        f"{plugin['file']}:{name} must be a function or another callable, "
        f"not {type(value).__name__}"
    )
    if hasattr(value, "fit"):
        message += "; list a learner under `learners`"
    raise InputError(message)


@contextmanager
def calling(plugin: Snapshot) -> Iterator[None]:
    """Wrap one call of the plug-in, so that it leaves nothing behind that affects the next.

    The working directory is restored, and a plug-in that may have cached a random draw is unloaded.
    """
    start = Path.cwd()
    directory = _working_directories.get(_import_snapshot(plugin), start)
    try:
        os.chdir(directory)
        with opened_files.watcher.plugin_running():
            yield
    finally:
        os.chdir(start)
        if randomness.may_have_cached_draws():
            unload_all(keep_seed=True)


def error_location(error: BaseException) -> str | None:
    """The last line of a plug-in that the error passed through, as in "mine.py, line 9"."""
    location = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if isinstance(frame.f_globals.get("__loader__"), _SnapshotLoader):
            location = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return location
