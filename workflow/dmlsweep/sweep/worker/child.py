"""A forked process that works through tasks, and takes all that it starts with it when it ends."""

import atexit
import faulthandler
import gc
import io
import mmap
import os
import pickle
import select
import signal
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from dmlsweep import plugins
from dmlsweep.errors import InputError
from dmlsweep.sweep.faults import FROM_OUTSIDE

_TRACE_SECONDS = 0.2
_SAMPLE_SECONDS = 0.05
# Quick results are left to gather, as waking up for each would cost as much as computing it.
_GATHER_SECONDS = 0.005
_LOADING_CODE = ("<frozen importlib", f"{os.sep}numba{os.sep}core{os.sep}")
_EXIT_SECONDS = 5
_FRAMES_SHOWN = 8
_LENGTH = struct.Struct("<Q")
_PASSED_ON = (InputError, MemoryError, OSError, KeyboardInterrupt)


class Awaited(NamedTuple):
    """A task's value that the caller must have dealt with before the next task starts."""

    value: Any


class Child:
    """A forked process, in a group of its own with all that it starts.

    The group's leader only waits for this process to go, however it goes, and then kills them all.
    """

    def __init__(
        self, task: Callable[[int], Any], items: Sequence[int], watches_loading: bool
    ) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        watched, self._lifeline = os.pipe()
        self._leader = os.fork()
        if not self._leader:
            _lead(watched, self._lifeline)
        os.close(watched)
        os.setpgid(self._leader, self._leader)
        self._loading = memoryview(mmap.mmap(-1, 8)).cast("d")
        (self._results, results), (self._traces, traces) = os.pipe(), os.pipe()
        self._awaited, self._go_on = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.setpgid(0, self._leader)
                os.close(self._lifeline)
                _prepare(traces, self._loading if watches_loading else None)
                _serve(task, items, results, self._awaited)
                _tidy_up()
            finally:
                os._exit(0)
        for ours, theirs in ((self._results, results), (self._traces, traces)):
            os.set_blocking(ours, False)
            os.close(theirs)
        self._code: int | None = None
        self._unread = bytearray()

    @property
    def loading_seconds(self) -> float:
        return self._loading[0]

    def wait(self, seconds: float) -> None:
        time.sleep(_GATHER_SECONDS)
        _wait_to_read(self._results, seconds)

    def received(self) -> list[Any]:
        self._unread += _available(self._results)
        values = []
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            values.append(pickle.loads(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return values

    def go_on(self) -> None:
        os.write(self._go_on, b".")

    def exit_code(self, options: int = os.WNOHANG) -> int | None:
        """Negative for a signal, and None while it runs."""
        if self._code is None:
            ended, status = os.waitpid(self._pid, options)
            self._code = os.waitstatus_to_exitcode(status) if ended else None
        return self._code

    def wait_for_exit(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)

    def ask_for_trace(self) -> str:
        os.kill(self._pid, signal.SIGUSR2)
        _wait_to_read(self._traces, _EXIT_SECONDS)
        # It is written piece by piece.
        time.sleep(_TRACE_SECONDS)
        return self.trace()

    def trace(self) -> str:
        """The innermost lines of Python, of the thread that was stopped before the others."""
        threads = _available(self._traces).decode(errors="replace").split("\n\n")
        threads.sort(key=lambda thread: "Current thread" not in thread)
        lines = [
            line
            for thread in threads
            if _watch_loading.__name__ not in thread
            for line in thread.splitlines()
            if line.startswith("  File ")
        ]
        return "\n".join([", most recent call first:", *lines[:_FRAMES_SHOWN]]) if lines else ""

    def kill(self) -> None:
        if self._code is None:
            os.kill(self._pid, signal.SIGKILL)
            self.exit_code(options=0)

    def close(self) -> None:
        self.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, signal.SIGKILL)
        os.waitpid(self._leader, 0)
        for descriptor in (self._lifeline, self._results, self._traces, self._awaited, self._go_on):
            os.close(descriptor)


def _wait_to_read(descriptor: int, seconds: float) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    poller.poll(1000 * seconds)


def _available(descriptor: int) -> bytes:
    """What the pipe holds now. One read empties it."""
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return b""


def _lead(watched: int, lifeline: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        for number in FROM_OUTSIDE - {signal.SIGKILL}:
            signal.signal(number, signal.SIG_IGN)
        os.close(lifeline)
        os.read(watched, 1)
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(0)


def _prepare(traces: int, loading: "memoryview[float] | None") -> None:
    """Shed what the child inherited, and have it say where it stands when it crashes."""
    gc.freeze()
    atexit._clear()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # Outside the terminal's own group, touching the terminal would suspend the process.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(traces)
    faulthandler.register(signal.SIGUSR2, traces)
    if loading is not None:
        threading.Thread(target=_watch_loading, args=[loading], daemon=True).start()


def _watch_loading(seconds: "memoryview[float]") -> None:
    """Add up the time that imports and compiling take, which only a job's first task pays."""
    main, before = threading.main_thread().ident or 0, time.monotonic()
    while True:
        time.sleep(_SAMPLE_SECONDS)
        now = time.monotonic()
        stack = traceback.walk_stack(sys._current_frames()[main])
        files = (frame.f_code.co_filename for frame, _ in stack)
        if plugins.is_loading() or any(part in file for file in files for part in _LOADING_CODE):
            seconds[0] += now - before
        before = now


def _serve(task: Callable[[int], Any], items: Sequence[int], results: int, awaited: int) -> None:
    with os.fdopen(results, "wb") as pipe:

        def send(value: Any) -> None:
            message = pickle.dumps(value)
            pipe.write(_LENGTH.pack(len(message)) + message)
            pipe.flush()

        try:
            for item in items:
                send(value := task(item))
                if isinstance(value, Awaited):
                    os.read(awaited, 1)
        except BaseException as error:
            # Of a plain type, as the parent may be unable to import the error's own.
            kind = next((each for each in _PASSED_ON if isinstance(error, each)), None)
            send(
                kind(str(error)) if kind else InputError("".join(traceback.format_exception(error)))
            )


def _tidy_up() -> None:
    """What the interpreter would do for a plug-in at its exit."""
    plugins.stop_helpers()
    atexit._run_exitfuncs()
    files = [
        each for each in gc.get_objects() if type(each) in (io.TextIOWrapper, io.BufferedWriter)
    ]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(ValueError, OSError):
            file.flush()
