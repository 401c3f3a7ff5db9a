"""Finds the folder that holds a cell's rows, where that is not the one that its hash names.

There are two such cases:

- A successor. Format 1 could not store degrees of freedom, further estimates or the files that a
  plug-in read. Where a replay shows that this matters, the cell is computed again in a new folder.
- A twin. A plug-in's hash covers its docstrings, but they change no number. So a cell without a
  folder adopts one whose plug-ins differ from its own in docstrings alone.

No stored file is ever rewritten, and each verdict is one atomic write, so a kill leaves nothing
half-done.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dmlsweep import plugins
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, digest
from dmlsweep.sweep.store.cell_store import EVERY_REPLICATION, CellStore
from dmlsweep.sweep.store.rows import combine
from dmlsweep.sweep.worker import audit

# The entry in checks.json of a cell whose rows of format 1 are kept.
_FORMAT_1_CHECK = "format 1"
# A replay that fails with one of these says nothing about the stored rows.
_BROKEN_INSTALLATION = ("ImportError", "ModuleNotFoundError")


def locate(cells: Sequence[Cell], results: Path) -> list[Cell]:
    """Each cell with the folder that it has in this store: its own, a successor or a twin's."""
    store = results / "cells"
    existing = {path.name for path in store.iterdir()} if store.is_dir() else set()
    cells = [_successor_if_any(cell, existing) for cell in cells]

    # A twin is in a folder that none of these cells has, and whose name differs only in its hash.
    slugs = {_slug(cell.folder) for cell in cells if cell.snapshots and cell.folder not in existing}
    unclaimed = existing - {cell.folder for cell in cells}
    candidates = sorted(name for name in unclaimed if _slug(name) in slugs)
    if not candidates:
        return cells
    twin_key = _TwinKey()
    twins: dict[str, list[Cell]] = defaultdict(list)
    for name in candidates:
        candidate = CellStore(store / name)
        if (candidate.folder / "cell.json").is_file() and candidate.cell_record():
            twin = replace(candidate.read_frozen().cell, home=name)
            twins[twin_key(twin)].append(_successor_if_any(twin, existing))

    located = []
    for cell in cells:
        if cell.snapshots and cell.folder not in existing and twin_key(cell) in twins:
            fullest = max(twins[twin_key(cell)], key=lambda twin: _size(store / twin.folder))
            cell = replace(cell, home=fullest.folder, replaces=fullest.replaces)
        located.append(cell)
    return located


def check_format_1(cell: Cell, store: CellStore, budget: audit.ReplayBudget) -> Cell:
    """`cell`, or its successor if format 1 stored other rows than it would get today."""
    # Only a plug-in or a user's table can bring clusters, degrees of freedom or files.
    if not cell.uses_user_files or not store.folder.is_dir():
        return cell
    check = _FORMAT_1_CHECK
    if cell.plugin_takes_level:
        check += f" at level {store.conditions.level}"
    passed = store.passed_checks()
    if check in passed:
        return cell
    # A cell is checked before its cell.json is written anew. So if that has a later format, and
    # no check is on record, the folder never held format 1.
    ever_checked = any(each.startswith(_FORMAT_1_CHECK) for each in passed)
    if (store.cell_record() or {}).get("format", 1) > 1 and not ever_checked:
        return cell

    files = store.read_span(EVERY_REPLICATION).files
    old_rows = combine([file.rows for file in files if file.format == 1], EVERY_REPLICATION)
    if not old_rows.table.num_rows or not budget.allows(cell, old_rows):
        return cell
    report = audit.replay(cell, store, old_rows, budget)
    broken = [error for error in report.errors if error.startswith(_BROKEN_INSTALLATION)]
    if broken:
        if budget.read_only:
            budget.postponed.add(cell.folder)
            return cell
        raise InputError(f"cannot check the stored results of {cell.folder}: {broken[0]}")

    reason = _reason_to_recompute(report)
    if reason is None:
        if not budget.read_only:
            upgrades = audit.version_changes(old_rows, report.provenance.versions)
            store.add_passed_checks({check, *upgrades})
        return cell
    successor = _successor(cell)
    print(f"{cell.folder} is to be computed again in a new folder: {reason}.", file=sys.stderr)
    if not budget.read_only:
        # The folder's existence is the record of this verdict.
        store.folder.with_name(successor.folder).mkdir(exist_ok=True)
    return successor


def _reason_to_recompute(report: audit.ReplayReport) -> str | None:
    inputs = report.provenance.inputs
    files_read = [path for path, content_hash in inputs.items() if content_hash != plugins.ABSENT]
    if files_read:
        return f"its plug-in reads {min(files_read)}, which may have changed since"
    if report.provenance.random_on_import:
        return "its plug-in draws or seeds when it is imported"
    return report.difference


class _TwinKey:
    """Gives the folder name that a cell would have if its plug-ins had no docstrings."""

    def __init__(self) -> None:
        # By the snapshot's digest, so that each version of a plug-in is parsed once.
        self._revisions: dict[str, str] = {}

    def __call__(self, cell: Cell) -> str:
        revisions = dict(cell.plugin_revisions)
        for file, snapshot in cell.snapshots.items():
            key = digest(snapshot)
            if key not in self._revisions:
                self._revisions[key] = plugins.revision(snapshot, docstrings=False)
            revisions[file] = self._revisions[key]
        return replace(cell, plugin_revisions=revisions, home=None).folder


def _slug(folder: str) -> str:
    """A folder's name without its hash."""
    return folder.rpartition("_")[0]


def _successor(cell: Cell) -> Cell:
    home = f"{_slug(cell.folder)}_{digest([cell.folder, 'computed again'])[:16]}"
    return replace(cell, home=home, replaces=cell.folder)


def _successor_if_any(cell: Cell, existing_folders: set[str]) -> Cell:
    if not existing_folders or not cell.uses_user_files:
        return cell
    successor = _successor(cell)
    return successor if successor.folder in existing_folders else cell


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.parquet"))
