"""One sweep at a time in a folder, by a lock that ends with the process that holds it."""

import fcntl
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dmlsweep.errors import InputError

STATE = Path(".snakemake/dmlsweep")


@contextmanager
def sole_sweep() -> Iterator[None]:
    STATE.mkdir(parents=True, exist_ok=True)
    with (STATE / "lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise InputError(
                f"another sweep is already running in this folder ({lock.read()})."
                " Wait for it or stop it; `dmlsweep status` shows how far it is"
            ) from None
        except OSError as error:
            # Some cluster file systems are mounted without locks.
            print(f"Cannot lock this folder ({error}): start one sweep at a time.", file=sys.stderr)
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()}")
        lock.flush()
        yield
