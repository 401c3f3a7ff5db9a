"""Threads for independent fits. No result depends on how many there are."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads: ContextVar[int] = ContextVar("threads", default=1)


@cache
def _loaded_libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use `count` threads. BLAS gets one, as its rounding varies with more."""
    token = _threads.set(count)
    try:
        with _loaded_libraries().limit(limits=1):
            yield
    finally:
        _threads.reset(token)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` in order. New threads start from the default of one, so calls can nest."""
    items = list(items)
    count = min(_threads.get(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, items))
