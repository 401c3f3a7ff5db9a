"""A forked process that runs tasks and sends their results back. supervisor.py drives it.

Nothing that a task starts, such as R or joblib's workers, may outlive the job, even if the job is
killed by SIGKILL. So two processes are forked, into a new process group:

    job ─┬─ watchdog   leads the group. It kills the group when its pipe from the job closes.
         └─ child      runs the tasks, and pickles each result into a pipe.

The child writes its Python stack to a further pipe when it crashes, or on SIGUSR2.
"""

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
from dmlsweep.sweep.faults import EXTERNAL_SIGNALS

# Quick results are left to gather for this long, as waking for each costs as much as computing it.
_GATHER_SECONDS = 0.005
# How long the child may take to exit after its last task, or to start writing its stack.
_RESPONSE_SECONDS = 5
# The stack is written piece by piece, and is complete after this long.
_STACK_WRITING_SECONDS = 0.2
# An error message shows this many frames of it.
_FRAMES_SHOWN = 8
# How often the child checks whether it is importing or compiling.
_SAMPLE_SECONDS = 0.05
# It is, if a frame's file name holds one of these.
_LOADING_FILES = ("<frozen importlib", f"{os.sep}numba{os.sep}core{os.sep}")
# Each message in the pipe of results starts with its length.
_LENGTH = struct.Struct("<Q")
# The types of error that keep their meaning when they are raised again in the parent.
_FORWARDED_ERRORS = (InputError, MemoryError, OSError, KeyboardInterrupt)


class Awaited(NamedTuple):
    """Wraps a task's result that the parent must deal with before the next task starts."""

    value: Any


class ChildProcess:
    """The parent's handle on a child that calls `task` on each of `items` in turn."""

    def __init__(
        self, task: Callable[[int], Any], items: Sequence[int], times_loading: bool
    ) -> None:
        # Or the forks would write what is buffered once more.
        sys.stdout.flush()
        sys.stderr.flush()
        self._watchdog_pid, self._keepalive = _start_watchdog()
        # One float, in memory that is shared with the child.
        self._loading_seconds = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._results, results_writer = os.pipe()
        self._stacks, stacks_writer = os.pipe()
        self._resume_reader, self._resume_writer = os.pipe()

        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setpgid(0, self._watchdog_pid)
                os.close(self._keepalive)
                _prepare_child(stacks_writer)
                if times_loading:
                    threading.Thread(
                        target=_time_loading, args=[self._loading_seconds], daemon=True
                    ).start()
                _run_tasks(task, items, results_writer, self._resume_reader)
                _run_exit_handlers()
            finally:
                os._exit(0)

        os.close(results_writer)
        os.close(stacks_writer)
        os.set_blocking(self._results, False)
        os.set_blocking(self._stacks, False)
        self._exit_code: int | None = None
        self._unread = bytearray()

    @property
    def loading_seconds(self) -> float:
        """The time that the child has spent importing and compiling, if `times_loading`."""
        return self._loading_seconds[0]

    def wait_for_results(self, seconds: float) -> None:
        time.sleep(_GATHER_SECONDS)
        _wait_until_readable(self._results, seconds)

    def take_results(self) -> list[Any]:
        """The results that have arrived whole since the last call. The last may be an error."""
        self._unread += _read_available(self._results)
        results = []
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            results.append(pickle.loads(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return results

    def resume(self) -> None:
        """Let the child go on after an `Awaited` result."""
        os.write(self._resume_writer, b".")

    def exit_code(self) -> int | None:
        """None while the child runs, and minus the signal's number if it was killed."""
        if self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid != 0:
                self._exit_code = os.waitstatus_to_exitcode(status)
        return self._exit_code

    def wait_for_exit(self) -> None:
        deadline = time.monotonic() + _RESPONSE_SECONDS
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)

    def request_stack(self) -> str:
        """Make the running child write its stack, and return that as `read_stack` does."""
        os.kill(self._pid, signal.SIGUSR2)
        _wait_until_readable(self._stacks, _RESPONSE_SECONDS)
        time.sleep(_STACK_WRITING_SECONDS)
        return self.read_stack()

    def read_stack(self) -> str:
        """The innermost frames that the child wrote, worded as the end of an error message."""
        threads = _read_available(self._stacks).decode(errors="replace").split("\n\n")
        # The thread that crashed, or got the signal, comes first.
        threads.sort(key=lambda thread: "Current thread" not in thread)
        frames = []
        for thread in threads:
            if _time_loading.__name__ not in thread:
                frames += [line for line in thread.splitlines() if line.startswith("  File ")]
        if not frames:
            return ""
        return "\n".join([", most recent call first:", *frames[:_FRAMES_SHOWN]])

    def kill(self) -> None:
        if self._exit_code is None:
            os.kill(self._pid, signal.SIGKILL)
            _, status = os.waitpid(self._pid, 0)
            self._exit_code = os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        """Kill the child and all that it started."""
        self.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog_pid, signal.SIGKILL)
        os.waitpid(self._watchdog_pid, 0)
        for descriptor in (
            self._keepalive,
            self._results,
            self._stacks,
            self._resume_reader,
            self._resume_writer,
        ):
            os.close(descriptor)


def _wait_until_readable(descriptor: int, seconds: float) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    poller.poll(1000 * seconds)


def _read_available(descriptor: int) -> bytes:
    """Read without waiting. A pipe holds no more than this one read asks for."""
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return b""


def _start_watchdog() -> tuple[int, int]:
    """Return its process ID, which is also its group's, and the descriptor that keeps it alive."""
    reader, keepalive = os.pipe()
    pid = os.fork()
    if pid == 0:
        _run_watchdog(reader, keepalive)
    os.close(reader)
    # The watchdog does this too, but the group must exist before the child joins it.
    os.setpgid(pid, pid)
    return pid, keepalive


def _run_watchdog(reader: int, keepalive: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        for number in EXTERNAL_SIGNALS - {signal.SIGKILL}:
            signal.signal(number, signal.SIG_IGN)
        os.close(keepalive)
        # Nothing is ever written, so this returns when the parent has ended.
        os.read(reader, 1)
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(0)


# ---- In the child ----


def _prepare_child(stacks: int) -> None:
    """Drop the parent's handlers and input, and arrange for stacks to be written to `stacks`."""
    # This also hides the parent's open files from `_run_exit_handlers`.
    gc.freeze()
    atexit._clear()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # Outside the terminal's own group, touching the terminal would suspend the process.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR2, stacks)


def _time_loading(total_seconds: "memoryview[float]") -> None:
    """Add up the time spent importing and compiling, by sampling the main thread's stack.

    Only a job's first tasks pay for these, so they must not count towards a task's time limit.
    """
    main_thread = threading.main_thread().ident or 0
    before = time.monotonic()
    while True:
        time.sleep(_SAMPLE_SECONDS)
        now = time.monotonic()
        stack = traceback.walk_stack(sys._current_frames()[main_thread])
        files = (frame.f_code.co_filename for frame, _ in stack)
        if plugins.is_loading() or any(map(_is_loading_code, files)):
            total_seconds[0] += now - before
        before = now


def _is_loading_code(file: str) -> bool:
    return any(part in file for part in _LOADING_FILES)


def _run_tasks(task: Callable[[int], Any], items: Sequence[int], results: int, resume: int) -> None:
    """Send each task's result. An error is sent in its place, and ends the work."""
    with os.fdopen(results, "wb") as pipe:

        def send(value: Any) -> None:
            message = pickle.dumps(value)
            pipe.write(_LENGTH.pack(len(message)) + message)
            pipe.flush()

        try:
            for item in items:
                result = task(item)
                send(result)
                if isinstance(result, Awaited):
                    os.read(resume, 1)
        except BaseException as error:
            send(_portable_error(error))


def _portable_error(error: BaseException) -> BaseException:
    """Convert the error to a type that the parent can unpickle, which a plug-in's may not be."""
    for error_type in _FORWARDED_ERRORS:
        if isinstance(error, error_type):
            return error_type(str(error))
    return InputError("".join(traceback.format_exception(error)))


def _run_exit_handlers() -> None:
    """Do for plug-ins what the interpreter would at its exit, which `os._exit` skips."""
    plugins.stop_r()
    atexit._run_exitfuncs()
    file_types = (io.TextIOWrapper, io.BufferedWriter)
    open_files = [each for each in gc.get_objects() if type(each) in file_types]
    for file in (*open_files, sys.stdout, sys.stderr):
        with suppress(ValueError, OSError):
            file.flush()
