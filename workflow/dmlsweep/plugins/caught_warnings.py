"""Collects each call's warnings, also where imputations call a plug-in on several threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_lock = threading.Lock()
_redirection = ExitStack()
# The calls under way, each with its thread.
_calls: list[tuple[int, list[str]]] = []


def _show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
    own = [found for thread, found in _calls if thread == threading.get_ident()]
    text = str(message) if category is UserWarning else f"{category.__name__}: {message}"
    # A thread that the plug-in started itself belongs to whichever call is under way.
    for found in own[-1:] or [found for _, found in _calls]:
        found.append(text)


@contextmanager
def caught() -> Iterator[list[str]]:
    """The filters in force still apply. Python forgets what it has shown, so each call is told."""
    call: tuple[int, list[str]] = (threading.get_ident(), [])
    with _lock:
        if not _calls:
            _redirection.enter_context(warnings.catch_warnings())
            warnings.showwarning = _show
        _calls.append(call)
    try:
        yield call[1]
    finally:
        with _lock:
            _calls[:] = [other for other in _calls if other is not call]
            if not _calls:
                _redirection.close()
