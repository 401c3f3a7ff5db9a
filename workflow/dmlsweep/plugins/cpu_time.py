"""The CPU time of the processes that work for this one, such as R and joblib's workers."""

import os
import time
from contextlib import suppress
from typing import Any

# Searching all of a machine's processes may take this share of the time.
_SHARE_FOR_SEARCHES = 0.02

_descendants: list[Any] = []
_next_search = 0.0


def child_seconds() -> float:
    """Of all descendants so far, running or ended."""
    global _next_search
    import psutil

    if time.monotonic() >= _next_search:
        start = time.process_time()
        _descendants[:] = psutil.Process().children(recursive=True)
        _next_search = time.monotonic() + (time.process_time() - start) / _SHARE_FOR_SEARCHES
    running = 0.0
    for process in _descendants:
        with suppress(psutil.Error):
            # Its own user and system time, and that of the children that it has waited for.
            running += sum(process.cpu_times()[:4])
    ended = os.times()
    return running + ended.children_user + ended.children_system


def _start_afresh() -> None:
    global _next_search
    _descendants.clear()
    _next_search = 0.0


os.register_at_fork(after_in_child=_start_afresh)
