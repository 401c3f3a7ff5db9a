"""Threads for independent fits. No result depends on how many there are."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads: ContextVar[int] = ContextVar("threads", default=1)
_on_step: ContextVar[Callable[[], object]] = ContextVar("on_step", default=lambda: None)


@lru_cache(maxsize=1)
def _loaded_libraries(module_count: int) -> ThreadpoolController:
    """Looking for libraries is slow, and only an import can add one."""
    return ThreadpoolController()


def one_library_thread() -> AbstractContextManager[object]:
    """Hold the BLAS and OpenMP libraries loaded so far to one thread: more change the rounding."""
    return _loaded_libraries(len(sys.modules)).limit(limits=1)


@contextmanager
def _set_within(variable: ContextVar[Item], value: Item) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use `count` threads."""
    with _set_within(_threads, count), one_library_thread():
        yield


def on_step(callback: Callable[[], object]) -> AbstractContextManager[None]:
    """Call `callback` after each sample split, on the thread that fitted it."""
    return _set_within(_on_step, callback)


def step_done() -> None:
    _on_step.get()()


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item, in order. Nested calls share the threads out."""
    items = list(items)
    count = min(_threads.get(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    with _set_within(_threads, _threads.get() // count):
        context = copy_context()
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
