"""The lock works even where `flock` holds on one host only or is absent."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys

import pytest

from dmlsweep.errors import InputError
from dmlsweep.sweep.store import lock

HOLDER = """
import fcntl, socket, sys
from dmlsweep.sweep.store import lock

fcntl.flock = lambda file, operation: None
if sys.argv[1] == "another host":
    socket.gethostname = lambda: "login2"
lock.BEAT_SECONDS = 0.02
with lock.sole_sweep():
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """Starts a sweep's lock in another process, whose `flock` this one does not see."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.1)
    started = []

    def start(where):
        command = [sys.executable, "-c", HOLDER, where]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline() == b"holding\n"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def no_locks(file, operation):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("flock", [fcntl.flock, no_locks])
@pytest.mark.parametrize("where", ["this host", "another host"])
def test_a_second_sweep_is_refused_until_the_first_has_crashed(hold, monkeypatch, where, flock):
    first = hold(where)
    monkeypatch.setattr(fcntl, "flock", flock)
    refusal = f"already running in this folder .process {first.pid} on"
    with pytest.raises(InputError, match=refusal), lock.sole_sweep():
        pass
    first.kill()
    first.wait()
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.2 if where == "another host" else 10**6)
    with lock.sole_sweep():
        assert len(list(lock.STATE.glob("*.claim"))) == 1
    assert not list(lock.STATE.glob("*.claim"))


def test_a_stalled_sweep_stops_once_it_finds_that_it_was_replaced(hold, monkeypatch):
    first = hold("another host")
    first.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.2)
    # The signal takes a moment to arrive.
    os.waitpid(first.pid, os.WUNTRACED)
    with lock.sole_sweep():
        first.send_signal(signal.SIGCONT)
        assert first.wait() == -signal.SIGTERM


def test_a_copy_of_a_running_sweeps_folder_is_free(hold, tmp_path, monkeypatch):
    hold("this host")
    shutil.copytree(".snakemake", "copy/.snakemake")
    monkeypatch.chdir("copy")
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.2)
    with lock.sole_sweep():
        assert len(list(lock.STATE.glob("*.claim"))) == 1


def test_sweeps_share_results_with_each_other_but_not_with_a_cleaning(tmp_path):
    with lock.writing_to(tmp_path), lock.writing_to(tmp_path):  # noqa: SIM117
        with pytest.raises(InputError, match="nothing was deleted"), lock.cleaning(tmp_path):
            pass
    with lock.cleaning(tmp_path):  # noqa: SIM117
        with pytest.raises(InputError, match="is deleting"), lock.writing_to(tmp_path):
            pass
    assert not list(tmp_path.iterdir())
