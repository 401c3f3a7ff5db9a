"""Looking into a sweep's failures: replay a replication, redraw its data, or have it run again.

All three rely on a replication's random streams depending only on its cell and its number.
"""

import faulthandler
from contextlib import chdir
from pathlib import Path

from dmlsweep import plugins
from dmlsweep.core.data import Data
from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep import provenance
from dmlsweep.sweep.store import lock
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.rows import INTERVAL_COLUMNS, Rows, to_table, with_intervals
from dmlsweep.sweep.study.expanded_study import StudyCell
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.worker import replication

_PRINTED_COLUMNS = (*KEY_COLUMNS, "theta", "estimate", "se", *INTERVAL_COLUMNS, "error", "warnings")
_STDERR_DESCRIPTOR = 2


def replay(study: Study, cell_name: str, index: int) -> BaseException | None:
    """Run one replication here and print its rows. Return what it raised. Nothing is stored."""
    entry = _find_entry(study, cell_name)
    if not 0 <= index < entry.planned:
        raise InputError(f"this cell's replications are 0 to {entry.planned - 1}, not {index}")
    print(f"{entry.estimator.label} on {entry.scenario.label}, replication {index}", flush=True)
    # A crash is to show where it happened, too.
    faulthandler.enable(_STDERR_DESCRIPTOR)
    pilot = study.store(entry).pilot()
    with using_threads(1):
        if pilot is not None:
            pilot_options = pilot.options
        elif entry.cell.needs_pilot:
            pilot_options = replication.pilot(entry.cell)
        else:
            pilot_options = {}
        rows, error = replication.run(entry.cell, index, pilot_options, study.settings.level)
    if error is not None:
        return error
    for row in with_intervals(Rows(to_table(rows), {}), study.settings.level).table.to_pylist():
        names = [name for name in _PRINTED_COLUMNS if row[name] is not None]
        print("  ".join(f"{name} {row[name]}" for name in names))
    return None


def redraw(results: Path, folder: str, index: int) -> Data:
    """The very data that a replication of the cell in `folder` saw."""
    cell, store, _ = CellStore.in_results(results, folder).read_frozen()
    for name, revision in cell.drawable.revisions.items():
        if cell.revisions.get(name) != revision:
            raise InputError(f"the design {cell.design} has changed since {folder} was computed")
    files = list(store.files(range(index, index + 1)))
    outdated = bool(files) and all(file.outdated for file in files)
    if outdated or provenance.changed_files(cell.depends):
        raise InputError(f"a file that {folder} depends on has changed since it was computed")
    try:
        # `chdir` restores the working directory, which a plug-in may change.
        with using_threads(1), chdir("."):
            return replication.draw(cell, index)
    finally:
        # Later calls from this process are to see the plug-in's file as it is now.
        plugins.pin({})


def forget_failures(study: Study) -> int:
    """Make the study's failed replications missing again, and return their number."""
    with lock.sole_sweep():
        # Rows of format 1 must be checked before any is written anew.
        study.check_stored()
        return sum(
            study.store(entry).forget_failures(entry.cell, range(entry.planned))
            for entry in study.entries
        )


def _find_entry(study: Study, name: str) -> StudyCell:
    """The cell whose estimator has this name, or else whose folder's name contains it."""
    matches = [entry for entry in study.entries if entry.estimator.label == name]
    if not matches:
        matches = [entry for entry in study.entries if name in entry.cell.folder]
    if not matches:
        raise unknown("cell", name, (entry.cell.short_id for entry in study.entries))
    if len({entry.cell.folder for entry in matches}) > 1:
        raise InputError(f"{name!r} fits {len(matches)} cells; take an id from `dmlsweep status`")
    return matches[0]
