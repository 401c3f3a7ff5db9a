"""Tell a fault of the machine, which another run would not meet, from a failure on these data."""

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
_NO_RESOURCE = re.compile(
    r"\[Errno \d+\]|No space left on device|Disk quota exceeded|Input/output error"
    r"|Too many open files|Stale file handle|Resource temporarily unavailable"
)


def _with_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for cause in (error.__cause__, error.__context__, *grouped):
            yield from _with_causes(cause, seen)


def machine_fault(error: BaseException) -> MemoryError | OSError | None:
    """The MemoryError or OSError that `error` is or stands for, if any."""
    if isinstance(error, MemoryError | OSError):
        return error
    for cause in _with_causes(error, set()):
        message = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, MemoryError) or _NO_MEMORY.search(message):
            return MemoryError(message)
        if isinstance(cause, OSError | BrokenExecutor) or _NO_RESOURCE.search(message):
            return OSError(message)
    return None
