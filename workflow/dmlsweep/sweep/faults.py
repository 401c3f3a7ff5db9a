"""Tells a fault of the machine, which ends the job, from a replication's failure, which is stored.

A full disk or a lack of memory says nothing about an estimator, and another run would not meet it.
Storing it as a failure would bias the results, so the job ends and Snakemake retries it.
"""

import re
import signal
import subprocess

from dmlsweep.learners.faults import machine_fault

# Signals that come from outside: a cancelled job, a limit of the scheduler, or a lack of memory.
EXTERNAL_SIGNALS = frozenset(
    {
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGKILL,
        signal.SIGQUIT,
        signal.SIGTERM,
        signal.SIGXCPU,
        signal.SIGXFSZ,
    }
)
# How a store of format 1 recorded a fault, as a row's error or as the failure of a learner.
STORED_FAULT = re.compile(r"(^|: )(OSError|MemoryError|PermissionError|BlockingIOError): ")

# A plug-in's mistakes that look like faults, however a library has wrapped them: a wrong path, or
# a crash in one of joblib's workers.
_PLUGIN_MISTAKE = re.compile(
    r"(FileNotFound|FileExists|IsADirectory|NotADirectory)Error"
    r"|workers are \{(SIG(SEGV|ABRT|BUS|FPE|ILL)|EXIT)"
)


def job_ending_fault(error: BaseException, runs_plugins: bool) -> MemoryError | OSError | None:
    """Return the fault of the machine behind `error`, or None if it is the replication's own."""
    # SIGKILL most often comes from the kernel, when memory runs out.
    if isinstance(error, subprocess.CalledProcessError):
        if -error.returncode == signal.SIGKILL:
            return MemoryError(str(error))
        if -error.returncode in EXTERNAL_SIGNALS:
            return OSError(str(error))

    fault = machine_fault(error)
    if not isinstance(fault, OSError):
        return fault
    text = f"{type(fault).__name__}: {fault}"
    if "workers are {SIGKILL" in text:
        return MemoryError(text)
    if runs_plugins:
        # Libraries raise subclasses without an errno, such as gzip.BadGzipFile or TimeoutError.
        is_from_system = bool(fault.errno) or type(fault) in (OSError, PermissionError)
        if not is_from_system or _PLUGIN_MISTAKE.search(text):
            return None
    return fault
