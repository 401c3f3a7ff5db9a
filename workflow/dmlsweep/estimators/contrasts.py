"""Which effects the data ask for: one for each arm against the baseline, in each group."""

from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data, is_two_valued


def arm_names(data: Data) -> tuple[str | None, ...]:
    """Of the arms beside the baseline. A treatment without arms has one, with no name."""
    return (None,) if data.arms is None else data.arms[1:]


def treatments(data: Data) -> np.ndarray:
    """One line for each of `arm_names`."""
    if data.arms is None:
        return data.d[None]
    return (data.d == np.arange(1, len(data.arms))[:, None]).astype(float)


def arm_codes(data: Data) -> np.ndarray:
    """Each row's arm, where 0 is the baseline or the lower of two values."""
    return data.d.astype(int) if data.arms else (data.d > data.d.min()).astype(int)


def level_sizes(data: Data, rows: np.ndarray) -> np.ndarray:
    """How many of these rows, or of their clusters, each arm has. A dose counts as one arm."""
    levels = arm_codes(data) * (data.arms is not None or is_two_valued(data.d))
    count, own = levels.max() + 1, levels[rows]
    if data.clusters is not None:
        own = np.unique(data.clusters[rows] * count + own) % count
    return np.bincount(own, minlength=count)


def group_rows(data: Data) -> dict[str, np.ndarray]:
    """Which rows are in each group."""
    if data.groups is None:
        return {}
    names, codes = data.group_levels
    return {name: codes == code for code, name in enumerate(names)}


def group_dummies(data: Data) -> np.ndarray:
    """One column for each group."""
    return np.array(list(group_rows(data).values()), float).reshape(-1, data.n).T


def by_group(lines: np.ndarray, data: Data) -> np.ndarray:
    """Each line within each group and zero elsewhere, a group's lines together."""
    return np.vstack([lines * rows for rows in group_rows(data).values()])


def populations(data: Data) -> dict[str | None, np.ndarray]:
    """All rows, which have no name, and then each group's."""
    return {None: np.ones(data.n, bool)} | group_rows(data)


def as_assigned(data: Data) -> Data:
    """With the one instrument in the treatment's place."""
    assert data.instruments is not None
    return replace(data, d=data.instruments[:, 0], instruments=None)
