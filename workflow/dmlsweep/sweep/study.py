"""Expands a study into its cells, and refuses a faulty one before any job."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dmlsweep import designs, plugins
from dmlsweep.core.data import check_size
from dmlsweep.core.options import validate
from dmlsweep.designs.base import Shape
from dmlsweep.errors import InputError, unknown
from dmlsweep.sweep import cost, study_file
from dmlsweep.sweep.cell import Cell, code_revisions, digest
from dmlsweep.sweep.schema import Overrides, Settings
from dmlsweep.sweep.user_files import UserFiles

MAX_CELLS = 20_000
MAX_TOTAL_REPLICATIONS = 20_000_000

# Parameters become columns beside these.
_RESULT_COLUMNS = frozenset(
    {"scenario", "estimator", "score", "replication", "estimate", "se", "status", "error"}
    | {"seconds", "learner_failures", "nuisance", "learner", "weight", "best_count", "fits"}
)


@dataclass(frozen=True)
class Choice:
    """A design or a method with its resolved settings: as the study shows them, and as hashed."""

    label: str
    kind: str
    settings: dict[str, Any]
    hashed_kind: str
    hashed_settings: dict[str, Any]
    plugin_files: dict[str, str]
    files: dict[str, str]
    key: str


@dataclass
class Entry:
    """A cell as one study uses it."""

    scenario: Choice
    estimator: Choice
    cell: Cell
    cost: cost.Cost
    planned: int


class Study:
    def __init__(self, values: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        self.settings = validate(Settings, values, "study")
        self._user_files = UserFiles(folders)
        self._scenarios: dict[str, Choice] = {}
        self._estimators: dict[str, Choice] = {}
        self._entries: dict[tuple[str, str], Entry] = {}
        self._grids: list[dict[str, Any]] = []
        self._cells_listed = 0
        shared = self._resolve_estimators(self.settings.estimators or [])
        for number, grid in enumerate(self.settings.scenarios, 1):
            try:
                self._add_grid(grid, shared)
            except InputError as error:
                raise InputError(f"scenarios, entry {number}: {error}") from None
        self.entries = list(self._entries.values())
        self.total_replications = sum(entry.planned for entry in self.entries)
        _check_limit("replications in all", self.total_replications, MAX_TOTAL_REPLICATIONS)

    @classmethod
    def load(cls, files: Sequence[Path], overrides: Mapping[str, Any]) -> "Study":
        values = {"name": files[0].stem, **study_file.read(files, overrides)}
        return cls(values, [file.parent for file in files])

    @property
    def results(self) -> Path:
        return Path(self.settings.results)

    def description(self) -> dict[str, Any]:
        """What study.json says of the study itself."""
        return {
            "name": self.settings.name,
            "seed": self.settings.seed,
            "trim": self.settings.trim,
            "scenarios": [
                {"scenario": choice.label, "design": choice.kind, "parameters": choice.settings}
                for choice in self._scenarios.values()
            ],
            "grids": self._grids,
            "cells": [
                {
                    "scenario": entry.scenario.label,
                    "estimator": entry.estimator.label,
                    "method": entry.estimator.kind,
                    "options": entry.estimator.settings,
                    "planned": entry.planned,
                    "folder": entry.cell.folder,
                }
                for entry in self.entries
            ],
        }

    def _add_grid(self, grid: Any, shared: list[Choice]) -> None:
        given = dict(grid) if isinstance(grid, dict) else {"design": grid}
        _check_entry_keys(given, "design", *Overrides.model_fields)
        own = {key: given.pop(key) for key in Overrides.model_fields if key in given}
        overrides = validate(
            Overrides, {"replications": self.settings.replications, **own}, "override"
        )
        planned = min(overrides.replications, self.settings.max_replications or math.inf)
        chosen = self._resolve_estimators(overrides.estimators or []) or shared
        if not chosen:
            raise InputError("estimators is required, here or for the whole study")
        axes = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
        for key, values in axes.items():
            if not values:
                raise InputError(f"{key}: the list is empty")
        self._cells_listed += len(chosen) * math.prod(map(len, axes.values()))
        _check_limit("cells", self._cells_listed, MAX_CELLS)
        for design in axes.pop("design"):
            labels = []
            for point in itertools.product(*axes.values()):
                scenario = self._resolve_scenario(design, dict(zip(axes, point, strict=True)))
                labels.append(scenario.label)
                shape = _shape(scenario)
                for estimator in chosen:
                    self._add_entry(scenario, shape, estimator, int(planned))
            self._grids.append(
                {
                    "design": design,
                    "axes": [key for key, values in axes.items() if len(values) > 1],
                    "scenarios": list(dict.fromkeys(labels)),
                }
            )

    def _resolve_scenario(self, design: Any, given: dict[str, Any]) -> Choice:
        plugins.check_name("design", design)
        paths = {
            key: self._user_files.locate(str(given[key]))
            for key in getattr(designs.DESIGNS.get(design), "files", ())
            if key in given
        }
        located = {key: str(path) for key, path in paths.items()}
        parameters = plugins.design(design, {**given, **located}).parameters
        parameters.update({key: given[key] for key in paths})
        for key in _RESULT_COLUMNS.intersection(parameters) if plugins.is_reference(design) else ():
            raise InputError(f"{design}: {key} is a column of the results; rename the parameter")
        scenario = self._choice(_label(design, parameters), design, parameters, "design", paths)
        return self._scenarios.setdefault(scenario.key, scenario)

    def _resolve_estimators(self, listed: list[Any]) -> list[Choice]:
        chosen: dict[str, Choice] = {}
        for item in listed:
            given = dict(item) if isinstance(item, dict) else {"method": item}
            _check_entry_keys(given, "method", "name")
            method = given.pop("method")
            plugins.check_name("method", method)
            name = given.pop("name", method)
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"{method}: name must be some text, not {name!r}")
            estimator = self._choice(
                name, method, plugins.method(method, given).options, "method", {}
            )
            if name in chosen or self._estimators.setdefault(name, estimator).key != estimator.key:
                raise InputError(f"two estimators are named {name!r}; give each its own `name`")
            chosen[name] = estimator
        return list(chosen.values())

    def _choice(
        self,
        label: str,
        kind: str,
        settings: dict[str, Any],
        role: str,
        paths: dict[str, Path],
    ) -> Choice:
        used: dict[str, str] = {}
        contents = {key: self._user_files.content_name(path) for key, path in paths.items()}
        hashed = self._user_files.without_folders([kind, {**settings, **contents}], used)
        if plugins.is_reference(kind):
            self._user_files.check_call(role, kind, settings)
        key = digest([hashed, [self._user_files.plugin(file)[1] for file in used.values()]])
        files = {key: str(path) for key, path in paths.items()}
        return Choice(label, kind, settings, hashed[0], hashed[1], used, files, key)

    def _add_entry(
        self, scenario: Choice, shape: Shape | None, estimator: Choice, planned: int
    ) -> None:
        if entry := self._entries.get((scenario.key, estimator.label)):
            entry.planned = max(entry.planned, planned)
            return
        if shape is not None:
            _check_size(scenario, shape, estimator)
        used = dict(scenario.plugin_files)
        for short, file in estimator.plugin_files.items():
            self._user_files.note_use(used, short, file)
        cell = Cell(
            seed=self.settings.seed,
            design=scenario.hashed_kind,
            parameters=scenario.hashed_settings,
            method=estimator.hashed_kind,
            options=estimator.hashed_settings,
            revisions=code_revisions(
                plugins.design(scenario.kind, {**scenario.settings, **scenario.files}),
                plugins.method(estimator.kind, estimator.hashed_settings),
            ),
            plugin_revisions={key: self._user_files.plugin(file)[1] for key, file in used.items()},
            snapshots={key: self._user_files.plugin(file)[0] for key, file in used.items()},
            files=scenario.files,
        )
        assumed = cost.Cost(self.settings.plugin_seconds, self.settings.plugin_mem_mb)
        self._entries[scenario.key, estimator.label] = Entry(
            scenario, estimator, cell, cost.of_replication(cell, shape, assumed), planned
        )


def _check_entry_keys(given: Mapping[str, Any], required: str, *optional: str) -> None:
    """Catch a slip in the entry's own keys, which would otherwise pass for a parameter."""
    keys = [key for key in (required, *optional) if key not in given]
    # A plug-in may call its parameters anything, and its signature is checked later.
    for key in () if plugins.is_reference(given.get(required)) else given:
        if nearest := get_close_matches(key.casefold(), keys, n=1, cutoff=0.8):
            raise unknown("key", key, nearest)
    if required not in given:
        raise InputError(f"{required} is required in {given}")


def _shape(scenario: Choice) -> Shape | None:
    """The size of the data, which only running a plug-in could tell."""
    return plugins.design(scenario.kind, {**scenario.settings, **scenario.files}).shape()


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}")


def _check_size(scenario: Choice, shape: Shape, estimator: Choice) -> None:
    where = f"{estimator.label} on {scenario.label}"
    needed = plugins.method(estimator.kind, estimator.settings).minimum_rows
    if shape.n < needed:
        folds = estimator.settings.get("folds")
        reason = f" for {folds} folds" if folds else ""
        raise InputError(f"{where}: n must be at least {needed}{reason}, not {shape.n}")
    columns = cost.expanded_columns(shape.p, estimator.kind, estimator.settings)
    try:
        check_size(shape.n, columns)
    except InputError as error:
        after = ", after `expand`" if columns != shape.p else ""
        raise InputError(f"{where}{after}: {error}") from None


def _label(design: str, parameters: Mapping[str, Any]) -> str:
    """The size, the treatment and whatever is not a default, so the same in every study."""
    fields = designs.DESIGNS[design].model_fields if design in designs.DESIGNS else {}
    words = [design]
    for key in fields or sorted(parameters):
        value = parameters[key]
        if (
            (key in ("n", "p", "treatment") and value)
            or key not in fields
            or value != fields[key].default
        ):
            plain = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./:-]*", value)
            whole = key in fields and isinstance(value, float) and value.is_integer()
            words.append(f"{key}={value if plain else repr(int(value) if whole else value)}")
    return " ".join(words)
