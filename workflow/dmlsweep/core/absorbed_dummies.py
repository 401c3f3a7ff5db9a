"""Absorbed fixed effects as ordinary controls, for code that reads x alone."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data, check_size


def with_dummies(data: Data) -> Data:
    """With a column of x for each level of each factor, in place of `absorb`."""
    if data.absorb is None:
        return data
    counts = data.absorb.max(axis=0) + 1
    check_size(data.n, data.p + int(counts.sum()))
    blocks, names = [data.x], [data.control_name(j) for j in range(data.p)]
    named = data.source.absorbed if data.source else ()
    for place, count in enumerate(counts):
        factor = named[place] if place < len(named) else f"fixed{place + 1}"
        blocks.append(data.absorb[:, place, None] == np.arange(count))
        names += [f"{factor}#{code + 1}" for code in range(count)]
    return replace(data, x=np.hstack(blocks), names=tuple(names), absorb=None, source=None)
