"""Replays one replication or redraws its data, and clears the failed ones for another try."""

import faulthandler
from contextlib import chdir
from pathlib import Path

from dmlsweep import plugins
from dmlsweep.core.data import Data
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep import provenance
from dmlsweep.sweep.store import lock
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.rows import Rows, to_table, with_intervals
from dmlsweep.sweep.study.grid import Study, StudyCell
from dmlsweep.sweep.worker import replication

_PRINTED = (
    *("score", "estimand", "arm", "group", "theta", "estimate", "se"),
    *("ci_lower", "ci_upper", "gap_lower", "gap_upper", "error", "warnings"),
)


def _find(study: Study, wanted: str) -> StudyCell:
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
    # A crash is to show where it happened, too.
    faulthandler.enable(2)
    pilot = study.store(entry).pilot()
    with using_threads(1):
        chosen = pilot.options if pilot else {}
        if pilot is None and entry.cell.needs_pilot:
            chosen = replication.pilot(entry.cell)
        rows, error = replication.run(entry.cell, index, chosen, study.settings.level)
    shown = with_intervals(Rows(to_table(rows), {}), study.settings.level).table.to_pylist()
    for row in shown if error is None else ():
        print("  ".join(f"{key} {row[key]}" for key in _PRINTED if row[key] is not None))
    return error


def redraw(results: Path, folder: str, index: int) -> Data:
    """The very data that a replication of the cell in `folder` saw."""
    cell, store, _ = CellStore.of(results, folder).frozen()
    if any(cell.revisions.get(name) != now for name, now in cell.drawable.revisions.items()):
        raise InputError(f"the design {cell.design} has changed since {folder} was computed")
    files = list(store.files(range(index, index + 1)))
    outdated = files and all(file.outdated for file in files)
    if outdated or provenance.changed(cell.depends):
        raise InputError(f"a file that {folder} depends on has changed since it was computed")
    try:
        with using_threads(1), chdir("."):
            return replication.draw(cell, index)
    finally:
        # Later calls from this process are to see the plug-in's file as it is now.
        plugins.pin({})


def forget(study: Study) -> int:
    """Make the study's failed replications missing again, and return their number."""
    with lock.sole_sweep():
        # Rows of format 1 must be checked before any is written anew.
        study.check_stored()
        return sum(
            study.store(entry).forget_failures(entry.cell, range(entry.planned))
            for entry in study.entries
        )
