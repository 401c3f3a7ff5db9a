"""How many replications each scenario needs to reach the study's `precision`.

A scenario climbs through counts, from 100. Each step looks at the replications below the current
count alone, so the last count is a function of their values, whatever else the store holds.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmlsweep.sweep.study.schema import Precision

if TYPE_CHECKING:
    from dmlsweep.sweep.study.grid import Study, StudyCell

FIRST_COUNT = 100
# Aiming a little high saves a round, which on a cluster is a wait in the queue.
_MARGIN = 1.1
# One wild estimate among few must not commit a scenario to its cap.
_LARGEST_STEP = 10
_ROUND_TO = 10

_KEY = ("score", "estimand", "arm", "group")
_NUMBERS = ("replication", "theta", "estimate", "ci_lower", "ci_upper", "gap_lower", "gap_upper")


class Standing(NamedTuple):
    """Scenarios whose count awaits more values, and those at the cap and short of the target."""

    undecided: list[str]
    capped: list[str]


def settle(study: "Study") -> Standing:
    """Set each entry's `planned` to the count that the stored values call for."""
    standing = Standing([], [])
    targets = study.settings.precision
    if targets is None:
        return standing
    by_scenario: dict[str, list[StudyCell]] = defaultdict(list)
    for entry in study.entries:
        by_scenario[entry.scenario.label].append(entry)
    for scenario, entries in by_scenario.items():
        cells = [
            CellSample(study.rows(entry, range(entry.cap)).table, entry.cap) for entry in entries
        ]
        count = climb(cells, targets)
        for entry in entries:
            entry.planned = min(count, entry.cap)
        if any(cell.lacks(count) or cell.only_fails for cell in cells):
            standing.undecided.append(scenario)
        elif any(cell.shortfall(count, targets) > 1 for cell in cells):
            standing.capped.append(scenario)
    return standing


def climb(cells: Sequence["CellSample"], targets: Precision) -> int:
    """The first count at which a scenario is precise enough, at its cap, or lacks replications."""
    count = FIRST_COUNT
    while True:
        # A cell that only fails may never be complete, and must not hold up the others.
        growing = [cell for cell in cells if count < cell.cap and not cell.only_fails]
        if any(cell.lacks(count) for cell in growing):
            return count
        wanted = [
            min(cell.cap, _step_up(count, shortfall))
            for cell in growing
            if (shortfall := cell.shortfall(count, targets)) > 1
        ]
        if not wanted:
            return count
        count = max(wanted)


def _step_up(count: int, shortfall: float) -> int:
    return _ROUND_TO * math.ceil(count * min(_MARGIN * shortfall, _LARGEST_STEP) / _ROUND_TO)


class CellSample:
    """What one cell holds, of replications up to `cap`."""

    def __init__(self, rows: pa.Table, cap: int) -> None:
        self.cap = cap
        # By way of lists, as `to_numpy` would make `status` and the dry run import pandas.
        numbers = {name: np.array(rows[name].to_pylist(), float) for name in _NUMBERS}
        statuses = rows["status"].to_pylist()
        self._held = np.unique(numbers["replication"])
        early = numbers["replication"] < FIRST_COUNT
        self.only_fails = set(itertools.compress(statuses, early)) == {"failed"}
        by_key: dict[Any, list[int]] = defaultdict(list)
        for row, key in enumerate(zip(*(rows[name].to_pylist() for name in _KEY), strict=True)):
            if statuses[row] == "ok":
                by_key[key].append(row)
        self._estimands = [
            {name: column[chosen] for name, column in numbers.items()} for chosen in by_key.values()
        ]

    def lacks(self, count: int) -> bool:
        count = min(count, self.cap)
        return bool(np.searchsorted(self._held, count) < count)

    def shortfall(self, count: int, targets: Precision) -> float:
        """The factor by which `count` must grow for the least precise of the cell's estimates."""
        ratios = [0.0]
        for columns in self._estimands:
            first = {name: each[columns["replication"] < count] for name, each in columns.items()}
            if targets.bias is not None:
                ratios.append(_bias_mcse(first) / targets.bias)
            if targets.coverage is not None:
                ratios.append(_coverage_mcse(first) / targets.coverage)
        return max(ratio * ratio for ratio in ratios)


def _bias_mcse(rows: dict[str, np.ndarray]) -> float:
    """Without a truth, that of the mean estimate."""
    with np.errstate(all="ignore"):
        deviation = rows["estimate"] - np.nan_to_num(rows["theta"])
        if len(deviation) < 2:
            return math.inf if len(deviation) else 0.0
        mcse = float(deviation.std(ddof=1)) / math.sqrt(len(deviation))
    return mcse if math.isfinite(mcse) else math.inf


def _coverage_mcse(rows: dict[str, np.ndarray]) -> float:
    theta = rows["theta"]
    count = np.count_nonzero(~np.isnan(theta) & ~np.isnan(rows["ci_lower"]))
    if not count:
        return 0.0
    inside = (rows["ci_lower"] <= theta) & (theta <= rows["ci_upper"])
    in_gap = (rows["gap_lower"] < theta) & (theta < rows["gap_upper"])
    # Two hits and two misses are added (Agresti and Coull, 1998), or 100 hits would look exact.
    share = (np.count_nonzero(inside & ~in_gap) + 2) / (count + 4)
    return math.sqrt(share * (1 - share) / count)
