"""Runs tasks in a child process, so that a crash or a hang costs one of them and no more.

A task is a replication, or a pilot. One child runs as many as it can. If it crashes, or a task runs
past the time limit, that task is reported as lost and a new child takes the remaining ones.
"""

import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from dmlsweep.sweep.faults import EXTERNAL_SIGNALS
from dmlsweep.sweep.worker.child import Awaited, ChildProcess

# How often the child is checked on.
_TICK_SECONDS = 0.2
# A longer tick means that the whole job was suspended, which is not the task's time.
_MAX_TICK_SECONDS = 5 * _TICK_SECONDS
# Importing and compiling do not count towards the time limit, up to this much in one task.
_MAX_LOADING_SECONDS = 300


class Done(NamedTuple):
    """The task returned `value`."""

    item: int
    value: Any


class Running(NamedTuple):
    """The task has been running for this long."""

    item: int
    seconds: float


class Lost(NamedTuple):
    """The task crashed, or ran past the time limit. `error` ends with its Python stack."""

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
    """Yield Done or Lost for each item in order, and Running several times a second meanwhile.

    `limit` is in seconds for each task. What `task` raises is raised here. So is a signal from
    outside: SIGKILL as a MemoryError, and the others as a KeyboardInterrupt, as is `should_stop`.
    Close the generator to end the child.
    """
    remaining = deque(items)
    while remaining:
        with closing(ChildProcess(task, remaining, times_loading=limit is not None)) as child:
            yield from _supervise(child, remaining, limit, should_stop)


def _supervise(
    child: ChildProcess, remaining: deque[int], limit: float | None, should_stop: Callable[[], bool]
) -> Iterator[Done | Running | Lost]:
    """Take items off `remaining` as they end, until it is empty or the child is gone."""
    task_seconds = 0.0
    loading_before_task = 0.0
    while remaining:
        start = time.monotonic()
        child.wait_for_results(_TICK_SECONDS)
        task_seconds += min(time.monotonic() - start, _MAX_TICK_SECONDS)
        is_stopping = should_stop()
        if is_stopping:
            child.kill()
        # In this order, so that no result that was sent before the exit is missed.
        exit_code = child.exit_code()
        results = child.take_results()

        for result in results:
            if isinstance(result, BaseException):
                raise result
            if isinstance(result, Awaited):
                yield Done(remaining.popleft(), result.value)
                child.resume()
            else:
                yield Done(remaining.popleft(), result)
        if is_stopping:
            raise KeyboardInterrupt
        if results:
            task_seconds = 0.0
            loading_before_task = child.loading_seconds

        if not remaining:
            child.wait_for_exit()
        elif exit_code is not None:
            item = remaining.popleft()
            _raise_if_stopped_from_outside(exit_code, item)
            error = _describe_crash(exit_code) + child.read_stack()
            yield Lost(item, task_seconds, error, timed_out=False)
            return
        elif not results:
            loading = min(child.loading_seconds - loading_before_task, _MAX_LOADING_SECONDS)
            if limit is not None and task_seconds - loading > limit:
                error = f"Timeout: still running after timeout_seconds = {limit:g}"
                error += child.request_stack()
                child.kill()
                yield Lost(remaining.popleft(), task_seconds, error, timed_out=True)
                return
            yield Running(remaining[0], task_seconds)


def _raise_if_stopped_from_outside(exit_code: int, item: int) -> None:
    """Such an end is not the task's failure, so it must not be stored as one."""
    if -exit_code == signal.SIGKILL:
        print(f"Replication {item} was killed, most likely out of memory.", file=sys.stderr)
        raise MemoryError
    if -exit_code in EXTERNAL_SIGNALS:
        print(f"Replication {item} was stopped: {signal.strsignal(-exit_code)}.", file=sys.stderr)
        raise KeyboardInterrupt


def _describe_crash(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Crash: the process exited with status {exit_code}"
    number = -exit_code
    try:
        name = signal.Signals(number).name
    except ValueError:
        name = f"signal {number}"
    return f"Crash: the process died of {name} ({signal.strsignal(number)})"
