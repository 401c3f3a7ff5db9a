"""Replays a few stored replications, to see whether today's code and packages still give them."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from dmlsweep.core.key import Key
from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store.cell_store import CellStore, Pilot, ResultFile
from dmlsweep.sweep.store.rows import Row, Rows, combine, durations
from dmlsweep.sweep.study.schema import MAX_REPLICATIONS
from dmlsweep.sweep.worker import runner

REPLAYS = 3
TOLERANCE = 1e-6
EVERY_REPLICATION = range(MAX_REPLICATIONS)

_COMPARED = (
    *("theta", "estimate", "se", "degrees_of_freedom"),
    *("ci_lower", "ci_upper", "gap_lower", "gap_upper"),
)
# R's clock is so coarse that two replays may well agree on such an extra.
_TIMING = re.compile(r"time|second|secs|elapsed", re.IGNORECASE)


class Replayed(NamedTuple):
    """`difference` describes the first that was found. `errors` are of replays that failed."""

    difference: str | None
    errors: list[str]
    seen: provenance.Seen


class Budget:
    """The time for replays. A command that only looks leaves the long ones to the sweep."""

    SECONDS_TO_LOOK = 60

    def __init__(self, only_looking: bool, should_stop: Callable[[], bool] = lambda: False) -> None:
        self.only_looking, self.should_stop = only_looking, should_stop
        self.put_off: set[str] = set()
        self._deadline = time.monotonic() + (self.SECONDS_TO_LOOK if only_looking else math.inf)

    def allows(self, cell: Cell, stored: Rows) -> bool:
        taken = durations(stored)
        if time.monotonic() + REPLAYS * (taken.mean() if len(taken) else 0) > self._deadline:
            self.put_off.add(cell.folder)
        return cell.folder not in self.put_off


def sample(files: Iterable[ResultFile]) -> Rows:
    """Enough of a cell to replay. It stands for the rest, which were checked against it."""
    rows = combine([], EVERY_REPLICATION)
    for file in files:
        rows = combine([rows, file.rows], EVERY_REPLICATION)
        if len(_replayable(rows)) >= REPLAYS:
            break
    return rows


def replay(cell: Cell, store: CellStore, stored: Rows, budget: Budget) -> Replayed:
    """The first, a middle and the last of `stored`, which a fault of state would set apart."""
    indices = _replayable(stored)
    places = {step * (len(indices) - 1) // (REPLAYS - 1) for step in range(REPLAYS)}
    chosen = [indices[place] for place in sorted(places)] if indices else []
    expected: dict[int, list[Row]] = defaultdict(list)
    wanted = [index in chosen for index in stored.table["replication"].to_pylist()]
    for row in stored.where(wanted).table.to_pylist():
        expected[row["replication"]].append(row)
    terms = store.terms._replace(timeout_seconds=None)
    pilot = store.pilot() if cell.needs_pilot and chosen else Pilot({}, {})
    options = (pilot or runner.pilot(cell, terms, should_stop=budget.should_stop)).options

    def computed(indices: Sequence[int]) -> list[runner.ReplicationResult]:
        events = runner.outcomes(cell, indices, options, terms, should_stop=budget.should_stop)
        return [event for event in events if isinstance(event, runner.ReplicationResult)]

    difference, errors, seen = None, [], provenance.Seen({}, {})
    for outcome in computed(chosen):
        if outcome.seen:
            seen = outcome.seen._replace(inputs=seen.inputs | outcome.seen.inputs)
        errors += [outcome.rows[0]["error"]] if outcome.failed else []
        if not difference and (found := _difference(expected, outcome, computed)):
            difference = f"replication {outcome.replication} {found}"
    return Replayed(difference, errors, seen)


def upgrades(stored: Rows, versions: Mapping[str, str]) -> set[str]:
    """Each package whose version differs from one that computed `stored`."""
    return {
        f"{package} {old} -> {new}"
        for package, new in versions.items()
        for old in stored.versions.get(package, ())
        if old != new
    }


def check_versions(
    cell: Cell, store: CellStore, stored: Rows, versions: Mapping[str, str], budget: Budget
) -> None:
    """Refuse to go on with `versions` if they would not give the rows that the cell has."""
    changes = upgrades(stored, versions)
    if not changes or not (changes := changes - store.checks()) or not budget.allows(cell, stored):
        return
    replayed = replay(cell, store, stored, budget)
    if replayed.difference:
        raise InputError(
            f"the stored results of {cell.folder} cannot be reproduced since versions changed "
            f"({', '.join(sorted(changes))}): {replayed.difference}. Nothing was mixed or lost. "
            "Either install the earlier versions again, or compute the cell anew: move or delete "
            f"{store.folder}, or set `results` to another folder"
        )
    if not budget.only_looking:
        store.add_checks(changes | upgrades(stored, replayed.seen.versions))


def _replayable(rows: Rows) -> list[int]:
    """Those with estimates, or where there are none the infeasible ones."""
    statuses = rows.statuses()
    by_status = ([i for i in statuses if statuses[i] == each] for each in ("ok", "infeasible"))
    return next(filter(None, by_status), [])


def _difference(
    expected: Mapping[int, Sequence[Row]],
    outcome: runner.ReplicationResult,
    computed: Callable[[Sequence[int]], list[runner.ReplicationResult]],
) -> str | None:
    stored, fresh = expected[outcome.replication], outcome.rows
    if outcome.failed:
        return f"now fails with {fresh[0]['error']}"
    if set(map(_key, stored)) != set(map(_key, fresh)):
        return "now gives other estimates than were stored"
    before, after = _values(stored), _values(fresh)
    moved = [
        place for place in before if place in after and not _close(before[place], after[place])
    ]
    if moved and not any(name in _COMPARED for _, name in moved):
        # Some extras differ from run to run under the same versions, too.
        again = _values(computed([outcome.replication])[0].rows)
        moved = [place for place in moved if again.get(place) == after[place]]
    if not moved:
        return None
    return f"now has the {moved[0][1]} {after[moved[0]]} in place of {before[moved[0]]}"


def _key(row: Row) -> Key:
    return Key(*(row[name] for name in Key._fields))


def _values(rows: Iterable[Row]) -> dict[tuple[Key, str], float | None]:
    values: dict[tuple[Key, str], float | None] = {}
    for row in rows:
        extras = {f"extra {each['name']}": each["value"] for each in row.get("extras") or ()}
        named = {name: row.get(name) for name in _COMPARED}
        named |= {name: value for name, value in extras.items() if not _TIMING.search(name)}
        values |= {(_key(row), name): value for name, value in named.items()}
    return values


def _close(was: float | None, now: float | None) -> bool:
    return was == now if was is None or now is None else math.isclose(was, now, rel_tol=TOLERANCE)
