"""How many replications each scenario needs to reach the study's `precision`.

The targets are Monte Carlo standard errors (Morris, White and Crowther, 2019). With R replications,
those of the bias and of the coverage c are

    sd(estimate − truth) / √R    and    √(c (1 − c) / R).

Both fall as 1 / √R, so one that is k times its target calls for k² times as many replications.

All cells of a scenario share one count, which keeps comparisons paired. It starts at 100 and grows
until every estimate of every cell meets the targets, or its cap. Each step looks only at the
replications below the current count, so the final count depends on their values alone, and not on
whatever else the store holds.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.sweep.store.rows import INTERVAL_COLUMNS
from dmlsweep.sweep.study.expanded_study import ExpandedStudy, StudyCell
from dmlsweep.sweep.study.schema import Precision

# Enough replications to estimate a Monte Carlo SE from.
FIRST_COUNT = 100
# Aiming a little high saves a round, which on a cluster is a wait in the queue.
_MARGIN = 1.1
# One wild estimate among few must not commit a scenario to its cap.
_MAX_GROWTH = 10
# Counts are rounded up to a multiple of this.
_ROUND_TO = 10

_NUMERIC_COLUMNS = ("replication", "theta", "estimate", *INTERVAL_COLUMNS)


class UnmetTargets(NamedTuple):
    """The labels of the scenarios that have not reached the targets."""

    # Their counts cannot be decided until more replications have run.
    undecided: list[str]
    # They are at their cap.
    capped: list[str]


def set_planned_counts(study: ExpandedStudy) -> UnmetTargets:
    """Set each entry's `planned` to the count that the stored replications call for."""
    standing = UnmetTargets([], [])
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
        count = required_count(cells, targets)
        for entry in entries:
            entry.planned = min(count, entry.cap)
        if any(cell.lacks_replications(count) or cell.only_fails for cell in cells):
            standing.undecided.append(scenario)
        elif any(cell.growth_needed(count, targets) > 1 for cell in cells):
            standing.capped.append(scenario)
    return standing


def required_count(cells: Sequence["CellSample"], targets: Precision) -> int:
    """The first count at which a scenario is precise enough, at its cap, or lacks replications."""
    count = FIRST_COUNT
    while True:
        # A cell that only fails may never be complete, and must not hold up the others.
        growing = [cell for cell in cells if count < cell.cap and not cell.only_fails]
        if any(cell.lacks_replications(count) for cell in growing):
            return count
        next_counts = []
        for cell in growing:
            growth = cell.growth_needed(count, targets)
            if growth > 1:
                next_counts.append(min(cell.cap, _next_count(count, growth)))
        if not next_counts:
            return count
        count = max(next_counts)


def _next_count(count: int, growth: float) -> int:
    return _ROUND_TO * math.ceil(count * min(_MARGIN * growth, _MAX_GROWTH) / _ROUND_TO)


class CellSample:
    """The replications that one cell has stored, up to its `cap`."""

    def __init__(self, rows: pa.Table, cap: int) -> None:
        self.cap = cap
        # By way of lists, as `to_numpy` would make `status` and the dry run import pandas.
        numbers = {name: np.array(rows[name].to_pylist(), float) for name in _NUMERIC_COLUMNS}
        statuses = rows["status"].to_pylist()
        self._replications = np.unique(numbers["replication"])
        in_first_round = numbers["replication"] < FIRST_COUNT
        self.only_fails = set(itertools.compress(statuses, in_first_round)) == {"failed"}

        rows_by_key: dict[Any, list[int]] = defaultdict(list)
        keys = zip(*(rows[name].to_pylist() for name in KEY_COLUMNS), strict=True)
        for row, key in enumerate(keys):
            if statuses[row] == "ok":
                rows_by_key[key].append(row)
        # For each key, the numeric columns of its successful replications.
        self._columns_by_key: list[dict[str, np.ndarray]] = []
        for key_rows in rows_by_key.values():
            self._columns_by_key.append({name: each[key_rows] for name, each in numbers.items()})

    def lacks_replications(self, count: int) -> bool:
        """Whether any of the first `count`, up to the cap, has yet to run."""
        count = min(count, self.cap)
        return bool(np.searchsorted(self._replications, count) < count)

    def growth_needed(self, count: int, targets: Precision) -> float:
        """The factor by which `count` must grow: the largest (Monte Carlo SE / target)²."""
        ratios = [0.0]
        for columns in self._columns_by_key:
            below_count = columns["replication"] < count
            sample = {name: column[below_count] for name, column in columns.items()}
            if targets.bias is not None:
                ratios.append(_bias_mcse(sample) / targets.bias)
            if targets.coverage is not None:
                ratios.append(_coverage_mcse(sample) / targets.coverage)
        return max(ratio * ratio for ratio in ratios)


def _bias_mcse(sample: dict[str, np.ndarray]) -> float:
    """The Monte Carlo SE of the bias, or of the mean estimate where the truth is unknown."""
    count = len(sample["estimate"])
    if count == 0:
        return 0.0
    if count == 1:
        return math.inf
    with np.errstate(all="ignore"):
        errors = sample["estimate"] - np.nan_to_num(sample["theta"])
        mcse = float(errors.std(ddof=1)) / math.sqrt(count)
    return mcse if math.isfinite(mcse) else math.inf


def _coverage_mcse(sample: dict[str, np.ndarray]) -> float:
    """The Monte Carlo SE of the coverage, over the replications with a truth and an interval."""
    truth = sample["theta"]
    count = np.count_nonzero(~np.isnan(truth) & ~np.isnan(sample["ci_lower"]))
    if not count:
        return 0.0
    in_interval = (sample["ci_lower"] <= truth) & (truth <= sample["ci_upper"])
    in_gap = (sample["gap_lower"] < truth) & (truth < sample["gap_upper"])
    # Two hits and two misses are added (Agresti and Coull, 1998), or 100 hits would look exact.
    coverage = (np.count_nonzero(in_interval & ~in_gap) + 2) / (count + 4)
    return math.sqrt(coverage * (1 - coverage) / count)
