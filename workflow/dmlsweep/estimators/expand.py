"""Squares and pairwise products of the controls, as further controls."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from dmlsweep.core.data import MAX_COLUMNS, Data
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError

MAX_VALUES = 100_000_000

_SQUARES, _PRODUCTS = ("squares", "both"), ("interactions", "both")


def expanded_width(p: int, kind: str) -> int:
    """The most columns that p controls can become."""
    return p + p * (kind in _SQUARES) + p * (p - 1) // 2 * (kind in _PRODUCTS)


def expand(data: Data, kind: str) -> Data:
    """Append terms built from standardised controls, so that units and offsets do not matter."""
    if kind == "none":
        return data
    width = expanded_width(data.p, kind)
    if width > MAX_COLUMNS or width * data.n > MAX_VALUES:
        raise InfeasibleError(
            f"expand: {kind} would turn {data.p:,} controls into {width:,}, on {data.n:,} rows; "
            f"the limit is {MAX_COLUMNS:,} columns and {MAX_VALUES:,} values"
        )
    unit, varying = unit_columns(data.x)
    unit *= np.sqrt(data.n)
    factors = np.ascontiguousarray(unit.T, dtype=data.x.dtype)
    del unit
    names = [data.control_name(j) for j in range(data.p)]
    factor_names = [names[j] for j in varying]

    columns = np.empty((width, data.n), data.x.dtype)
    columns[: data.p] = data.x.T
    if kind in _SQUARES:
        for factor, name in zip(factors, factor_names, strict=True):
            # The square of a dummy only repeats it.
            if np.any((factor != factor.min()) & (factor != factor.max())):
                np.square(factor, out=columns[len(names)])
                names.append(f"{name}^2")
    if kind in _PRODUCTS:
        end = len(names)
        for j, factor in enumerate(factors, start=1):
            start, end = end, end + len(factors) - j
            np.multiply(factor, factors[j:], out=columns[start:end])
        names += map("*".join, combinations(factor_names, 2))
    return replace(data, x=columns[: len(names)].T, names=tuple(names))
