"""Starts and talks to the one R process that runs all of this process's R plug-ins.

Starting R and loading its packages costs more than most replications, so R is kept between calls.
Each request names one of the tasks in session.R ("parse", "installed", "load" or "call"), and gets
one reply. If R dies, the call under way fails and the next one starts R again.
"""

import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.plugins import opened_files
from dmlsweep.plugins.r import values
from dmlsweep.plugins.references import Snapshot

# A shell script that leads R's process group. Its input closes when this process ends, however it
# ends. It then removes R's temporary folder, and kills R and all that R started.
_WATCHDOG = 'read _; rm -rf "$0"; kill -s KILL 0'
_ENVIRONMENT = {
    # So that `_to_exception` can recognise the messages for a lack of memory.
    "LANGUAGE": "en",
    # More threads would change the rounding.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
# The state of R's Mersenne Twister is this many 32-bit integers.
_GENERATOR_STATE_SIZE = 624
# How often to check that R is alive, while waiting for its reply.
_POLL_MILLISECONDS = 500


class RError(Exception):
    """R raised an error, or ended. The message says where in the plug-in, if that is known."""


class _RProcess:
    """A running R, reached over two pipes. What it prints goes to the standard error."""

    def __init__(self) -> None:
        rscript = shutil.which("Rscript")
        if rscript is None:
            raise InputError(
                "an R plug-in needs R, but Rscript is not on the PATH; "
                "install R, or load its module"
            )
        # In the order of loading, by which session.R knows them.
        self.loaded_plugins: list[Snapshot] = []
        scratch = tempfile.mkdtemp(prefix="dmlsweep-r-")
        watchdog_input, self._keepalive = os.pipe()
        r_input, self._requests = os.pipe()
        self._replies, r_output = os.pipe()
        try:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, scratch], stdin=watchdog_input, process_group=0
            )
            self._r = subprocess.Popen(
                [rscript, Path(__file__).with_name("session.R"), str(r_input), str(r_output)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(r_input, r_output),
                process_group=self._watchdog.pid,
                env={**os.environ, **_ENVIRONMENT, "TMPDIR": scratch},
            )
        finally:
            for descriptor in (watchdog_input, r_input, r_output):
                os.close(descriptor)

    def exchange(self, request: list[bytes]) -> values.RVector:
        """Send an encoded request, and return the decoded reply."""
        try:
            with os.fdopen(self._requests, "wb", closefd=False) as pipe:
                pipe.writelines(request)
        except BrokenPipeError:
            raise self._exit_as_exception() from None
        return values.decode(self._read_exactly)

    def _read_exactly(self, size: int) -> bytearray:
        content = bytearray(size)
        filled = 0
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        while filled < size:
            if poller.poll(_POLL_MILLISECONDS):
                count = os.readv(self._replies, [memoryview(content)[filled:]])
                if count == 0:
                    raise self._exit_as_exception()
                filled += count
            elif self._r.poll() is not None:
                # R has died, but one of its children holds the pipe open.
                raise self._exit_as_exception()
        return content

    def _exit_as_exception(self) -> BaseException:
        """Only an RError is the replication's failure. The other types end the job."""
        status = self._r.wait()
        if -status in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            return KeyboardInterrupt()
        if -status == signal.SIGKILL:
            return MemoryError("R was killed, most likely for lack of memory")
        if status < 0:
            return RError(f"R crashed: {signal.strsignal(-status)}")
        return RError(f"R quit with status {status}")

    def close_pipes(self) -> None:
        for descriptor in (self._keepalive, self._requests, self._replies):
            os.close(descriptor)

    def kill(self) -> None:
        self.close_pipes()
        self._r.kill()
        self._r.wait()
        self._watchdog.wait()


_process: _RProcess | None = None
# R serves one request at a time, and multiple imputation calls a plug-in on several threads.
_lock = threading.RLock()
# Whether R is running a plug-in's top-level code.
is_loading = False
# The version of "R", and of each "R:package" that plug-ins have loaded since `reset`.
versions: dict[str, str] = {}


def stop() -> None:
    """End R. It starts again when it is next needed."""
    global _process
    running = _process
    _process = None
    if running is not None:
        running.kill()


def reset() -> None:
    stop()
    versions.clear()


def _detach_after_fork() -> None:
    """The parent keeps its R, and a forked child starts another if it needs one."""
    global _process, _lock
    if _process is not None:
        _process.close_pipes()
    _process = None
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_detach_after_fork)


def _to_dict(vector: values.RVector) -> dict[str, Any]:
    return dict(zip(vector.names or [], vector.values, strict=True))


def _to_strings(vector: values.RVector | None) -> list[str]:
    return [] if vector is None else list(vector.values)


def _run_task(task: str, **arguments: Any) -> tuple[Any, list[str]]:
    """Run one of session.R's tasks, and return its value and its warnings."""
    global _process
    request = list(values.encode({"task": task, "directory": str(Path.cwd()), **arguments}))
    with _lock:
        if _process is None:
            _process = _RProcess()
        watcher = opened_files.watcher
        with watcher.plugin_running():
            try:
                reply = _to_dict(_process.exchange(request))
            except BaseException:
                # Half a message may be left in the pipes.
                stop()
                raise
            for path in _to_strings(reply["written"]):
                watcher.record_write(Path(os.path.normpath(path)))
            for path in _to_strings(reply["read"]):
                watcher.record_read(Path(os.path.normpath(path)))
    if task in ("load", "call"):
        versions.update(_to_dict(reply["versions"]))
    if reply["error"] is not None:
        raise _to_exception(reply["error"])
    return reply["value"], _to_strings(reply["warnings"])


def _to_exception(condition: values.RVector) -> Exception:
    """Convert session.R's account of an error."""
    parts = {name: _to_strings(value) for name, value in _to_dict(condition).items()}
    text = " ".join(part for part in parts["message"] if part)
    message = " ".join(text.split())
    if "infeasible" in parts["classes"]:
        return InfeasibleError(message)
    if message.startswith(("cannot allocate", "vector memory", "memory exhausted")):
        return MemoryError(f"R {message}")
    error = RError(": ".join([*parts["location"], message]))
    if parts["calls"]:
        error.add_note("\n  ".join(["Calls in R, the most recent last:", *parts["calls"]]))
    return error


def _query(task: str, **arguments: Any) -> Any:
    """Return a task's value, and do not leave R running if it was started only for this."""
    with _lock:
        was_running = _process is not None
        try:
            value, _ = _run_task(task, **arguments)
            return value
        finally:
            if not was_running:
                stop()


@lru_cache(maxsize=64)
def check_syntax(sources: tuple[tuple[str, str], ...]) -> None:
    """Have R parse each (file, text), and refuse what it cannot."""
    try:
        _query("parse", sources=dict(sources))
    except RError as error:
        raise InputError(f"a plug-in file is not valid R: {error}") from None


def installed_versions(names: list[str]) -> dict[str, str | None]:
    """The version of "R" and of each "R:package", or None for one that is not installed."""
    if not names or shutil.which("Rscript") is None:
        return dict.fromkeys(names)
    return _to_dict(_query("installed", names=names))


def call(
    plugin: Snapshot, name: str, rng: np.random.Generator, **arguments: Any
) -> tuple[Any, list[str]]:
    """Call the plug-in's function `name`, and return its value and its warnings.

    `arguments` are `options`, and for an estimator also `data` and `level`.
    """
    global is_loading
    # set.seed() takes 32 bits, so two of some 100,000 replications would share their draws.
    # The generator's whole state is drawn instead. R reserves −2³¹ for NA.
    seed = rng.integers(1 - 2**31, 2**31, _GENERATOR_STATE_SIZE)
    with _lock:
        if _process is None or plugin not in _process.loaded_plugins:
            is_loading = True
            try:
                _run_task("load", snapshot=plugin)
            finally:
                is_loading = False
            assert _process is not None
            _process.loaded_plugins.append(plugin)
        number = _process.loaded_plugins.index(plugin) + 1
        return _run_task("call", plugin=number, name=name, seed=seed, **arguments)
