"""Imports the libraries once for all jobs of a local sweep, which is most of a small job's cost.

A job's command only passes on its arguments and its output, and waits. The job itself is a fork
of this server. Whenever the server cannot serve, the command runs the job by itself.
"""

import gc
import marshal
import os
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from dmlsweep.sweep.worker.fork_client import SERVER_VARIABLE

if TYPE_CHECKING:
    from dmlsweep.sweep.cell import Cell

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# No plug-in is ever among these: each job imports its own.
_PRELOADED = (
    *("dmlsweep.cli", "dmlsweep.sweep.worker.job", "dmlsweep.estimators.linear.ols"),
    *("numpy.ma", "psutil", "pyarrow.csv", "pyarrow.feather"),
)
# Snakemake sets these for a job, but libraries read them when they are loaded.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def serving(cells: Sequence["Cell"]) -> Iterator[None]:
    """Serve the jobs that this process starts meanwhile. `cells` has one for each."""
    if len(cells) < 2:
        yield
        return
    with_learners = any(cell.estimator.splits for cell in cells)
    with ExitStack() as stack:
        # As where the temporary folder's path is too long for a socket.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dmlsweep-"))
            listener.bind(address := f"{folder}/socket")
            listener.listen(socket.SOMAXCONN)
            arguments = [str(listener.fileno()), *["learners"] * with_learners]
            # It ends when its input does, and so with this process.
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1"),
            )
            stack.enter_context(server)
            os.environ[SERVER_VARIABLE] = address
            stack.callback(os.environ.pop, SERVER_VARIABLE)
        yield


class _Server:
    def __init__(self, listener: socket.socket, with_learners: bool) -> None:
        self._listener = listener
        # A signal to the whole group is for the jobs, whose ends are still to be reported.
        self._handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPS}
        _preload(with_learners)
        loaded = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        self._code = {path: _stamp(path) for path in loaded if isinstance(path, str)}
        self._commands: dict[int, socket.socket] = {}
        self._selector = selectors.PollSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for each in (sys.stdin, listener, self._woken):
            self._selector.register(each, selectors.EVENT_READ)
        gc.freeze()

    def serve(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.fileobj is sys.stdin:
                    return self._end()
                if key.fileobj is self._listener:
                    self._start_job()
                elif key.fileobj is self._woken:
                    self._woken.recv(4096)
                else:
                    # Its command has been stopped.
                    self._selector.unregister(key.fileobj)
                    os.kill(key.data, signal.SIGTERM)
            self._report_ended_jobs()

    def _start_job(self) -> None:
        command, _ = self._listener.accept()
        outputs: list[int] = []
        with suppress(OSError, EOFError, ValueError), command.makefile("rb") as stream:
            outputs = socket.recv_fds(command, 1, 2)[1]
            request = marshal.load(stream)
            # After an upgrade, a fork would run old and new code together.
            if all(_stamp(path) == stamp for path, stamp in self._code.items()):
                if not (job := os.fork()):
                    self._become_job(command, outputs, *request)
                self._commands[job] = command
                self._selector.register(command, selectors.EVENT_READ, job)
        for descriptor in outputs:
            os.close(descriptor)
        if command not in self._commands.values():
            command.close()

    def _become_job(
        self,
        command: socket.socket,
        outputs: list[int],
        arguments: list[str],
        folder: str,
        environment: dict[str, str],
    ) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            for number, handler in (*self._handlers.items(), (signal.SIGCHLD, signal.SIG_DFL)):
                signal.signal(number, handler)
            for each in (
                self._listener,
                self._woken,
                self._waker,
                command,
                *self._commands.values(),
            ):
                os.close(each.detach())
            for target, descriptor in enumerate(outputs, 1):
                os.dup2(descriptor, target)
                os.close(descriptor)
            # The old objects remember what kind of file they wrote to.
            sys.stdout, sys.stderr = (
                os.fdopen(each, "w", buffering=1, errors="backslashreplace") for each in (1, 2)
            )
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            tempfile.tempdir, sys.argv[1:] = None, arguments
            runpy.run_module("dmlsweep", run_name="__main__")
        except SystemExit as end:
            status = end.code if isinstance(end.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(status)

    def _report_ended_jobs(self) -> None:
        while self._commands and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            with self._commands.pop(ended[0]) as command:
                with suppress(KeyError):
                    self._selector.unregister(command)
                with suppress(OSError):
                    command.send(bytes([code if code >= 0 else 128 - code]))

    def _end(self) -> None:
        for job in self._commands:
            os.kill(job, signal.SIGTERM)
        for job, command in self._commands.items():
            os.waitpid(job, 0)
            with suppress(OSError):
                command.send(bytes([128 + signal.SIGTERM]))


def _preload(with_learners: bool) -> None:
    for name in _PRELOADED:
        import_module(name)
    if with_learners:
        import_module("dmlsweep.estimators.cross_fitted")
        import_module("dmlsweep.learners.linear.lasso")
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()


def _stamp(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    return None


if __name__ == "__main__":
    _Server(socket.socket(fileno=int(sys.argv[1])), "learners" in sys.argv).serve()
    # Tearing the libraries down would take a while, for nothing.
    os._exit(0)
