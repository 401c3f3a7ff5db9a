"""Tells a fault of the machine, which ends the job, from a failure, which is stored."""

import re
import signal
import subprocess

from dmlsweep.learners.faults import machine_fault

# Signals that come from outside: a cancelled job, a limit of the scheduler, or a lack of memory.
FROM_OUTSIDE = frozenset(
    {signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
    | {signal.SIGXCPU, signal.SIGXFSZ}
)
# How format 1 recorded a fault, as a row's error or as the failure of a learner.
STORED_FAULT = re.compile(r"(^|: )(OSError|MemoryError|PermissionError|BlockingIOError): ")

# A wrong path, or a crash in one of joblib's workers, however a library has wrapped it.
_PLUGINS_OWN = re.compile(
    r"(FileNotFound|FileExists|IsADirectory|NotADirectory)Error"
    r"|workers are \{(SIG(SEGV|ABRT|BUS|FPE|ILL)|EXIT)"
)


def ends_the_job(error: BaseException, runs_plugins: bool) -> MemoryError | OSError | None:
    """The fault of the machine behind `error`, if there is one."""
    if isinstance(error, subprocess.CalledProcessError) and -error.returncode in FROM_OUTSIDE:
        return (MemoryError if -error.returncode == signal.SIGKILL else OSError)(str(error))
    fault = machine_fault(error)
    if not isinstance(fault, OSError):
        return fault
    text = f"{type(fault).__name__}: {fault}"
    if "workers are {SIGKILL" in text:
        return MemoryError(text)
    # Such as a gzip.BadGzipFile, or the TimeoutError of the plug-in's own alarm.
    from_the_system = fault.errno or type(fault) in (OSError, PermissionError)
    return None if runs_plugins and (_PLUGINS_OWN.search(text) or not from_the_system) else fault
