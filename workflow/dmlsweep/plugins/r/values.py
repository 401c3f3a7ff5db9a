"""The binary format in which values travel to and from R. session.R has the other end.

Numbers travel as doubles, so none is rounded. All is little-endian, and a value consists of:

    type        int32, a `_WireType`
    length      float64, as R has no 64-bit integers. A null ends here.
    elements    float64 each for numbers and logicals; whole values for a list; for strings, UTF-8
                with int32 sizes. Each size precedes its string on the way to R. On the way back
                all sizes come first, and −1 stands for NA.
    names       a further value, which may be null
    dimensions  likewise. A matrix is stored column by column, as in R.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dmlsweep.errors import InputError

_TYPE_AND_LENGTH = struct.Struct("<id")
_STRING_SIZE = struct.Struct("<i")


class _WireType(IntEnum):
    NULL = 0
    NUMBERS = 1
    STRINGS = 2
    LIST = 3
    # Only on the way to R, which sends its logicals as numbers.
    LOGICALS = 4


class RVector(NamedTuple):
    """A value that R sent."""

    # An array of numbers, an array of strings, or a list whose items are an RVector or None.
    values: Any
    # The elements' names. For a matrix, the columns'.
    names: list[str] | None


def encode(value: Any) -> Iterator[bytes]:
    """Yield the value's bytes, in pieces.

    A mapping becomes a named list. A sequence becomes a vector if its items are all numbers, all
    strings or all booleans, and otherwise a list. A scalar becomes a vector of length one.
    """
    if value is None:
        yield _TYPE_AND_LENGTH.pack(_WireType.NULL, 0)
        return

    items: Any
    names = None
    shape = None
    if isinstance(value, Mapping):
        wire_type = _WireType.LIST
        items = list(value.values())
        names = [str(key) for key in value] or None
    elif isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        wire_type = _WireType.NUMBERS
        items = value.ravel("F")
        if value.ndim > 1:
            shape = value.shape
    elif isinstance(value, list | tuple | range | np.ndarray):
        items = list(value)
        item_types = {_type_for_item(item) for item in items}
        wire_type = item_types.pop() if len(item_types) == 1 else _WireType.LIST
    else:
        wire_type = _type_for_item(value)
        items = [value]
        if wire_type == _WireType.LIST:
            raise InputError(f"R cannot be given a {type(value).__name__}")

    yield _TYPE_AND_LENGTH.pack(wire_type, len(items))
    if wire_type == _WireType.LIST:
        for item in items:
            yield from encode(item)
    elif wire_type == _WireType.STRINGS:
        for item in items:
            content = item.encode()
            yield _STRING_SIZE.pack(len(content)) + content
    else:
        yield np.asarray(items, "<f8").data  # type: ignore[misc]
    yield from encode(names)
    yield from encode(shape)


def _type_for_item(item: Any) -> _WireType:
    """The type of vector that can hold the item."""
    if isinstance(item, bool | np.bool_):
        return _WireType.LOGICALS
    if isinstance(item, str):
        return _WireType.STRINGS
    if isinstance(item, Real):
        return _WireType.NUMBERS
    return _WireType.LIST


def decode(read: Callable[[int], bytearray]) -> Any:
    """Read one RVector, or None for NULL. `read(size)` returns exactly that many bytes.

    R's NA becomes NaN among numbers, and None among strings.
    """
    wire_type, length = _TYPE_AND_LENGTH.unpack(read(_TYPE_AND_LENGTH.size))
    if wire_type == _WireType.NULL:
        return None

    values: Any
    if wire_type == _WireType.NUMBERS:
        values = np.frombuffer(read(8 * int(length)), "<f8")
        # NA is a signalling NaN, at which NumPy warns.
        values[np.isnan(values)] = np.nan
    elif wire_type == _WireType.STRINGS:
        sizes = np.frombuffer(read(4 * int(length)), "<i4").tolist()
        strings = [None if size < 0 else read(size).decode(errors="replace") for size in sizes]
        values = np.array(strings, object)
    else:
        values = [decode(read) for _ in range(int(length))]

    names = decode(read)
    shape = decode(read)
    if shape is not None:
        values = values.reshape(shape.values.astype(int), order="F")
    if names is None:
        return RVector(values, None)
    return RVector(values, [name or "" for name in names.values])
