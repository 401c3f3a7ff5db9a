"""Measures the CPU time of the processes that work for this one, such as R and joblib's workers.

A replication's `seconds` must include them, and the operating system adds a child's time to its
parent's only once the child has ended.
"""

import os
import time
from contextlib import suppress
from typing import Any

# Finding the descendants reads the machine's whole process table. It is repeated seldom enough to
# take at most this share of the time.
_SHARE_FOR_SEARCHES = 0.02

_descendants: list[Any] = []
_next_search = 0.0


def child_seconds() -> float:
    """The CPU seconds that all descendants have used so far, whether running or ended."""
    global _next_search
    import psutil

    if time.monotonic() >= _next_search:
        start = time.process_time()
        _descendants[:] = psutil.Process().children(recursive=True)
        search_seconds = time.process_time() - start
        _next_search = time.monotonic() + search_seconds / _SHARE_FOR_SEARCHES
    running = 0.0
    for process in _descendants:
        with suppress(psutil.Error):
            times = process.cpu_times()
            running += times.user + times.system + times.children_user + times.children_system
    ended = os.times()
    return running + ended.children_user + ended.children_system


def _forget_descendants() -> None:
    global _next_search
    _descendants.clear()
    _next_search = 0.0


os.register_at_fork(after_in_child=_forget_descendants)
