"""Notes which of the user's files a plug-in reads, so that they count as its code does."""

import hashlib
import os
import site
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib.metadata import Distribution
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from dmlsweep.plugins.references import Snapshot

# In place of the hash of a file that a plug-in tried to open, and that is not there.
ABSENT = "absent"

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/lib", "/usr/lib", "/usr/lib64", "/usr/share")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_SPAWNING = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
_EVENTS = {"open", "os.rename", "sqlite3.connect", *_SPAWNING}
# A file's times come from a clock that may lag by a tick.
_TICK_NS = 10_000_000


def file_hash(path: str | Path) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ABSENT


@cache
def _installed_folders() -> tuple[str, ...]:
    """Not the whole prefix: a virtual environment may be the project's own folder."""
    folders: list[str | Path] = [
        *_SYSTEM,
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *(Path(prefix, "share") for prefix in (sys.prefix, sys.base_prefix)),
        *(Path(name).expanduser() for name in ("~/.cache", "~/.config", "~/.matplotlib")),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    ]
    return tuple(f"{Path(folder)}/" for folder in folders)


def _is_installed(path: Path) -> bool:
    kinds = ("site-packages", "dist-packages", ".dist-info", ".egg-info", ".nbi", ".nbc")
    if str(path).startswith(_installed_folders()) or any(p.endswith(kinds) for p in path.parts):
        return True
    roots = (root for root in map(os.path.abspath, sys.path) if path.parent.is_relative_to(root))
    return any(
        path.relative_to(root).parts[0].removesuffix(".py") in _packages_in(root) for root in roots
    )


@cache
def _packages_in(root: str) -> set[str]:
    """Those installed in a folder of any name, as by `pip install --target`."""
    names = set()
    for record in Path(root).glob("*.dist-info"):
        names.add(record.name.partition("-")[0])
        names.update(file.parts[0] for file in Distribution.at(record).files or ())
    return {name.removesuffix(".py") for name in names}


def _state(path: Path) -> tuple[int, ...]:
    """Empty for a missing file. It ends with the time of the last change."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


class Watch:
    """The files read since these plug-ins were pinned."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        self._home = Path.cwd()
        self._sources = {str(Path(s["folder"], file)) for s in snapshots for file in s["sources"]}
        self._hashes: dict[Path, str] = {}
        self._states: dict[Path, tuple[int, ...]] = {}
        self._written: set[Path] = set()
        # Of the call under way: the files first read, and those opened to read and to write.
        self._new: set[Path] = set()
        self._writable: set[Path] = set()
        self._calls, self._started, self._slack = 0, 0, 0
        self._noting = threading.local()

    def files(self) -> dict[str, str]:
        """By paths from the working directory, if inside it, so that the project may move."""
        return {
            str(path.relative_to(self._home) if path.is_relative_to(self._home) else path): digest
            for path, digest in self._hashes.items()
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self._calls:
            self._started, self._slack = time.time_ns(), 0
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            while self._new and not self._calls:
                path = self._new.pop()
                if path.exists() == (self._hashes.get(path) == ABSENT):
                    self.wrote(path)
            while self._writable and not self._calls:
                if self._states.get(path := self._writable.pop()) != _state(path):
                    self.wrote(path)

    def wrote(self, path: Path) -> None:
        """What a plug-in writes is its output or its scratch, and never an input."""
        self._written.add(path)
        self._hashes.pop(path, None)

    def read(self, path: Path, even_if_absent: bool = False) -> None:
        """A plug-in that does without a missing file may give other numbers once it is there."""
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            path = Path(source_from_cache(str(path)))
        if not self._sources or str(path) in self._sources or path in self._written:
            return
        if _is_installed(path) or not (path.is_file() or (even_if_absent and not path.exists())):
            return
        state = _state(path)
        made_by_this_call = state and self._started - self._slack <= state[-1] <= time.time_ns()
        if self._states.get(path) == state or (self._calls and made_by_this_call):
            return
        if path not in self._hashes:
            self._new.add(path)
        with self._unheard():
            self._hashes[path], self._states[path] = file_hash(path), state

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._sources or getattr(self._noting, "now", False) or not self._in_plugin():
            return
        if event in _SPAWNING:
            self._slack = _TICK_NS
            return
        name = arguments[1] if event == "os.rename" else arguments[0]
        # The call that was heard goes on to raise its own error.
        with suppress(OSError, ValueError, TypeError):
            path = Path(os.path.normpath(Path(os.fsdecode(name)).absolute()))
            flags = arguments[2] if event == "open" else os.O_RDWR
            if event == "os.rename" or flags & _WRITING:
                self.wrote(path)
                return
            self.read(path, even_if_absent=not flags & os.O_RDWR)
            if flags & os.O_RDWR and path in self._hashes:
                self._writable.add(path)

    def _in_plugin(self) -> bool:
        """A learner's own methods are called from outside any `running`."""
        frames = traceback.walk_stack(sys._getframe())
        return self._calls > 0 or any(f.f_code.co_filename in self._sources for f, _ in frames)

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        self._noting.now = True
        try:
            yield
        finally:
            self._noting.now = False


watch = Watch(())


def start(snapshots: Collection[Snapshot]) -> None:
    global watch
    watch = Watch(snapshots)
    if snapshots:
        _listen()


@cache
def _listen() -> None:
    """Once, as an audit hook cannot be removed."""
    sys.addaudithook(lambda event, given: watch.hear(event, given) if event in _EVENTS else None)
    # Arrow opens files in C++, also for pandas.read_parquet, and so raises no audit event.
    from pyarrow import csv, feather, parquet

    for owner, name in ((parquet, "read_table"), (feather, "read_table"), (csv, "read_csv")):
        setattr(owner, name, _announcing(getattr(owner, name)))
    parquet.ParquetFile.__init__ = _announcing(parquet.ParquetFile.__init__)


def _announcing(reader: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reader)
    def announced(*arguments: Any, **named: Any) -> Any:
        for path in (*arguments[:2], named.get("source")):
            if isinstance(path, str | os.PathLike):
                watch.hear("open", (path, "r", os.O_RDONLY))
        return reader(*arguments, **named)

    return announced
