"""Replays a few stored replications, to see whether today's code and packages still give them.

The versions of packages are not in a cell's hash, as most upgrades change no number and would only
waste finished work. Instead, before rows from two versions are mixed, three stored replications
are computed again. If they agree, the upgrade is noted in the cell's checks.json and is not checked
again. If they differ, the sweep stops. `study.migration` checks format 1 by the same replay.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from dmlsweep.core.key import KEY_COLUMNS, Key
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.provenance import Provenance
from dmlsweep.sweep.store.cell_store import EVERY_REPLICATION, CellStore, ResultFile
from dmlsweep.sweep.store.rows import INTERVAL_COLUMNS, Row, Rows, combine, durations
from dmlsweep.sweep.worker import runner
from dmlsweep.sweep.worker.runner import ReplicationResult

# The first, a middle and the last, which also exposes a plug-in that keeps state between calls.
REPLAYS = 3
# The relative difference that is put down to rounding.
TOLERANCE = 1e-6

_COMPARED_COLUMNS = ("theta", "estimate", "se", "degrees_of_freedom", *INTERVAL_COLUMNS)
# Extras with such names are not compared. R's clock is so coarse that two replays may well agree on
# a timing, which would then pass for a reproducible number.
_TIMING_NAME = re.compile(r"time|second|secs|elapsed", re.IGNORECASE)


class ReplayReport(NamedTuple):
    # The first difference from the stored rows, in words. None if all replays agree with them.
    difference: str | None
    # Of the replays that failed.
    errors: list[str]
    provenance: Provenance


class ReplayBudget:
    """The time that a command may spend on replays, and whether it may record what they show.

    A read-only command, such as a dry run or `status`, leaves long replays to the sweep.
    """

    READ_ONLY_SECONDS = 60

    def __init__(self, read_only: bool, should_stop: Callable[[], bool] = lambda: False) -> None:
        self.read_only = read_only
        self.should_stop = should_stop
        # The folders of the cells that have been left unchecked.
        self.postponed: set[str] = set()
        self._deadline = time.monotonic() + self.READ_ONLY_SECONDS if read_only else math.inf

    def allows(self, cell: Cell, stored: Rows) -> bool:
        """Whether there is time to replay the cell. If not, it is noted as postponed."""
        seconds = durations(stored)
        expected = REPLAYS * seconds.mean() if len(seconds) else 0
        if time.monotonic() + expected > self._deadline:
            self.postponed.add(cell.folder)
        return cell.folder not in self.postponed


def rows_to_replay(files: Iterable[ResultFile]) -> Rows:
    """The rows of the first few files, enough for a replay.

    They stand for the whole cell, because its later rows were checked against them.
    """
    rows = Rows.empty()
    for file in files:
        rows = combine([rows, file.rows], EVERY_REPLICATION)
        if len(_replayable(rows)) >= REPLAYS:
            break
    return rows


def check_versions(
    cell: Cell, store: CellStore, stored: Rows, versions: Mapping[str, str], budget: ReplayBudget
) -> None:
    """Refuse to go on with `versions` if they would not give the rows that the cell has."""
    unchecked = version_changes(stored, versions)
    if unchecked:
        unchecked -= store.passed_checks()
    if not unchecked or not budget.allows(cell, stored):
        return
    report = replay(cell, store, stored, budget)
    if report.difference:
        raise InputError(
            f"the stored results of {cell.folder} cannot be reproduced since versions changed "
            f"({', '.join(sorted(unchecked))}): {report.difference}. Nothing was mixed or lost. "
            "Either install the earlier versions again, or compute the cell anew: move or delete "
            f"{store.folder}, or set `results` to another folder"
        )
    if not budget.read_only:
        store.add_passed_checks(unchecked | version_changes(stored, report.provenance.versions))


def version_changes(stored: Rows, versions: Mapping[str, str]) -> set[str]:
    """Each way in which `versions` differ from those behind `stored`, as "numpy 2.1 -> 2.2"."""
    changes = set()
    for package, new in versions.items():
        for old in stored.versions.get(package, ()):
            if old != new:
                changes.add(f"{package} {old} -> {new}")
    return changes


def replay(cell: Cell, store: CellStore, stored: Rows, budget: ReplayBudget) -> ReplayReport:
    """Compute a few of the `stored` replications again, and compare. Nothing is written."""
    indices = _evenly_spaced(_replayable(stored))
    expected: dict[int, list[Row]] = defaultdict(list)
    is_replayed = [index in indices for index in stored.table["replication"].to_pylist()]
    for row in stored.where(is_replayed).table.to_pylist():
        expected[row["replication"]].append(row)

    # A slower machine must not make a replay fail.
    conditions = store.conditions._replace(timeout_seconds=None)
    options = {}
    if cell.needs_pilot and indices:
        pilot = store.pilot()
        if pilot is None:
            pilot = runner.compute_pilot(cell, conditions, should_stop=budget.should_stop)
        options = pilot.options

    def compute(replications: Sequence[int]) -> list[ReplicationResult]:
        events = runner.run_replications(
            cell, replications, options, conditions, should_stop=budget.should_stop
        )
        return [event for event in events if isinstance(event, ReplicationResult)]

    first_difference = None
    errors = []
    used = Provenance({}, {})
    for result in compute(indices):
        if result.provenance:
            used = result.provenance._replace(inputs=used.inputs | result.provenance.inputs)
        if result.failed:
            errors.append(result.error)
        if first_difference is None:
            difference = _difference(expected[result.replication], result, compute)
            if difference:
                first_difference = f"replication {result.replication} {difference}"
    return ReplayReport(first_difference, errors, used)


def _replayable(rows: Rows) -> list[int]:
    """The replications that have estimates, or where there are none the infeasible ones."""
    statuses = rows.statuses()
    with_estimates = [index for index, status in statuses.items() if status == "ok"]
    if with_estimates:
        return with_estimates
    return [index for index, status in statuses.items() if status == "infeasible"]


def _evenly_spaced(indices: Sequence[int]) -> list[int]:
    """Up to REPLAYS of `indices`, from the first to the last."""
    if not indices:
        return []
    positions = {step * (len(indices) - 1) // (REPLAYS - 1) for step in range(REPLAYS)}
    return [indices[position] for position in sorted(positions)]


def _difference(
    stored: Sequence[Row],
    replayed: ReplicationResult,
    compute: Callable[[Sequence[int]], list[ReplicationResult]],
) -> str | None:
    """How a replay differs from the stored rows of its replication, if it does."""
    if replayed.failed:
        return f"now fails with {replayed.error}"
    if set(map(_key, stored)) != set(map(_key, replayed.rows)):
        return "now gives other estimates than were stored"
    before = _compared_numbers(stored)
    after = _compared_numbers(replayed.rows)
    changed = [item for item in before if item in after and not _agree(before[item], after[item])]
    if changed and not any(name in _COMPARED_COLUMNS for _, name in changed):
        # Only extras have changed. Those that a second replay changes again are not reproducible
        # under any versions, and say nothing about the upgrade.
        again = _compared_numbers(compute([replayed.replication])[0].rows)
        changed = [item for item in changed if again.get(item) == after[item]]
    if not changed:
        return None
    key, name = changed[0]
    return f"now has the {name} {after[key, name]} in place of {before[key, name]}"


def _key(row: Row) -> Key:
    return Key(*(row[name] for name in KEY_COLUMNS))


def _compared_numbers(rows: Iterable[Row]) -> dict[tuple[Key, str], float | None]:
    """Each number, by its estimate's key and by the name of its column or extra."""
    numbers = {}
    for row in rows:
        key = _key(row)
        for name in _COMPARED_COLUMNS:
            numbers[key, name] = row.get(name)
        for extra in row.get("extras") or ():
            if not _TIMING_NAME.search(extra["name"]):
                numbers[key, f"extra {extra['name']}"] = extra["value"]
    return numbers


def _agree(before: float | None, after: float | None) -> bool:
    if before is None or after is None:
        return before == after
    return math.isclose(before, after, rel_tol=TOLERANCE)
