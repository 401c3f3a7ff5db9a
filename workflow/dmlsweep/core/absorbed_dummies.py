"""Absorbed fixed effects as ordinary controls, for a plug-in that reads x alone."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data, check_size


def with_dummies(data: Data) -> Data:
    """The data with a column of x for each level of each factor, in place of `absorb`."""
    if data.absorb is None:
        return data
    level_counts = data.absorb.max(axis=0) + 1
    check_size(data.n, data.p + int(level_counts.sum()))
    columns = [data.x]
    names = [data.control_name(j) for j in range(data.p)]
    factor_names = data.source.absorbed if data.source else ()
    for index, count in enumerate(level_counts):
        factor = factor_names[index] if index < len(factor_names) else f"fixed{index + 1}"
        columns.append(data.absorb[:, index, None] == np.arange(count))
        names += [f"{factor}#{code + 1}" for code in range(count)]
    return replace(data, x=np.hstack(columns), names=tuple(names), absorb=None, source=None)
