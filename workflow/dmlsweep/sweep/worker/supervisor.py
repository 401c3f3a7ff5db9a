"""Runs tasks in a child process, so that a crash or a hang costs one of them and no more."""

import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from dmlsweep.sweep.faults import FROM_OUTSIDE
from dmlsweep.sweep.worker.child import Awaited, Child

_TICK_SECONDS = 0.2
# Importing and compiling don't count towards a limit, up to this much in one task.
_LONGEST_LOADING_SECONDS = 300


class Done(NamedTuple):
    item: int
    value: Any


class Running(NamedTuple):
    item: int
    seconds: float


class Lost(NamedTuple):
    """The task crashed, or ran past the limit. `error` ends with where it stood."""

    item: int
    seconds: float
    error: str
    timed_out: bool


def run_each(
    task: Callable[[int], Any],
    items: Sequence[int],
    limit: float | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[Done | Running | Lost, None, None]:
    """Each item's end in order, and several times a second the item that is being waited for.

    What `task` raises is raised here. So is a signal from outside: SIGKILL as a MemoryError, and
    the others as a KeyboardInterrupt, as is `should_stop`. Close the iterator to end the child.
    """
    left = deque(items)
    while left:
        with closing(Child(task, left, watches_loading=limit is not None)) as child:
            yield from _follow(child, left, limit, should_stop)


def _follow(
    child: Child, left: deque[int], limit: float | None, should_stop: Callable[[], bool]
) -> Iterator[Done | Running | Lost]:
    """Until `left` is empty or the child is gone."""
    waited, loading_before = 0.0, 0.0
    while left:
        start = time.monotonic()
        child.wait(_TICK_SECONDS)
        # Time in which the whole job was suspended is not the task's.
        waited += min(time.monotonic() - start, 5 * _TICK_SECONDS)
        if stopping := should_stop():
            child.kill()
        code = child.exit_code()
        values = child.received()
        for value in values:
            if isinstance(value, BaseException):
                raise value
            yield Done(left.popleft(), value.value if isinstance(value, Awaited) else value)
            if isinstance(value, Awaited):
                child.go_on()
        if stopping:
            raise KeyboardInterrupt
        if values:
            waited, loading_before = 0.0, child.loading_seconds
        if not left:
            child.wait_for_exit()
        elif code is not None:
            yield Lost(left[0], waited, _crash(code, left.popleft()) + child.trace(), False)
            return
        elif not values:
            loading = min(child.loading_seconds - loading_before, _LONGEST_LOADING_SECONDS)
            if limit is not None and waited - loading > limit:
                error = f"Timeout: still running after timeout_seconds = {limit:g}"
                trace = child.ask_for_trace()
                child.kill()
                yield Lost(left.popleft(), waited, error + trace, True)
                return
            yield Running(left[0], waited)


def _crash(code: int, item: int) -> str:
    if code == -signal.SIGKILL:
        print(f"Replication {item} was killed, most likely out of memory.", file=sys.stderr)
        raise MemoryError
    if -code in FROM_OUTSIDE:
        print(f"Replication {item} was stopped: {signal.strsignal(-code)}.", file=sys.stderr)
        raise KeyboardInterrupt
    if code >= 0:
        return f"Crash: the process exited with status {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"Crash: the process died of {name} ({signal.strsignal(-code)})"
