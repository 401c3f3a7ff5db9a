"""Keeps sweeps, and `dmlsweep clean`, out of each other's way, with no unlocking after a crash.

`flock` ends with its process, but some cluster file systems lack it or honour it on one host only.
So each holder also keeps a claim: a file that names its process, and that it rewrites every few
seconds as a heartbeat. A newcomer that finds a claim decides whether its holder is alive:

- on the same host, by looking the process up;
- on another host, by watching the file for a change, so that no two clocks are compared.

A dead holder's claim is deleted. A holder that was only suspended finds its claim gone when it
wakes, and stops.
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

# How often a holder rewrites its claim.
BEAT_SECONDS = 2.0
# A claim from another host that stays unchanged for this long was left by a crash.
SILENT_SECONDS = 30.0

_SECOND_SWEEP = (
    "another sweep is already running in this folder ({})."
    " Wait for it or stop it; `dmlsweep status` shows how far it is"
)


@contextmanager
def sole_sweep() -> Iterator[None]:
    """Hold the working directory, and refuse if another sweep does."""
    STATE.mkdir(parents=True, exist_ok=True)
    with (STATE / "lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise InputError(_SECOND_SWEEP.format(lock.read())) from None
        except OSError:
            # This file system has no `flock`, so the claim alone decides.
            pass
        with _claim(STATE, "sweep", conflicts_with="sweep", refusal=_SECOND_SWEEP):
            lock.truncate(0)
            lock.write(_this_process(STATE)["name"])
            lock.flush()
            yield


def writing_to(results: Path) -> AbstractContextManager[None]:
    """Hold `results` for a sweep. Other sweeps may share them, but a cleaning may not."""
    refusal = "`dmlsweep clean` is deleting from these results ({}); wait for it"
    return _claim(results, "sweep", conflicts_with="clean", refusal=refusal)


def cleaning(results: Path) -> AbstractContextManager[None]:
    """Hold `results` for a cleaning, which shares them with nobody."""
    refusal = "a run is using these results ({}), so nothing was deleted; clean when it has ended"
    return _claim(results, "clean", conflicts_with="*", refusal=refusal)


@contextmanager
def _claim(folder: Path, kind: str, conflicts_with: str, refusal: str) -> Iterator[None]:
    """Keep a claim of `kind` in `folder`, unless one that matches `conflicts_with` is alive.

    The name of that claim's holder is then put into `refusal`, which is raised.
    """
    folder.mkdir(parents=True, exist_ok=True)
    claim = folder.absolute() / f".{kind}-{secrets.token_hex(8)}.claim"
    holder = json.dumps(_this_process(folder))
    released = threading.Event()
    heartbeat = threading.Thread(target=_keep_alive, args=(claim, holder, released), daemon=True)
    try:
        # Claim first and look second: of two who start together, at least one sees the other.
        claim.write_text(holder)
        heartbeat.start()
        conflicting = set(claim.parent.glob(f".{conflicts_with}-*.claim")) - {claim}
        if name := _living_holder(conflicting):
            raise InputError(refusal.format(name))
        for abandoned in conflicting:
            abandoned.unlink(missing_ok=True)
        yield
    finally:
        released.set()
        claim.unlink(missing_ok=True)


def _keep_alive(claim: Path, holder: str, released: threading.Event) -> None:
    """Rewrite the claim with a rising count until it is released. Stop the process if it goes."""
    for count in itertools.count():
        if released.wait(BEAT_SECONDS):
            return
        try:
            # Unlike "w", this mode does not bring back a claim that a newcomer has deleted.
            with claim.open("r+") as file:
                file.write(f"{holder}\n{count}")
        except FileNotFoundError:
            if not released.is_set():
                print(f"dmlsweep: stopping, as {claim} was taken over.", file=sys.stderr)
                os.kill(os.getpid(), signal.SIGTERM)
            return
        except OSError:
            # The file system may be back by the next beat.
            continue


def _this_process(folder: Path) -> dict[str, Any]:
    """The record by which a claim in `folder` names this process."""
    host = socket.gethostname()
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else None
    return {
        "name": f"process {os.getpid()} on {host}",
        "pid": os.getpid(),
        # Process ids are reused, but not with the same start time.
        "started": psutil.Process().create_time(),
        # The id can be looked up only from the same host, container and user. The folder is there
        # because the claim may have been copied with it.
        "place": [host, container, os.getuid(), str(folder.resolve())],
    }


def _living_holder(claims: set[Path]) -> str | None:
    """The name of a living process that holds one of `claims`, if there is one."""
    undecided = {}
    for claim in claims:
        content = _read_claim(claim)
        if content is None:
            continue
        holder = _parse_holder(content)
        if holder.get("place") == _this_process(claim.parent)["place"]:
            started = _start_time(holder["pid"])
            if started == holder["started"]:
                return holder["name"]
            if started is None:
                continue
        undecided[claim] = content
        print(f"Checking whether {holder['name']} still runs.", file=sys.stderr, flush=True)
    return _wait_for_heartbeat(undecided)


def _wait_for_heartbeat(claims: dict[Path, bytes]) -> str | None:
    """The holder of the first claim to change from this content within SILENT_SECONDS, if any."""
    deadline = time.monotonic() + SILENT_SECONDS
    while claims and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        for claim, before in list(claims.items()):
            content = _read_claim(claim)
            if content is None:
                del claims[claim]
            elif content != before:
                return _parse_holder(content)["name"]
    return None


def _read_claim(claim: Path) -> bytes | None:
    try:
        return claim.read_bytes()
    except FileNotFoundError:
        return None


def _parse_holder(content: bytes) -> dict[str, Any]:
    try:
        return json.loads(content.partition(b"\n")[0])
    except ValueError:
        return {"name": "an earlier run"}


def _start_time(pid: int) -> float | None:
    """When the process started, or None if it has ended."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time()
    return None
