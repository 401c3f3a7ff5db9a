"""Finds the cells that no study uses, says why, and deletes them.

A cell is in use if the caller names it, or if a record in some `<results>/<name>/` does. Those
records are study.json, for the collected tables, and started.json, for the study's latest run.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, digest, switched_on
from dmlsweep.sweep.store import lock
from dmlsweep.sweep.store.file_format import read_record, write_record

_STARTED_FILE = "started.json"
_COLLECTED_FILE = "study.json"
# The names of a cell's folder, and of a copied data file. Anything else is not ours to delete.
_CELL_NAME = re.compile(r"[\w-]+_[0-9a-f]{16}")
_COPY_NAME = re.compile(r"[0-9a-f]{32}(\.\w+)?")

# `Cell.identity`, or the content of a cell.json, which has the same keys and more.
Identity = Mapping[str, Any]


class StudyInStore(Protocol):
    """All that the store needs to know of a study: `<results>/<name>`, and its cells."""

    @property
    def folder(self) -> Path: ...

    @property
    def cells(self) -> list[Cell]: ...


class Unused(NamedTuple):
    """A cell's folder or a copied data file, with its size in bytes."""

    path: Path
    size: int
    reason: str


def record_use(study: StudyInStore) -> None:
    """Protect the study's cells from cleaning, whether or not it ever finishes."""
    cells = [{"folder": cell.folder} for cell in study.cells]
    write_record(study.folder / _STARTED_FILE, {"cells": cells})


def find_unused(results: Path, keep: Iterable[Cell]) -> list[Unused]:
    """What `results` holds that neither `keep` nor any study recorded there needs."""
    store = results / "cells"
    in_use: dict[str, Identity] = {}
    replaced = set()
    for cell in keep:
        in_use[cell.folder] = cell.identity
        replaced.add(cell.replaces)
    for folder in _recorded_folders(results) - in_use.keys():
        in_use[folder] = read_record(store / folder / "cell.json") or {}

    by_scenario: dict[str, list[Identity]] = defaultdict(list)
    for identity in in_use.values():
        if identity:
            by_scenario[_scenario_hash(identity)].append(identity)

    unused = []
    for path in sorted(store.glob("*")):
        if not _CELL_NAME.fullmatch(path.name) or path.name in in_use or path.is_symlink():
            continue
        if path.name in replaced:
            reason = "its rows of release 0.1.0 could not be kept"
        else:
            reason = _why_unused(path, by_scenario)
        unused.append(Unused(path, _size(path), reason))
    return unused + _unused_copies(store, in_use)


def delete_unused(results: Path, keep: Iterable[Cell]) -> list[Unused]:
    """Delete what `find_unused` lists, and return the list. Refused while a sweep runs."""
    if not results.is_dir():
        return []
    with lock.cleaning(results):
        unused = find_unused(results, keep)
        for each in unused:
            if each.path.is_dir():
                shutil.rmtree(each.path)
            else:
                each.path.unlink()
    return unused


def _recorded_folders(results: Path) -> set[str]:
    folders: set[str] = set()
    for path in (*results.glob(f"*/{_STARTED_FILE}"), *results.glob(f"*/{_COLLECTED_FILE}")):
        record = read_record(path) or {}
        try:
            folders.update(cell["folder"] for cell in record["cells"])
        except KeyError:
            raise InputError(
                f"{path} is damaged, so the cells that it uses are unknown; run that study again"
            ) from None
    return folders


def _unused_copies(store: Path, folders_in_use: Iterable[str]) -> list[Unused]:
    copies = [path for path in sorted(store.glob("_files/*")) if _COPY_NAME.fullmatch(path.name)]
    if not copies:
        return []
    named: set[str] = set()
    for folder in folders_in_use:
        with suppress(FileNotFoundError):
            # It is searched as text, so that even a damaged cell.json protects its copies.
            text = (store / folder / "cell.json").read_text(errors="replace")
            named.update(match[0] for match in _COPY_NAME.finditer(text))
    reason = "a copy of a data file that no cell in use reads"
    return [Unused(path, _size(path), reason) for path in copies if path.name not in named]


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.lstat().st_size for file in files if not file.is_dir())


def _scenario_hash(cell: Identity) -> str:
    return digest([cell["design"], switched_on(cell["parameters"])])


def _why_unused(folder: Path, in_use_by_scenario: Mapping[str, list[Identity]]) -> str:
    """How the cell in `folder` differs from the most similar cell that is in use."""
    cell = read_record(folder / "cell.json")
    if not cell:
        return "no study names it"
    same_scenario = in_use_by_scenario.get(_scenario_hash(cell))
    if not same_scenario:
        return "no study has this scenario"
    same_method = [other for other in same_scenario if other["method"] == cell["method"]]
    if not same_method:
        return "no study runs this method on this scenario"
    differences = min((_differences(cell, other) for other in same_method), key=len)
    return "; ".join(differences) or "another cell has taken its place"


def _differences(cell: Identity, other: Identity) -> list[str]:
    differences = []
    if cell["seed"] != other["seed"]:
        differences.append(f"its seed was {cell['seed']}")
    for option in _differing_keys(cell["options"], other["options"]):
        differences.append(f"its {option} was {cell['options'].get(option, 'unset')}")
    for file in _differing_keys(cell["plugin_revisions"], other["plugin_revisions"]):
        name = "a file under `depends`" if file == "depends" else file
        differences.append(f"{name} has changed")
    if not differences and _differing_keys(cell["revisions"], other["revisions"]):
        differences.append("an earlier dmlsweep computed it, with other numbers")
    return differences


def _differing_keys(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    first, second = switched_on(first), switched_on(second)
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))
