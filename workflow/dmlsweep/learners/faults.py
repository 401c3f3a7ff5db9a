"""Tell a fault of the machine, such as a full disk, from a failure that these data cause.

A failure on the data would recur, so it is a result: a stack goes on without the learner, and a
sweep records the replication as failed. A fault of the machine might not recur, so it must stop the
work, or else the numbers would depend on the machine.
"""

import re
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor

# Libraries report these as errors of their own: xgboost and LightGBM pass on C++'s message,
# scikit-learn's searches quote a traceback, and the loader and threads fail for lack of memory.
_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|MemoryError|out of memory|(cannot|can't|failed to) allocate"
    r"|failed to map segment|can't start new thread",
    re.IGNORECASE,
)
# The text of an OSError, where a library quotes it in an error of another type.
_NO_RESOURCE = re.compile(
    r"\[Errno \d+\]|No space left on device|Disk quota exceeded|Input/output error"
    r"|Too many open files|Stale file handle|Resource temporarily unavailable"
)


def _with_causes(error: BaseException | None, visited: set[int]) -> Iterator[BaseException]:
    """Yield `error`, and each error that it was raised from or that it groups, at any depth."""
    if error is None or id(error) in visited:
        return
    visited.add(id(error))
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in (error.__cause__, error.__context__, *members):
        yield from _with_causes(cause, visited)


def machine_fault(error: BaseException) -> MemoryError | OSError | None:
    """The MemoryError or OSError that `error` is or wraps, or None if it is no such fault."""
    if isinstance(error, MemoryError | OSError):
        return error
    for cause in _with_causes(error, set()):
        message = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, MemoryError) or _NO_MEMORY.search(message):
            return MemoryError(message)
        if isinstance(cause, OSError | BrokenExecutor) or _NO_RESOURCE.search(message):
            return OSError(message)
    return None
