"""Finds the folder that holds a cell's rows, where that is not the one that its hash names.

No stored file is ever rewritten: a cell of format 1 is either kept as it is, or computed again in
a folder of its own. Each verdict is one atomic write, so a kill leaves nothing half-done.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dmlsweep import plugins
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, digest
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.rows import combine
from dmlsweep.sweep.worker import audit

_KEPT = "format 1"
# A replay that ends so says nothing about the stored rows.
_BROKEN_INSTALLATION = ("ImportError", "ModuleNotFoundError")


def locate(cells: Sequence[Cell], results: Path) -> list[Cell]:
    """Each cell with the folder that it has in this store."""
    store = results / "cells"
    existing = {path.name for path in store.iterdir()} if store.is_dir() else set()
    cells = [_or_successor(cell, existing) for cell in cells]
    homeless = {_slug(c.folder) for c in cells if c.snapshots and c.folder not in existing}
    unused = [name for name in existing - {c.folder for c in cells} if _slug(name) in homeless]
    if not unused:
        return cells
    revisions = _Revisions()
    twins: dict[str, list[Cell]] = defaultdict(list)
    for name in sorted(unused):
        if (store / name / "cell.json").is_file() and CellStore(store / name).record():
            twin = replace(CellStore(store / name).cell(), home=name)
            twins[revisions.without_docstrings(twin)].append(_or_successor(twin, existing))

    def at_home(cell: Cell) -> Cell:
        if cell.folder in existing or not cell.snapshots:
            return cell
        found = twins.get(revisions.without_docstrings(cell))
        if not found:
            return cell
        fullest = max(found, key=lambda twin: _size(store / twin.folder))
        return replace(cell, home=fullest.folder, replaces=fullest.replaces)

    return list(map(at_home, cells))


def after_format_1(cell: Cell, store: CellStore, budget: audit.Budget) -> Cell:
    """`cell`, or its successor if format 1 stored other rows than it would get today."""
    # Only a plug-in or a user's table can bring clusters, degrees of freedom or files.
    if not (cell.snapshots or cell.files) or not store.folder.is_dir():
        return cell
    check = _KEPT
    if cell.is_given_the_level:
        check += f" at level {store.terms.level}"
    passed = store.checks()
    ever_checked = any(each.startswith(_KEPT) for each in passed)
    if check in passed or ((store.record() or {}).get("format", 1) > 1 and not ever_checked):
        return cell
    files = store.held(audit.EVERY_REPLICATION).files
    old = combine([file.rows for file in files if file.format == 1], audit.EVERY_REPLICATION)
    if not old.table.num_rows or not budget.allows(cell, old):
        return cell
    replayed = audit.replay(cell, store, old, budget)
    if broken := [error for error in replayed.errors if error.startswith(_BROKEN_INSTALLATION)]:
        if budget.only_looking:
            budget.put_off.add(cell.folder)
            return cell
        raise InputError(f"cannot check the stored results of {cell.folder}: {broken[0]}")
    reason = replayed.difference
    if replayed.seen.random_on_import:
        reason = "its plug-in draws or seeds when it is imported"
    if read := [
        path for path, content in replayed.seen.inputs.items() if content != plugins.ABSENT
    ]:
        reason = f"its plug-in reads {min(read)}, which may have changed since"
    if reason is None:
        if not budget.only_looking:
            store.add_checks({check, *audit.upgrades(old, replayed.seen.versions)})
        return cell
    successor = _successor(cell)
    print(f"{cell.folder} is to be computed again in a new folder: {reason}.", file=sys.stderr)
    if not budget.only_looking:
        store.folder.with_name(successor.folder).mkdir(exist_ok=True)
    return successor


class _Revisions:
    """Parses each version of a plug-in once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def without_docstrings(self, cell: Cell) -> str:
        """The folder that the cell would have if its plug-ins had none."""
        revisions = dict(cell.plugin_revisions)
        for file, snapshot in cell.snapshots.items():
            if (key := digest(snapshot)) not in self._known:
                self._known[key] = plugins.revision(snapshot, docstrings=False)
            revisions[file] = self._known[key]
        return replace(cell, plugin_revisions=revisions, home=None).folder


def _slug(folder: str) -> str:
    return folder.rpartition("_")[0]


def _successor(cell: Cell) -> Cell:
    home = f"{_slug(cell.folder)}_{digest([cell.folder, 'computed again'])[:16]}"
    return replace(cell, home=home, replaces=cell.folder)


def _or_successor(cell: Cell, existing: set[str]) -> Cell:
    if not existing or not (cell.snapshots or cell.files):
        return cell
    successor = _successor(cell)
    return successor if successor.folder in existing else cell


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.parquet"))
