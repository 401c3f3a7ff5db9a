"""The one R process that serves this process's R plug-ins. session.R is its other half."""

import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.plugins import opened_files
from dmlsweep.plugins.r import values
from dmlsweep.plugins.references import Snapshot

# Its input closes when this process ends, however it ends. R and R's children are in its group.
_WATCHDOG = 'read _; rm -rf "$0"; kill -s KILL 0'
# More threads would change the rounding. Messages are in English, so that one can be recognised.
_ENVIRONMENT = {"LANGUAGE": "en"} | dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
# The size of the state of R's Mersenne Twister.
_STATE_WORDS = 624


class RError(Exception):
    """An error in R, or R's end. The message gives the place in the plug-in."""


class _Session:
    """Talks to R over two pipes of its own. What R prints goes to the standard error."""

    def __init__(self) -> None:
        if (rscript := shutil.which("Rscript")) is None:
            raise InputError(
                "an R plug-in needs R, but Rscript is not on the PATH; "
                "install R, or load its module"
            )
        self.loaded: list[Snapshot] = []
        scratch = tempfile.mkdtemp(prefix="dmlsweep-r-")
        (lifeline, self._lifeline), (requests, self._requests) = os.pipe(), os.pipe()
        self._replies, replies = os.pipe()
        try:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, scratch], stdin=lifeline, process_group=0
            )
            self._r = subprocess.Popen(
                [rscript, Path(__file__).with_name("session.R"), str(requests), str(replies)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(requests, replies),
                process_group=self._watchdog.pid,
                env={**os.environ, **_ENVIRONMENT, "TMPDIR": scratch},
            )
        finally:
            for end in (lifeline, requests, replies):
                os.close(end)

    def ask(self, request: list[bytes]) -> Any:
        try:
            with os.fdopen(self._requests, "wb", closefd=False) as pipe:
                pipe.writelines(request)
        except BrokenPipeError:
            raise self._ending() from None
        return values.decode(self._read)

    def _read(self, size: int) -> bytearray:
        content, done = bytearray(size), 0
        waiting = select.poll()
        waiting.register(self._replies, select.POLLIN)
        while done < size:
            # A child of R may hold the pipe open after R has died.
            if waiting.poll(500):
                done += (count := os.readv(self._replies, [memoryview(content)[done:]]))
                if not count:
                    raise self._ending()
            elif self._r.poll() is not None:
                raise self._ending()
        return content

    def _ending(self) -> BaseException:
        """A cancelled job or a lack of memory is no fault of the replication."""
        status = self._r.wait()
        if -status in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            return KeyboardInterrupt()
        if -status == signal.SIGKILL:
            return MemoryError("R was killed, most likely for lack of memory")
        if status < 0:
            return RError(f"R crashed: {signal.strsignal(-status)}")
        return RError(f"R quit with status {status}")

    def release(self) -> None:
        for end in (self._lifeline, self._requests, self._replies):
            os.close(end)

    def close(self) -> None:
        self.release()
        self._r.kill()
        self._r.wait()
        self._watchdog.wait()


_session: _Session | None = None
_turn = threading.RLock()
is_loading = False
# What R has told of itself and of the plug-ins, since `forget`.
versions: dict[str, str] = {}


def stop() -> None:
    """R starts again when it is next needed."""
    global _session
    session, _session = _session, None
    if session is not None:
        session.close()


def forget() -> None:
    stop()
    versions.clear()


def _leave_to_parent() -> None:
    global _session, _turn
    if _session is not None:
        _session.release()
    _session, _turn = None, threading.RLock()


os.register_at_fork(after_in_child=_leave_to_parent)


def _fields(vector: values.Vector) -> dict[str, Any]:
    return dict(zip(vector.names or [], vector.values, strict=True))


def _texts(vector: values.Vector | None) -> list[str]:
    return [] if vector is None else list(vector.values)


def _ask(task: str, **given: Any) -> tuple[Any, list[str]]:
    """The value of one of session.R's tasks, and its warnings."""
    global _session
    request = list(values.encode({"task": task, "directory": str(Path.cwd()), **given}))
    with _turn:
        _session, watch = _session or _Session(), opened_files.watch
        with watch.running():
            try:
                reply = _fields(_session.ask(request))
            except BaseException:
                stop()
                raise
            for kind, note in (("written", watch.wrote), ("read", watch.read)):
                for path in _texts(reply[kind]):
                    note(Path(os.path.normpath(path)))
    if task in ("load", "call"):
        versions.update(_fields(reply["versions"]))
    if reply["problem"] is not None:
        raise _error(**{key: _texts(value) for key, value in _fields(reply["problem"]).items()})
    return reply["value"], _texts(reply["warnings"])


def _error(message: list[str], classes: list[str], place: list[str], calls: list[str]) -> Exception:
    text = " ".join(" ".join(filter(None, message)).split())
    if "infeasible" in classes:
        return InfeasibleError(text)
    if text.startswith(("cannot allocate", "vector memory", "memory exhausted")):
        return MemoryError(f"R {text}")
    error = RError(": ".join([*place, text]))
    if calls:
        error.add_note("\n  ".join(["Calls in R, the most recent last:", *calls]))
    return error


def _ask_briefly(task: str, **given: Any) -> Any:
    """Without leaving R running for a process that may never need it again."""
    with _turn:
        was_running = _session is not None
        try:
            return _ask(task, **given)[0]
        finally:
            if not was_running:
                stop()


@lru_cache(maxsize=64)
def check_syntax(sources: tuple[tuple[str, str], ...]) -> None:
    try:
        _ask_briefly("parse", sources=dict(sources))
    except RError as error:
        raise InputError(f"a plug-in file is not valid R: {error}") from None


def installed(names: Iterable[str]) -> dict[str, str | None]:
    """The version of "R", and of each "R:package"."""
    if not (names := list(names)) or shutil.which("Rscript") is None:
        return dict.fromkeys(names)
    return _fields(_ask_briefly("installed", names=names))


def call(
    frozen: Snapshot, name: str, rng: np.random.Generator, **arguments: Any
) -> tuple[Any, list[str]]:
    """What the function returns and its warnings. `arguments` are those of session.R's task."""
    global is_loading
    # The whole state, as two of some 100,000 seeds of set.seed() would be the same.
    seed = rng.integers(1 - 2**31, 2**31, _STATE_WORDS)
    with _turn:
        if _session is None or frozen not in _session.loaded:
            is_loading = True
            try:
                _ask("load", snapshot=frozen)
            finally:
                is_loading = False
            assert _session is not None
            _session.loaded.append(frozen)
        plugin = _session.loaded.index(frozen) + 1
        return _ask("call", plugin=plugin, name=name, seed=seed, **arguments)
