"""Squares and pairwise products of the controls, as further controls."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from dmlsweep.core.data import MAX_COLUMNS, Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.standardise import unit_columns
from dmlsweep.errors import InfeasibleError

MAX_VALUES = 100_000_000

# The values of the option `expand` that add each kind of term.
WITH_SQUARES = ("squares", "both")
WITH_PRODUCTS = ("interactions", "both")


def expanded_width(p: int, kind: str) -> int:
    """The most columns that p controls can become."""
    width = p
    if kind in WITH_SQUARES:
        width += p
    if kind in WITH_PRODUCTS:
        width += p * (p - 1) // 2
    return width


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
    standardised, varying = unit_columns(data.x)
    standardised *= np.sqrt(data.n)
    factors = np.ascontiguousarray(standardised.T, dtype=data.x.dtype)
    del standardised
    names = [data.control_name(j) for j in range(data.p)]
    factor_names = [names[j] for j in varying]

    # Filled in place, as the result may take most of the memory. One is filled for each name.
    columns = np.empty((width, data.n), data.x.dtype)
    columns[: data.p] = data.x.T
    if kind in WITH_SQUARES:
        for factor, name in zip(factors, factor_names, strict=True):
            # The square of a dummy only repeats it.
            if not is_two_valued(factor):
                np.square(factor, out=columns[len(names)])
                names.append(f"{name}^2")
    if kind in WITH_PRODUCTS:
        start = len(names)
        for j, factor in enumerate(factors):
            later = factors[j + 1 :]
            np.multiply(factor, later, out=columns[start : start + len(later)])
            start += len(later)
        names += map("*".join, combinations(factor_names, 2))
    return replace(data, x=columns[: len(names)].T, names=tuple(names))
