"""Which effects the data ask for: one for each arm against the baseline, in each group."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Estimand
from dmlsweep.core.key import Key
from dmlsweep.core.levels import is_two_valued


class Contrast(NamedTuple):
    """One average to estimate: of an arm against the baseline, among some rows."""

    key: Key
    # The arm's code, from 1.
    arm: int
    # (n,): whether each row is in the key's group.
    rows: np.ndarray


def all_contrasts(data: Data, estimands: Iterable[Estimand], score: str) -> Iterator[Contrast]:
    for estimand in estimands:
        for group, rows in populations(data).items():
            for code, arm in enumerate(arm_names(data), start=1):
                yield Contrast(Key(score, estimand.name, arm, group), code, rows)


def arm_names(data: Data) -> tuple[str | None, ...]:
    """Of the arms other than the baseline. A treatment without arms has one, with no name."""
    return (None,) if data.arms is None else data.arms[1:]


def treatments(data: Data) -> np.ndarray:
    """(k, n): the treatment itself, or a dummy for each of `arm_names`."""
    if data.arms is None:
        return data.d[None]
    return (data.d == np.arange(1, len(data.arms))[:, None]).astype(float)


def arm_codes(data: Data) -> np.ndarray:
    """(n,): each row's arm, where 0 is the baseline or the lower of two values."""
    return data.d.astype(int) if data.arms else (data.d > data.d.min()).astype(int)


def arm_sizes(data: Data, rows: np.ndarray) -> np.ndarray:
    """How many clusters, or else rows, each arm has among these. A dose counts as one arm."""
    members = data.clustering.at(rows)
    if data.arms is None and not is_two_valued(data.d):
        return np.array([members.count])
    codes = arm_codes(data)[rows]
    arm_count = len(arm_names(data)) + 1
    return np.array([members.at(codes == arm).count for arm in range(arm_count)])


def group_rows(data: Data) -> dict[str, np.ndarray]:
    """An (n,) mask for each group, by its name."""
    if data.groups is None:
        return {}
    names, codes = data.group_levels
    return {name: codes == code for code, name in enumerate(names)}


def populations(data: Data) -> dict[str | None, np.ndarray]:
    """`group_rows`, after a mask of all rows, which has no name."""
    return {None: np.ones(data.n, bool)} | group_rows(data)


def group_dummies(data: Data) -> np.ndarray:
    """(n, groups)."""
    return np.array(list(group_rows(data).values()), float).reshape(-1, data.n).T


def interacted_with_groups(columns: np.ndarray, data: Data) -> np.ndarray:
    """From (k, n) to (groups × k, n): all columns times the first group's dummy, and so on."""
    return np.vstack([columns * rows for rows in group_rows(data).values()])


def as_assigned(data: Data) -> Data:
    """The data with their one instrument as the treatment, for the effects of assignment."""
    assert data.instruments is not None
    return replace(data, d=data.instruments[:, 0], instruments=None)
