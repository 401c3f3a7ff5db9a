"""Imports the libraries once for all jobs of a local sweep, as that is most of a small job's cost.

Snakemake starts a command for each job. That command is only a client (fork_client.py): over a Unix
socket it sends its output descriptors, arguments, directory and environment, and waits. The server
forks, the fork runs the job, and the client gets the exit status as one byte. If the client is
killed, so is the job. If the server closes the connection without a status, the client runs the
job itself.
"""

import gc
import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from dmlsweep.sweep.worker.fork_client import SERVER_COMMAND, SERVER_VARIABLE

if TYPE_CHECKING:
    from dmlsweep.sweep.cell import Cell

# The command line's `main`, which takes the arguments and returns an exit status.
RunCommand = Callable[[list[str]], int]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Snakemake sets these for each job, but libraries read them when they are loaded.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PRELOAD_LEARNERS = "learners"
# A shell reports a death by signal as this plus the signal's number.
_SIGNAL_STATUS = 128


@contextmanager
def serving(cells: Sequence["Cell"]) -> Iterator[None]:
    """Run a server for the jobs that this process starts in the block. `cells` has each job's."""
    if len(cells) < 2:
        yield
        return
    with ExitStack() as stack:
        # Jobs do without a server if, say, the temporary folder's path is too long for a socket.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dmlsweep-"))
            address = f"{folder}/socket"
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            arguments = [str(listener.fileno())]
            if any(cell.estimator.splits for cell in cells):
                arguments.append(_PRELOAD_LEARNERS)
            # The server ends when its input closes, and so when this process ends.
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "dmlsweep", SERVER_COMMAND, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1"),
            )
            stack.enter_context(server)
            os.environ[SERVER_VARIABLE] = address
            stack.callback(os.environ.pop, SERVER_VARIABLE)
        yield


def serve(arguments: list[str], run_command: RunCommand) -> NoReturn:
    """Be the server process. `arguments` are those that `serving` started it with."""
    listener = socket.socket(fileno=int(arguments[0]))
    _ForkServer(listener, run_command, with_learners=_PRELOAD_LEARNERS in arguments).run()
    # Tearing the libraries down would take a while, for nothing.
    os._exit(0)


class _ForkServer:
    def __init__(
        self, listener: socket.socket, run_command: RunCommand, with_learners: bool
    ) -> None:
        self._listener = listener
        self._run_command = run_command
        # A signal to the whole process group is for the jobs. The server stays to report their end.
        self._original_handlers = {
            number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS
        }
        _preload(with_learners)
        self._change_times = {path: _change_time(path) for path in _loaded_files()}
        # The connection to each running job's client, by the job's process ID.
        self._clients: dict[int, socket.socket] = {}

        # A job's end raises SIGCHLD, which wakes the selector by a byte on this pair of sockets.
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

        self._selector = selectors.PollSelector()
        for source in (sys.stdin, listener, self._wakeup_reader):
            self._selector.register(source, selectors.EVENT_READ)
        # A fork's garbage collector would otherwise touch, and so copy, all the libraries' memory.
        gc.freeze()

    def run(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.fileobj is sys.stdin:
                    self._stop_jobs()
                    return
                if key.fileobj is self._listener:
                    self._start_job()
                elif key.fileobj is self._wakeup_reader:
                    self._wakeup_reader.recv(4096)
                else:
                    # A client sends nothing after its request, so this one has been killed.
                    self._selector.unregister(key.fileobj)
                    os.kill(key.data, signal.SIGTERM)
            self._report_ended_jobs()

    def _start_job(self) -> None:
        client, _ = self._listener.accept()
        outputs: list[int] = []
        with suppress(OSError, EOFError, ValueError), client.makefile("rb") as stream:
            _, outputs, _, _ = socket.recv_fds(client, 1, 2)
            request = marshal.load(stream)
            # After an upgrade, a fork would run old and new code together.
            if self._code_is_unchanged():
                pid = os.fork()
                if pid == 0:
                    self._run_job(client, outputs, *request)
                self._clients[pid] = client
                self._selector.register(client, selectors.EVENT_READ, pid)
        for descriptor in outputs:
            os.close(descriptor)
        if client not in self._clients.values():
            client.close()

    def _code_is_unchanged(self) -> bool:
        return all(_change_time(path) == then for path, then in self._change_times.items())

    def _run_job(
        self,
        client: socket.socket,
        outputs: list[int],
        arguments: list[str],
        folder: str,
        environment: dict[str, str],
    ) -> NoReturn:
        """In the fork, run the command as the client's own process would have."""
        status = 1
        try:
            self._release_server_resources(client)
            _redirect_output(outputs)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            # Makes `tempfile` read the job's TMPDIR.
            tempfile.tempdir = None
            sys.argv[1:] = arguments
            status = self._run_command(arguments)
        except SystemExit as end:
            status = end.code if isinstance(end.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(status)

    def _release_server_resources(self, client: socket.socket) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, handler in self._original_handlers.items():
            signal.signal(number, handler)
        connections = [client, *self._clients.values()]
        for each in (self._listener, self._wakeup_reader, self._wakeup_writer, *connections):
            os.close(each.detach())

    def _report_ended_jobs(self) -> None:
        while self._clients:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            # This is minus the signal's number for a job that was killed.
            code = os.waitstatus_to_exitcode(wait_status)
            status = code if code >= 0 else _SIGNAL_STATUS - code
            with self._clients.pop(pid) as client:
                with suppress(KeyError):
                    self._selector.unregister(client)
                with suppress(OSError):
                    client.send(bytes([status]))

    def _stop_jobs(self) -> None:
        for pid in self._clients:
            os.kill(pid, signal.SIGTERM)
        for pid, client in self._clients.items():
            os.waitpid(pid, 0)
            with suppress(OSError):
                client.send(bytes([_SIGNAL_STATUS + signal.SIGTERM]))


def _preload(with_learners: bool) -> None:
    """Import what most jobs need. Plug-ins are left out: each job imports its own snapshot."""
    import numpy.ma  # noqa: F401
    import psutil  # noqa: F401
    from pyarrow import csv, feather  # noqa: F401

    from dmlsweep.estimators.linear import ols  # noqa: F401
    from dmlsweep.sweep.worker import job  # noqa: F401

    if with_learners:
        from numba.core.registry import cpu_target

        from dmlsweep.estimators import cross_fitted  # noqa: F401
        from dmlsweep.learners.linear import lasso  # noqa: F401

        # numba would otherwise load its registries in each job, at the first call of a kernel.
        cpu_target.target_context.refresh()


def _redirect_output(descriptors: list[int]) -> None:
    """Make these two the standard output and the standard error."""
    for target, descriptor in enumerate(descriptors, start=1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    # The old objects remember what kind of file they wrote to.
    sys.stdout = os.fdopen(1, "w", buffering=1, errors="backslashreplace")
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace")


def _loaded_files() -> list[str]:
    paths = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
    return [path for path in paths if isinstance(path, str)]


def _change_time(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    return None
