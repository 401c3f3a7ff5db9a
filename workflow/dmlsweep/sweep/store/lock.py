"""Keeps sweeps, and `dmlsweep clean`, out of each other's way, with no unlocking after a crash.

`flock` ends with its process, but some cluster file systems lack it or honour it on one host only.
So each holder also keeps a claim: a file that it rewrites every few seconds. Whoever comes next
watches for that change, and compares no clocks.
"""

import fcntl
import itertools
import json
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from dmlsweep.errors import InputError
from dmlsweep.sweep.scaffold import STATE

BEAT_SECONDS = 2.0
# A claim from another host that stays unchanged for this long was left by a crash.
SILENT_SECONDS = 30.0

_SECOND_SWEEP = (
    "another sweep is already running in this folder ({})."
    " Wait for it or stop it; `dmlsweep status` shows how far it is"
)


@contextmanager
def sole_sweep() -> Iterator[None]:
    """One sweep at a time in the working directory."""
    STATE.mkdir(parents=True, exist_ok=True)
    with (STATE / "lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise InputError(_SECOND_SWEEP.format(lock.read())) from None
        except OSError:
            pass
        with _claim(STATE, "sweep", "sweep", _SECOND_SWEEP):
            lock.truncate(0)
            lock.write(_this_process(STATE)["name"])
            lock.flush()
            yield


def writing_to(results: Path) -> AbstractContextManager[None]:
    """Sweeps from several folders may share `results`, but not with a cleaning."""
    refusal = "`dmlsweep clean` is deleting from these results ({}); wait for it"
    return _claim(results, "sweep", "clean", refusal)


def cleaning(results: Path) -> AbstractContextManager[None]:
    refusal = "a run is using these results ({}), so nothing was deleted; clean when it has ended"
    return _claim(results, "clean", "*", refusal)


@contextmanager
def _claim(folder: Path, kind: str, rival_kind: str, refusal: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    own = folder.absolute() / f".{kind}-{secrets.token_hex(8)}.claim"
    holder = json.dumps(_this_process(folder))
    released = threading.Event()
    beats = threading.Thread(target=_beat, args=(own, holder, released), daemon=True)
    try:
        # Claim first and look second: of two who start together, at least one sees the other.
        own.write_text(holder)
        beats.start()
        rivals = set(own.parent.glob(f".{rival_kind}-*.claim")) - {own}
        if name := _living_holder(rivals):
            raise InputError(refusal.format(name))
        yield
    finally:
        released.set()
        own.unlink(missing_ok=True)


def _beat(claim: Path, holder: str, released: threading.Event) -> None:
    for count in itertools.count():
        if released.wait(BEAT_SECONDS):
            return
        try:
            with claim.open("r+") as file:
                file.write(f"{holder}\n{count}")
        except FileNotFoundError:
            if not released.is_set():
                print(f"dmlsweep: stopping, as {claim} was taken over.", file=sys.stderr)
                os.kill(os.getpid(), signal.SIGTERM)
            return
        except OSError:
            continue


def _this_process(folder: Path) -> dict[str, Any]:
    host, namespace = socket.gethostname(), Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else None
    return {
        "name": f"process {os.getpid()} on {host}",
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
        # A process id says something only to who shares all of these. A folder may be a copy.
        "place": [host, container, os.getuid(), str(folder.resolve())],
    }


def _living_holder(claims: set[Path]) -> str | None:
    """Who holds one of `claims`, if anyone. Those that nobody holds are removed."""
    watched = {}
    for claim in claims:
        text = _read(claim)
        holder = _holder(text)
        if holder.get("place") == _this_process(claim.parent)["place"]:
            started = _start_of(holder["pid"])
            if started == holder["started"]:
                return holder["name"]
            if started is None:
                continue
        if text is not None:
            watched[claim] = text
            print(f"Checking whether {holder['name']} still runs.", file=sys.stderr, flush=True)
    deadline = time.monotonic() + SILENT_SECONDS
    while watched and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        for claim, before in list(watched.items()):
            if (text := _read(claim)) is None:
                del watched[claim]
            elif text != before:
                return _holder(text)["name"]
    for claim in claims:
        claim.unlink(missing_ok=True)
    return None


def _read(claim: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return claim.read_bytes()
    return None


def _holder(text: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        return json.loads((text or b"").partition(b"\n")[0])
    return {"name": "an earlier run"}


def _start_of(pid: int) -> float | None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time()
    return None
