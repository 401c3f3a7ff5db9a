"""Replays a few stored replications, to see whether today's code and packages still give them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from dmlsweep.core.estimate import Key
from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance, runner
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.rows import Row, Rows, combine, durations
from dmlsweep.sweep.schema import MAX_REPLICATIONS
from dmlsweep.sweep.store import CellStore, ResultFile

REPLAYS = 3
TOLERANCE = 1e-6
EVERY_REPLICATION = range(MAX_REPLICATIONS)

_COMPARED = (
    *("theta", "estimate", "se", "degrees_of_freedom"),
    *("ci_lower", "ci_upper", "gap_lower", "gap_upper"),
)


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
    pilot = store.pilot() if cell.needs_pilot else None
    options = pilot.options if pilot else {}
    if cell.needs_pilot and pilot is None and chosen:
        options = runner.pilot(cell, should_stop=budget.should_stop).options
    difference, errors, seen = None, [], provenance.Seen({}, {})
    terms = store.terms._replace(timeout_seconds=None)
    for outcome in runner.outcomes(cell, chosen, options, terms, should_stop=budget.should_stop):
        if isinstance(outcome, runner.Outcome):
            if outcome.seen:
                seen = outcome.seen._replace(inputs=seen.inputs | outcome.seen.inputs)
            errors += [outcome.rows[0]["error"]] if outcome.failed else []
            if found := _difference(expected[outcome.replication], outcome.rows):
                difference = difference or f"replication {outcome.replication} {found}"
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


def _difference(stored: Iterable[Row], fresh: Iterable[Row]) -> str | None:
    before, after = (
        {Key(*(row[name] for name in Key._fields)): row for row in rows} for rows in (stored, fresh)
    )
    for row in after.values():
        if row["status"] == "failed":
            return f"now fails with {row['error']}"
    if before.keys() != after.keys():
        return "now gives other estimates than were stored"
    for key, old in before.items():
        for name in _COMPARED:
            was, now = old[name], after[key].get(name)
            close = (
                was is not None and now is not None and math.isclose(was, now, rel_tol=TOLERANCE)
            )
            if not close and was != now:
                return f"now has the {name} {now} in place of {was}"
    return None
