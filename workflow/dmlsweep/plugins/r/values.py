"""Values on their way to and from R, in the binary form that session.R reads and writes.

A value is its kind, its length, its elements and then, unless it is null, its names and its
dimensions as two further values. Numbers are the doubles themselves, so none is rounded.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.errors import InputError

_HEAD = struct.Struct("<id")
_SIZE = struct.Struct("<i")


class _Kind(IntEnum):
    NULL = 0
    NUMBERS = 1
    TEXTS = 2
    LIST = 3
    TRUTHS = 4


class Vector(NamedTuple):
    """What R sent: an array of numbers or of texts, or a list. A matrix names its columns."""

    values: Any
    names: list[str] | None


def encode(value: Any) -> Iterator[bytes]:
    """A list whose items are all numbers, all texts or all truth values becomes a vector."""
    names, shape = None, None
    if value is None:
        yield _HEAD.pack(_Kind.NULL, 0)
        return
    if isinstance(value, Mapping):
        kind, items, names = _Kind.LIST, list(value.values()), list(map(str, value))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        kind, items = _Kind.NUMBERS, value.ravel("F")  # type: ignore[assignment]
        shape = value.shape if value.ndim > 1 else None
    else:
        items = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
        kinds = set(map(_kind_of, items))
        kind = kinds.pop() if len(kinds) == 1 else _Kind.LIST
        if kind == _Kind.LIST and len(items) == 1 and items[0] is value:
            raise InputError(f"R cannot be given a {type(value).__name__}")
    yield _HEAD.pack(kind, len(items))
    if kind == _Kind.LIST:
        for item in items:
            yield from encode(item)
    elif kind == _Kind.TEXTS:
        for text in (item.encode() for item in items):
            yield _SIZE.pack(len(text)) + text
    else:
        yield np.asarray(items, "<f8").data  # type: ignore[misc]
    yield from encode(names or None)
    yield from encode(shape)


def _kind_of(item: Any) -> _Kind:
    if isinstance(item, bool | np.bool_):
        return _Kind.TRUTHS
    if isinstance(item, str):
        return _Kind.TEXTS
    return _Kind.NUMBERS if isinstance(item, Real) else _Kind.LIST


def decode(read: Callable[[int], bytearray]) -> Any:
    """A Vector or None. R's NA is NaN among numbers, and None among texts."""
    kind, length = _HEAD.unpack(read(_HEAD.size))
    values: Any
    if kind == _Kind.NULL:
        return None
    if kind == _Kind.NUMBERS:
        values = np.frombuffer(read(8 * int(length)), "<f8")
        # NA is a signalling NaN, at which NumPy warns.
        values[np.isnan(values)] = np.nan
    elif kind == _Kind.TEXTS:
        sizes = np.frombuffer(read(4 * int(length)), "<i4").tolist()
        texts = [None if size < 0 else read(size).decode(errors="replace") for size in sizes]
        values = np.array(texts, object)
    else:
        values = [decode(read) for _ in range(int(length))]
    names, shape = decode(read), decode(read)
    if shape is not None:
        values = values.reshape(shape.values.astype(int), order="F")
    return Vector(values, None if names is None else [name or "" for name in names.values])
