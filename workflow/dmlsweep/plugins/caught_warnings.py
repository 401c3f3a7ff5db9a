"""Collects the warnings of each call of a Python plug-in, so that its estimates can carry them.

`warnings.catch_warnings(record=True)` is not thread-safe, and multiple imputation calls a plug-in
on several threads. So all calls under way share one redirection, which sorts warnings by thread.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class _ActiveCall:
    thread: int
    messages: list[str] = field(default_factory=list)


_lock = threading.Lock()
_redirection = ExitStack()
# In the order in which they started.
_active_calls: list[_ActiveCall] = []


def _record(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """Stand in for `warnings.showwarning`."""
    text = str(message) if category is UserWarning else f"{category.__name__}: {message}"
    on_this_thread = [call for call in _active_calls if call.thread == threading.get_ident()]
    if on_this_thread:
        on_this_thread[-1].messages.append(text)
    else:
        # A thread that a plug-in started itself may belong to any call under way.
        for call in list(_active_calls):
            call.messages.append(text)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yield a list that fills with the block's warnings. The filters in force still apply.

    Entering `catch_warnings` makes Python forget what it has shown, so a warning that an earlier
    call raised is recorded again.
    """
    call = _ActiveCall(threading.get_ident())
    with _lock:
        if not _active_calls:
            _redirection.enter_context(warnings.catch_warnings())
            warnings.showwarning = _record
        _active_calls.append(call)
    try:
        yield call.messages
    finally:
        with _lock:
            _active_calls.remove(call)
            if not _active_calls:
                _redirection.close()
