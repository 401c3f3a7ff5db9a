"""Records which of the user's files a plug-in reads, so that editing one counts as editing code.

An audit hook (`sys.addaudithook`) reports each file that Python opens while a plug-in runs, and
session.R reports those that R opens. A file that is read is hashed, and the hash is stored with the
results. Left out are installed libraries, the plug-in's sources, which its snapshot covers, and
files that the plug-in writes, which are its output or its scratch.
"""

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

from dmlsweep.core import files
from dmlsweep.plugins.references import Snapshot

# Stands for the hash of a file that a plug-in tried to open, and that is not there.
ABSENT = "absent"

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/lib", "/usr/lib", "/usr/lib64", "/usr/share")
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_SPAWN_EVENTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
_EVENTS = {"open", "os.rename", "sqlite3.connect", *_SPAWN_EVENTS}
# A file's times come from a clock that may lag by a tick.
_TICK_NS = 10_000_000


def hash_or_absent(path: str | Path) -> str:
    """The file's hash, or ABSENT if there is no such file."""
    try:
        return files.file_hash(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ABSENT


@cache
def _installed_folders() -> tuple[str, ...]:
    """`sys.prefix` is not among them, as a virtual environment may be the project's folder."""
    folders: list[str | Path] = [
        *_SYSTEM_FOLDERS,
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *(Path(prefix, "share") for prefix in (sys.prefix, sys.base_prefix)),
        *(Path(name).expanduser() for name in ("~/.cache", "~/.config", "~/.matplotlib")),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    ]
    return tuple(f"{Path(folder)}/" for folder in folders)


def _is_installed(path: Path) -> bool:
    """Whether the file belongs to the system, to a library or to numba's cache."""
    if str(path).startswith(_installed_folders()):
        return True
    endings = ("site-packages", "dist-packages", ".dist-info", ".egg-info", ".nbi", ".nbc")
    if any(part.endswith(endings) for part in path.parts):
        return True
    for root in map(os.path.abspath, sys.path):
        if path.parent.is_relative_to(root):
            package = path.relative_to(root).parts[0].removesuffix(".py")
            if package in _packages_in(root):
                return True
    return False


@cache
def _packages_in(root: str) -> set[str]:
    """The packages installed in a folder of any name, as by `pip install --target`."""
    names = set()
    for record in Path(root).glob("*.dist-info"):
        names.add(record.name.partition("-")[0])
        names.update(file.parts[0] for file in Distribution.at(record).files or ())
    return {name.removesuffix(".py") for name in names}


def _fingerprint(path: Path) -> tuple[int, ...]:
    """A tuple that changes when the file does, and ends with the time of that. () if missing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


class FileWatcher:
    """Keeps the hashes of the files that these plug-ins have read since they were pinned."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        self._project = Path.cwd()
        self._sources: set[str] = set()
        for plugin in snapshots:
            self._sources.update(str(Path(plugin["folder"], file)) for file in plugin["sources"])
        self._hashes: dict[Path, str] = {}
        self._fingerprints: dict[Path, tuple[int, ...]] = {}
        self._written: set[Path] = set()
        # The files that the call under way was the first to read, and those it opened read-write.
        self._first_read: set[Path] = set()
        self._writable: set[Path] = set()
        self._active_calls = 0
        # A file that changed after the call started, less the slack, is the call's own work.
        self._started_ns = 0
        self._slack_ns = 0
        self._hook = threading.local()

    def hashes(self) -> dict[str, str]:
        """Paths inside the working directory are relative to it, so that the project may move."""
        return {
            str(
                path.relative_to(self._project) if path.is_relative_to(self._project) else path
            ): digest
            for path, digest in self._hashes.items()
        }

    @contextmanager
    def plugin_running(self) -> Iterator[None]:
        """Attribute the files that are opened in this block to a plug-in."""
        if not self._active_calls:
            self._started_ns = time.time_ns()
            self._slack_ns = 0
        self._active_calls += 1
        try:
            yield
        finally:
            self._active_calls -= 1
            # A file that appeared, vanished or changed during the call was written by it.
            while self._first_read and not self._active_calls:
                path = self._first_read.pop()
                if path.exists() == (self._hashes.get(path) == ABSENT):
                    self.record_write(path)
            while self._writable and not self._active_calls:
                path = self._writable.pop()
                if self._fingerprints.get(path) != _fingerprint(path):
                    self.record_write(path)

    def record_write(self, path: Path) -> None:
        """What a plug-in writes is its output or its scratch, and never an input."""
        self._written.add(path)
        self._hashes.pop(path, None)

    def record_read(self, path: Path, even_if_absent: bool = False) -> None:
        """Hash the file, if it is an input.

        A missing file can be one: a plug-in that does without it may give other numbers with it.
        """
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            path = Path(source_from_cache(str(path)))
        if not self._sources or str(path) in self._sources or path in self._written:
            return
        if _is_installed(path) or not (path.is_file() or (even_if_absent and not path.exists())):
            return
        fingerprint = _fingerprint(path)
        earliest = self._started_ns - self._slack_ns
        made_by_this_call = bool(fingerprint) and earliest <= fingerprint[-1] <= time.time_ns()
        if self._fingerprints.get(path) == fingerprint or (
            self._active_calls and made_by_this_call
        ):
            return
        if path not in self._hashes:
            self._first_read.add(path)
        with self._hook_paused():
            self._hashes[path] = hash_or_absent(path)
            self._fingerprints[path] = fingerprint

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._sources or getattr(self._hook, "paused", False) or not self._in_plugin():
            return
        if event in _SPAWN_EVENTS:
            # Another process may write files, which only their times will show.
            self._slack_ns = _TICK_NS
            return
        name = arguments[1] if event == "os.rename" else arguments[0]
        # For a bad path, the audited call goes on to raise its own error.
        with suppress(OSError, ValueError, TypeError):
            path = Path(os.path.normpath(Path(os.fsdecode(name)).absolute()))
            flags = arguments[2] if event == "open" else os.O_RDWR
            if event == "os.rename" or flags & _WRITE_FLAGS:
                self.record_write(path)
                return
            self.record_read(path, even_if_absent=not flags & os.O_RDWR)
            if flags & os.O_RDWR and path in self._hashes:
                self._writable.add(path)

    def _in_plugin(self) -> bool:
        """The stack is searched too, as a learner's methods run outside `plugin_running`."""
        frames = traceback.walk_stack(sys._getframe())
        return self._active_calls > 0 or any(
            frame.f_code.co_filename in self._sources for frame, _ in frames
        )

    @contextmanager
    def _hook_paused(self) -> Iterator[None]:
        self._hook.paused = True
        try:
            yield
        finally:
            self._hook.paused = False


watcher = FileWatcher(())


def start_watching(snapshots: Collection[Snapshot]) -> None:
    global watcher
    watcher = FileWatcher(snapshots)
    if snapshots:
        _install_hooks()


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        watcher.on_audit_event(event, arguments)


@cache
def _install_hooks() -> None:
    """This runs once, as an audit hook cannot be removed."""
    sys.addaudithook(_audit_hook)
    # Arrow opens files in C++, also for pandas.read_parquet, and so raises no audit event.
    from pyarrow import csv, feather, parquet

    for owner, name in ((parquet, "read_table"), (feather, "read_table"), (csv, "read_csv")):
        setattr(owner, name, _audited(getattr(owner, name)))
    parquet.ParquetFile.__init__ = _audited(parquet.ParquetFile.__init__)


def _audited(reader: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap one of Arrow's readers, so that it reports its file as `open` would."""

    @wraps(reader)
    def audited_reader(*arguments: Any, **keywords: Any) -> Any:
        for path in (*arguments[:2], keywords.get("source")):
            if isinstance(path, str | os.PathLike):
                watcher.on_audit_event("open", (path, "r", os.O_RDONLY))
        return reader(*arguments, **keywords)

    return audited_reader
