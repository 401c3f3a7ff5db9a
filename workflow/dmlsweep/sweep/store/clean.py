"""Finds the cells that no study uses, says why, and deletes them."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import digest, switched_on
from dmlsweep.sweep.scaffold import RUN_FILE
from dmlsweep.sweep.store import lock
from dmlsweep.sweep.store.cell_store import read_json
from dmlsweep.sweep.store.file_format import read_record, write_record
from dmlsweep.sweep.study.grid import Study

# In `<results>/<name>/`: the cells of the latest run, and those of the collected tables.
_STARTED, _COLLECTED = "started.json", "study.json"
# Anything else under cells/ is not ours to delete.
_CELL_NAME = re.compile(r"[\w-]+_[0-9a-f]{16}")
_COPY_NAME = re.compile(r"[0-9a-f]{32}(\.\w+)?")

Identity = Mapping[str, Any]


class Unused(NamedTuple):
    path: Path
    size: int
    reason: str


def record_use(study: Study) -> None:
    """Keep the study's cells from a cleaning, whether or not it ever finishes."""
    cells = [{"folder": entry.cell.folder} for entry in study.entries]
    write_record(study.results / study.settings.name / _STARTED, {"cells": cells})


def unused(study: Study) -> list[Unused]:
    """What no study needs, of the results that `study` is stored in."""
    cells = study.results / "cells"
    current = [e.cell for each in (study, *_studies_here(study.results)) for e in each.entries]
    used = {cell.folder: cell.identity for cell in current}
    replaced = {cell.replaces: "its rows of release 0.1.0 could not be kept" for cell in current}
    recorded = set(_recorded(study.results))
    for folder in recorded - used.keys():
        used[folder] = read_record(cells / folder / "cell.json") or {}
    rivals: dict[str, list[Identity]] = defaultdict(list)
    for identity in filter(None, used.values()):
        rivals[_scenario(identity)].append(identity)
    found = [
        Unused(path, _size(path), replaced.get(path.name) or _reason(path, rivals))
        for path in sorted(cells.glob("*"))
        if _CELL_NAME.fullmatch(path.name) and path.name not in used and not path.is_symlink()
    ]
    return found + _unused_copies(cells, used)


def delete_unused(study: Study) -> list[Unused]:
    if not study.results.is_dir():
        return []
    with lock.cleaning(study.results):
        found = unused(study)
        for each in found:
            if each.path.is_dir():
                shutil.rmtree(each.path)
            else:
                each.path.unlink()
    return found


def _studies_here(results: Path) -> Iterator[Study]:
    """The study files in the working directory, which may not have been started yet."""
    for path in (*Path().glob("*.yaml"), *Path().glob("*.yml")):
        with suppress(InputError):
            yield Study.load([path], {"results": str(results)})


def _recorded(results: Path) -> Iterator[str]:
    records = [*results.glob(f"*/{_STARTED}"), *results.glob(f"*/{_COLLECTED}")]
    for path in records:
        try:
            yield from (cell["folder"] for cell in (read_record(path) or {})["cells"])
        except KeyError:
            raise InputError(
                f"{path} is damaged, so the cells that it uses are unknown; run that study again"
            ) from None
    # All that release 0.1.0 kept of an unfinished study.
    last_run = read_json(RUN_FILE)
    if last_run and "counts" not in last_run:
        yield from (cell["folder"] for cell in last_run["study"]["cells"])


def _unused_copies(cells: Path, used: Iterable[str]) -> list[Unused]:
    copies = [path for path in sorted(cells.glob("_files/*")) if _COPY_NAME.fullmatch(path.name)]
    named: set[str] = set()
    for folder in used if copies else ():
        with suppress(FileNotFoundError):
            text = (cells / folder / "cell.json").read_text(errors="replace")
            named.update(found[0] for found in _COPY_NAME.finditer(text))
    reason = "a copy of a data file that no cell in use reads"
    return [Unused(path, _size(path), reason) for path in copies if path.name not in named]


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.lstat().st_size for file in files if not file.is_dir())


def _scenario(cell: Identity) -> str:
    return digest([cell["design"], switched_on(cell["parameters"])])


def _reason(folder: Path, rivals: Mapping[str, list[Identity]]) -> str:
    """How the cell differs from the nearest one in use."""
    if not (cell := read_record(folder / "cell.json")):
        return "no study names it"
    if _scenario(cell) not in rivals:
        return "no study has this scenario"
    alike = [other for other in rivals[_scenario(cell)] if other["method"] == cell["method"]]
    if not alike:
        return "no study runs this method on this scenario"
    differences = min((_differences(cell, other) for other in alike), key=len)
    return "; ".join(differences) or "another cell has taken its place"


def _differences(cell: Identity, other: Identity) -> list[str]:
    def changed(part: str) -> list[str]:
        own, others = switched_on(cell[part]), switched_on(other[part])
        return sorted(key for key in {*own, *others} if own.get(key) != others.get(key))

    found = [f"its seed was {cell['seed']}"] if cell["seed"] != other["seed"] else []
    found += [f"its {key} was {cell['options'].get(key, 'unset')}" for key in changed("options")]
    names = {"depends": "a file under `depends`"}
    found += [f"{names.get(file, file)} has changed" for file in changed("plugin_revisions")]
    if not found and changed("revisions"):
        return ["an earlier dmlsweep computed it, with other numbers"]
    return found
