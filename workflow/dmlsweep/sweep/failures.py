"""Replays one replication, and clears the failed ones for another try."""

from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep import guard, replication
from dmlsweep.sweep.store import CellStore
from dmlsweep.sweep.study import Entry, Study


def _find(study: Study, wanted: str) -> Entry:
    """The cell with this estimator, or with `wanted` in its folder's name."""
    found = [entry for entry in study.entries if entry.estimator.label == wanted]
    found = found or [entry for entry in study.entries if wanted in entry.cell.folder]
    if not found:
        raise unknown("cell", wanted, (entry.cell.short_id for entry in study.entries))
    if len({entry.cell.folder for entry in found}) > 1:
        raise InputError(f"{wanted!r} fits {len(found)} cells; take an id from `dmlsweep status`")
    return found[0]


def replay(study: Study, wanted: str, index: int) -> BaseException | None:
    """Run one replication here and print its rows. Return what it raised. Nothing is stored."""
    entry = _find(study, wanted)
    if not 0 <= index < entry.planned:
        raise InputError(f"this cell's replications are 0 to {entry.planned - 1}, not {index}")
    print(f"{entry.estimator.label} on {entry.scenario.label}, replication {index}", flush=True)
    chosen = CellStore.of(study.results, entry.cell.folder).pilot()
    with using_threads(1):
        if chosen is None:
            chosen = replication.pilot(entry.cell) if entry.cell.needs_pilot else {}
        rows, error = replication.run(entry.cell, index, chosen)
    for row in rows if error is None else ():
        print("  ".join(f"{key} {row[key]}" for key in ("score", "theta", "estimate", "se")))
    return error


def forget(study: Study) -> int:
    """Make the study's failed replications missing again, and return their number."""
    with guard.sole_sweep():
        return sum(
            CellStore.of(study.results, entry.cell.folder).forget_failures(
                entry.cell, range(entry.planned)
            )
            for entry in study.entries
        )
