"""Runs tasks in a child process, so that a crash or a hang costs one of them and no more."""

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
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple, NoReturn

from dmlsweep import plugins
from dmlsweep.errors import InputError
from dmlsweep.sweep.faults import FROM_OUTSIDE

_TICK_SECONDS = 0.2
# Quick results are left to gather, as waking up for each would cost as much as computing it.
_GATHER_SECONDS = 0.005
# Importing and compiling don't count towards a limit, up to this much in one task.
_LONGEST_LOADING_SECONDS = 300
_LOADING_CODE = ("<frozen importlib", f"{os.sep}numba{os.sep}core{os.sep}")
_EXIT_SECONDS = 5
_FRAMES_SHOWN = 8
_LENGTH = struct.Struct("<Q")
_PASSED_ON = (InputError, MemoryError, OSError, KeyboardInterrupt)


class Done(NamedTuple):
    item: int
    value: Any


class Awaited(NamedTuple):
    """A task's value that the caller must have dealt with before the next task starts."""

    value: Any


class Running(NamedTuple):
    item: int
    seconds: float


class Lost(NamedTuple):
    """The task crashed, or ran past the limit. `error` ends with where it stood."""

    item: int
    seconds: float
    error: str
    timed_out: bool


def run_each(
    task: Callable[[int], Any],
    items: Sequence[int],
    limit: float | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[Done | Running | Lost, None, None]:
    """Each item's end in order, and several times a second the item that is being waited for.

    What `task` raises is raised here. So is a signal from outside: SIGKILL as a MemoryError, and
    the others as a KeyboardInterrupt, as is `should_stop`. Close the iterator to end the child.
    """
    left = deque(items)
    while left:
        with closing(_Child(task, left, watches_loading=limit is not None)) as child:
            yield from _follow(child, left, limit, should_stop)


def _follow(
    child: "_Child", left: deque[int], limit: float | None, should_stop: Callable[[], bool]
) -> Iterator[Done | Running | Lost]:
    """Until `left` is empty or the child is gone."""
    waited, loading_before = 0.0, 0.0
    while left:
        start = time.monotonic()
        child.wait(_TICK_SECONDS)
        # Time in which the whole job was suspended is not the task's.
        waited += min(time.monotonic() - start, 5 * _TICK_SECONDS)
        if stopping := should_stop():
            child.kill()
        code = child.exit_code()
        values = child.received()
        for value in values:
            if isinstance(value, BaseException):
                raise value
            yield Done(left.popleft(), value.value if isinstance(value, Awaited) else value)
            if isinstance(value, Awaited):
                child.go_on()
        if stopping:
            raise KeyboardInterrupt
        if values:
            waited, loading_before = 0.0, child.loading_seconds
        if not left:
            child.wait_for_exit()
        elif code is not None:
            yield Lost(left[0], waited, _crash(code, left.popleft()) + child.trace(), False)
            return
        elif not values:
            loading = min(child.loading_seconds - loading_before, _LONGEST_LOADING_SECONDS)
            if limit is not None and waited - loading > limit:
                error = f"Timeout: still running after timeout_seconds = {limit:g}"
                trace = child.ask_for_trace()
                child.kill()
                yield Lost(left.popleft(), waited, error + trace, True)
                return
            yield Running(left[0], waited)


def _crash(code: int, item: int) -> str:
    if code == -signal.SIGKILL:
        print(f"Replication {item} was killed, most likely out of memory.", file=sys.stderr)
        raise MemoryError
    if -code in FROM_OUTSIDE:
        print(f"Replication {item} was stopped: {signal.strsignal(-code)}.", file=sys.stderr)
        raise KeyboardInterrupt
    if code >= 0:
        return f"Crash: the process exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"Crash: the process died of {name} ({signal.strsignal(-code)})"


class _Child:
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
        time.sleep(_TICK_SECONDS)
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
        time.sleep(_TICK_SECONDS / 4)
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
