"""Runs a Python plug-in from its snapshot."""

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
    """A module's name that brings the module along to another process.

    Pickle sends a function as the names of its module and of itself. A worker of joblib or of
    multiprocessing could not import a snapshot by name, but unpickling this name runs it there.
    """

    frozen: Snapshot

    def __reduce__(self) -> tuple[Callable[..., str], tuple[Any, ...]]:
        return _arrive, (str(self), self.frozen)


def _arrive(name: str, frozen: Snapshot) -> str:
    _run(frozen)
    return name


class _SnapshotLoader(SourceFileLoader):
    """Runs saved text under its file's real path, so that `__file__` still finds its data."""

    def __init__(self, name: str, frozen: Snapshot, file: str) -> None:
        super().__init__(name, str(Path(frozen["folder"], file)))
        self.frozen, self.file, self.text = frozen, file, frozen["sources"][file]

    def get_code(self, fullname: str) -> CodeType:
        # Tracebacks should show the lines that ran.
        linecache.cache[self.path] = (len(self.text), None, self.text.splitlines(True), self.path)
        return compile(self.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        module.__name__ = name = _PortableName(self.name)
        name.frozen = self.frozen
        with randomness.importing(module, self.file):
            super().exec_module(module)

    def spec(self) -> ModuleSpec:
        spec = importlib.util.spec_from_file_location(self.name, self.path, loader=self)
        assert spec is not None
        return spec


class _Finder:
    """An import finder for plug-ins and the modules beside them."""

    def __init__(self) -> None:
        self.loaders: dict[str, _SnapshotLoader] = {}

    def add(self, loader: _SnapshotLoader) -> None:
        former = self.loaders.get(loader.name, loader)
        if (former.path, former.text) != (loader.path, loader.text):
            # The others may hold references to the version that this one replaces.
            self.unload()
        self.loaders[loader.name] = loader
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def unload(self) -> None:
        for name in self.loaders:
            sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return self.loaders[name].spec() if name in self.loaders else None


_finder = _Finder()
_modules: dict[str, ModuleType] = {}
# Where a module's import changed directory to. Its functions expect to run there.
_directories: dict[ModuleType, Path] = {}
_loading = threading.RLock()


def forget(keep_seed: bool = False) -> None:
    """Each file runs again when it is next needed."""
    _finder.unload()
    _modules.clear()
    _directories.clear()
    randomness.forget(keep_seed)


def _run(frozen: Snapshot) -> ModuleType:
    """Once for each version of the file."""
    # Not the file's own name, which may be that of a library.
    name = f"dmlsweep_plugin_{hashlib.sha256(ascii(frozen).encode()).hexdigest()[:16]}"
    with _loading:
        if name not in _modules:
            for file in frozen["sources"]:
                dotted = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                _finder.add(
                    _SnapshotLoader(name if file == frozen["file"] else dotted, frozen, file)
                )
            home = Path.cwd()
            try:
                with opened_files.watch.running():
                    module = _modules[name] = importlib.import_module(name)
                if Path.cwd() != home:
                    _directories[module] = Path.cwd()
            finally:
                os.chdir(home)
        return _modules[name]


def load(frozen: Snapshot, name: str) -> Any:
    module = _run(frozen)
    if not hasattr(module, name):
        raise unknown(f"name in {frozen['file']}:", name, vars(module))
    return getattr(module, name)


def function(frozen: Snapshot, name: str) -> Callable[..., Any]:
    found = load(frozen, name)
    if not callable(found):
        hint = "; list a learner under `learners`" * hasattr(found, "fit")
        raise InputError(
            f"{frozen['file']}:{name} must be a function or another callable, "
            f"not {type(found).__name__}{hint}"
        )
    return found


@contextmanager
def calling(frozen: Snapshot) -> Iterator[None]:
    """Keep what one call does to the process from the next."""
    home, directory = Path.cwd(), _directories.get(_run(frozen))
    try:
        os.chdir(directory or home)
        with opened_files.watch.running():
            yield
    finally:
        os.chdir(home)
        if randomness.may_have_cached_draws():
            forget(keep_seed=True)


def place_of(error: BaseException) -> str:
    """The last line of a plug-in that the error passed through, if any."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if isinstance(frame.f_globals.get("__loader__"), _SnapshotLoader)
    ]
    return "".join(places[-1:])
