"""Expands a study into its cells, and refuses a faulty one before any job."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmlsweep import designs, plugins
from dmlsweep.core.data import check_size
from dmlsweep.core.options import validate
from dmlsweep.designs.base import DataShape, Drawable
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, code_revisions, digest
from dmlsweep.sweep.store.cell_store import CellStore, Terms
from dmlsweep.sweep.store.rows import Rows, with_intervals
from dmlsweep.sweep.study import cost, entries, migration, precision, study_file
from dmlsweep.sweep.study.description import describe
from dmlsweep.sweep.study.entries import MAX_CELLS, ListedEstimator, check_limit
from dmlsweep.sweep.study.schema import Overrides, StudySettings
from dmlsweep.sweep.study.user_files import UserFiles
from dmlsweep.sweep.worker import audit

MAX_TOTAL_REPLICATIONS = 20_000_000


@dataclass(frozen=True)
class Configured:
    """A design or a method with its resolved settings: as the study shows them, and as hashed."""

    label: str
    kind: str
    settings: dict[str, Any]
    hashed_kind: str
    hashed_settings: dict[str, Any]
    plugin_files: dict[str, str]
    files: dict[str, str]
    depends: dict[str, str]
    key: str


@dataclass
class StudyCell:
    """A cell as one study uses it. `precision` may plan fewer replications than the `cap`."""

    scenario: Configured
    estimator: Configured
    cell: Cell
    cost: cost.Cost
    planned: int
    cap: int


class Study:
    def __init__(self, values: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        self.settings = validate(StudySettings, values, "study")
        self.grids: list[dict[str, Any]] = []
        # By name.
        self.listed: dict[str, ListedEstimator] = {}
        self._user_files = UserFiles(folders)
        self._scenarios: dict[str, Configured] = {}
        self._scenario_keys: dict[str, str] = {}
        self._estimators: dict[str, Configured] = {}
        self._entries: dict[tuple[str, str], StudyCell] = {}
        self._cells_listed = 0
        shared = self._resolve_estimators(self.settings.estimators or [])
        for number, grid in enumerate(self.settings.scenarios, 1):
            try:
                self._add_grid(grid, shared)
            except InputError as error:
                raise InputError(f"scenarios, entry {number}: {error}") from None
        self.entries = list(self._entries.values())
        check_limit("replications in all", self.total_replications, MAX_TOTAL_REPLICATIONS)
        located = migration.locate([entry.cell for entry in self.entries], self.results)
        for entry, cell in zip(self.entries, located, strict=True):
            entry.cell = cell
        precision.settle(self)

    @classmethod
    def load(cls, files: Sequence[Path], overrides: Mapping[str, Any]) -> "Study":
        values = {"name": files[0].stem, **study_file.read(files, overrides)}
        return cls(values, [file.parent for file in files])

    @property
    def results(self) -> Path:
        return Path(self.settings.results)

    @property
    def total_replications(self) -> int:
        return sum(entry.planned for entry in self.entries)

    def description(self) -> dict[str, Any]:
        return describe(self)

    def store(self, entry: StudyCell) -> CellStore:
        terms = Terms(self.settings.level, self.settings.timeout_seconds, entry.cell.plugin_folders)
        return CellStore.of(self.results, entry.cell.folder, terms)

    def rows(self, entry: StudyCell, span: range | None = None) -> Rows:
        """What the store holds of the entry, with intervals at the study's level."""
        held = self.store(entry).rows(range(entry.planned) if span is None else span)
        return with_intervals(held, self.settings.level)

    def check_stored(self, budget: audit.Budget | None = None) -> None:
        """Replay cells of format 1, and turn from those that today's code would not give."""
        budget = budget or audit.Budget(only_looking=False)
        checked: dict[str, Cell] = {}
        moved = False
        for entry in self.entries:
            folder = entry.cell.folder
            if folder not in checked:
                checked[folder] = migration.after_format_1(entry.cell, self.store(entry), budget)
            if checked[folder].folder != folder:
                entry.cell, moved = checked[folder], True
        if moved:
            precision.settle(self)

    def _add_grid(self, grid: Any, shared: list[Configured]) -> None:
        given = dict(grid) if isinstance(grid, dict) else {"design": grid}
        entries.check_keys(given, "design", "depends", *Overrides.model_fields)
        own = {key: given.pop(key) for key in Overrides.model_fields if key in given}
        overrides = validate(
            Overrides, {"replications": self.settings.replications, **own}, "override"
        )
        planned = int(min(overrides.replications, self.settings.max_replications or math.inf))
        chosen = self._resolve_estimators(overrides.estimators or []) or shared
        if not chosen:
            raise InputError("estimators is required, here or for the whole study")
        plugins_own = self._user_files.parameters(given["design"]) if "depends" in given else ()
        depends = entries.pop_depends(given, plugins_own)
        axes = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
        for key, values in axes.items():
            if not values:
                raise InputError(f"{key}: the list is empty")
        self._cells_listed += len(chosen) * math.prod(map(len, axes.values()))
        check_limit("cells", self._cells_listed, MAX_CELLS)
        for design in axes.pop("design"):
            labels = []
            for point in itertools.product(*axes.values()):
                parameters = dict(zip(axes, point, strict=True))
                scenario = self._resolve_scenario(design, parameters, depends)
                labels.append(scenario.label)
                drawable = plugins.design(scenario.kind, {**scenario.settings, **scenario.files})
                designs.check_replications(drawable, planned)
                for estimator in chosen:
                    self._add_entry(scenario, drawable, estimator, planned)
            self.grids.append(
                {
                    "design": design,
                    "axes": [key for key, values in axes.items() if len(values) > 1],
                    "scenarios": list(dict.fromkeys(labels)),
                }
            )

    def _resolve_scenario(
        self, design: Any, given: dict[str, Any], depends: list[str]
    ) -> Configured:
        plugins.check_name("design", design)
        paths = {
            key: self._user_files.locate(str(given[key]), or_folder=True)
            for key in getattr(designs.DESIGNS.get(design), "files", ())
            if given.get(key) is not None
        }
        located = {key: str(path) for key, path in paths.items()}
        parameters = plugins.design(design, {**given, **located}).parameters
        parameters.update({key: given[key] for key in paths})
        label = _label(design, parameters)
        scenario = self._choice(label, design, parameters, "design", paths, depends)
        if self._scenario_keys.setdefault(label, scenario.key) != scenario.key:
            raise InputError(f"{label} is listed twice, with different `depends`")
        return self._scenarios.setdefault(scenario.key, scenario)

    def _resolve_estimators(self, items: list[Any]) -> list[Configured]:
        chosen: dict[str, Configured] = {}
        for listed in (
            each for item in items for each in entries.estimators(item, self._user_files)
        ):
            name, options = listed.name, plugins.method(listed.method, listed.options).options
            estimator = self._choice(name, listed.method, options, "method", {}, listed.depends)
            first = self.listed.setdefault(name, listed)
            differs = self._estimators.setdefault(name, estimator).key != estimator.key
            if name in chosen or differs or first.oracle != listed.oracle:
                raise InputError(f"two estimators are named {name!r}; give each its own `name`")
            chosen[name] = estimator
            check_limit("cells", len(chosen), MAX_CELLS)
        return list(chosen.values())

    def _choice(
        self,
        label: str,
        kind: str,
        settings: dict[str, Any],
        role: str,
        paths: dict[str, Path],
        depends: list[str],
    ) -> Configured:
        used: dict[str, str] = {}
        contents = {key: self._user_files.content_name(path) for key, path in paths.items()}
        hashed = self._user_files.without_folders([kind, {**settings, **contents}], used)
        if plugins.is_reference(kind):
            self._user_files.check_call(role, kind, settings)
        if depends and not used:
            raise InputError(f"{kind}: depends would not be used, as this entry has no plug-in")
        hashes = self._user_files.depends(depends)
        revisions = [self._user_files.plugin(file)[1] for file in used.values()]
        key = digest([hashed, revisions, _by_name(hashes)])
        files = {key: str(path) for key, path in paths.items()}
        return Configured(label, kind, settings, hashed[0], hashed[1], used, files, hashes, key)

    def _add_entry(
        self, scenario: Configured, drawable: Drawable, estimator: Configured, planned: int
    ) -> None:
        if entry := self._entries.get((scenario.key, estimator.label)):
            entry.planned = entry.cap = max(entry.cap, planned)
            return
        if (shape := drawable.shape()) is not None:
            _check_size(scenario, shape, estimator)
        used = dict(scenario.plugin_files)
        for short, file in estimator.plugin_files.items():
            self._user_files.note_use(used, short, file)
        revisions = {key: self._user_files.plugin(file)[1] for key, file in used.items()}
        if depends := scenario.depends | estimator.depends:
            revisions["depends"] = digest(_by_name(depends))[:16]
        cell = Cell(
            seed=self.settings.seed,
            design=scenario.hashed_kind,
            parameters=scenario.hashed_settings,
            method=estimator.hashed_kind,
            options=estimator.hashed_settings,
            revisions=code_revisions(
                drawable, plugins.method(estimator.kind, estimator.hashed_settings)
            ),
            plugin_revisions=revisions,
            snapshots={key: self._user_files.plugin(file)[0] for key, file in used.items()},
            files=scenario.files,
            depends=depends,
        )
        assumed = cost.Cost(self.settings.plugin_seconds, self.settings.plugin_mem_mb)
        self._entries[scenario.key, estimator.label] = StudyCell(
            scenario, estimator, cell, cost.of_replication(cell, shape, assumed), planned, planned
        )


def _by_name(hashes: Mapping[str, str]) -> list[tuple[str, str]]:
    """Files without their folders, which may move."""
    return sorted((Path(path).name, content) for path, content in hashes.items())


def _check_size(scenario: Configured, shape: DataShape, estimator: Configured) -> None:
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
            whole = key in fields and isinstance(value, float) and value.is_integer()
            words.append(entries.setting(key, int(value) if whole else value))
    return " ".join(words)
