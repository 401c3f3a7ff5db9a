"""Expands a study's settings into its cells, and refuses a faulty study before any job.

Each entry of `scenarios:` is a grid: every list among its parameters is an axis, and every point is
a scenario. Each scenario gets a cell with each estimator. No plug-in is run, and no store is read.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dmlsweep import designs, plugins
from dmlsweep.core.data import check_size
from dmlsweep.core.options import validate
from dmlsweep.designs.base import DataShape, Drawable
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell, code_revisions, digest
from dmlsweep.sweep.study import cost, entries
from dmlsweep.sweep.study.entries import MAX_CELLS, ListedEstimator, check_limit
from dmlsweep.sweep.study.expanded_study import Configured, ExpandedStudy, StudyCell
from dmlsweep.sweep.study.schema import Overrides, StudySettings
from dmlsweep.sweep.study.user_files import UserFiles

# All of a study's rows must fit in the memory of the job that summarises them.
MAX_TOTAL_REPLICATIONS = 20_000_000
# A scenario's label shows these parameters even at their defaults.
_ALWAYS_IN_LABEL = ("n", "p", "treatment")


def expand(settings: StudySettings, folders: Sequence[Path]) -> ExpandedStudy:
    """The study's cells. A relative path in the settings may start from one of `folders`."""
    expander = _Expander(settings, UserFiles(folders))
    default_estimators = expander.resolve_estimators(settings.estimators or [])
    for number, grid in enumerate(settings.scenarios, 1):
        try:
            expander.add_grid(grid, default_estimators)
        except InputError as error:
            raise InputError(f"scenarios, entry {number}: {error}") from None
    cells = list(expander.cells.values())
    study = ExpandedStudy(settings, cells, expander.grids, expander.listed_estimators)
    check_limit("replications in all", study.total_replications, MAX_TOTAL_REPLICATIONS)
    return study


class _Expander:
    """Gathers the cells grid by grid, and makes sure that each label means one thing."""

    def __init__(self, settings: StudySettings, user_files: UserFiles) -> None:
        # By the scenario's fingerprint and the estimator's label.
        self.cells: dict[tuple[str, str], StudyCell] = {}
        self.grids: list[dict[str, Any]] = []
        self.listed_estimators: dict[str, ListedEstimator] = {}
        self._settings = settings
        self._user_files = user_files
        self._scenario_by_fingerprint: dict[str, Configured] = {}
        self._scenario_by_label: dict[str, Configured] = {}
        self._estimator_by_label: dict[str, Configured] = {}
        # This counts repeated cells too, so that a huge grid is refused before it is expanded.
        self._cells_listed = 0

    def add_grid(self, grid: Any, default_estimators: list[Configured]) -> None:
        """Add the cells of one entry of `scenarios:`."""
        values = dict(grid) if isinstance(grid, dict) else {"design": grid}
        entries.check_keys(values, "design", "depends", *Overrides.model_fields)

        typed = {key: values.pop(key) for key in Overrides.model_fields if key in values}
        overrides = validate(
            Overrides, {"replications": self._settings.replications, **typed}, "override"
        )
        planned = overrides.replications
        if self._settings.max_replications is not None:
            planned = min(planned, self._settings.max_replications)
        estimators = self.resolve_estimators(overrides.estimators or []) or default_estimators
        if not estimators:
            raise InputError("estimators is required, here or for the whole study")

        depends = []
        if "depends" in values:
            plugin_arguments = self._user_files.plugin_arguments(values["design"])
            depends = entries.pop_depends(values, plugin_arguments)

        axes = {key: entries.as_list(value) for key, value in values.items()}
        for key, axis in axes.items():
            if not axis:
                raise InputError(f"{key}: the list is empty")
        self._cells_listed += len(estimators) * math.prod(map(len, axes.values()))
        check_limit("cells", self._cells_listed, MAX_CELLS)

        for design in axes.pop("design"):
            labels = []
            for point in itertools.product(*axes.values()):
                parameters = dict(zip(axes, point, strict=True))
                scenario = self._resolve_scenario(design, parameters, depends)
                labels.append(scenario.label)
                drawable = plugins.design(scenario.name, {**scenario.settings, **scenario.files})
                designs.check_replications(drawable, planned)
                for estimator in estimators:
                    self._add_cell(scenario, drawable, estimator, planned)
            self.grids.append(
                {
                    "design": design,
                    "axes": [key for key, axis in axes.items() if len(axis) > 1],
                    "scenarios": list(dict.fromkeys(labels)),
                }
            )

    def resolve_estimators(self, items: list[Any]) -> list[Configured]:
        """The estimators of one `estimators:` list."""
        estimators: dict[str, Configured] = {}
        for item in items:
            for listed in entries.estimators(item, self._user_files):
                name = listed.name
                options = plugins.method(listed.method, listed.options).options
                estimator = self._configure(
                    "method", name, listed.method, options, paths={}, depends=listed.depends
                )
                # A name may recur in another list, but only for the same estimator.
                first_listed = self.listed_estimators.setdefault(name, listed)
                first = self._estimator_by_label.setdefault(name, estimator)
                if (
                    name in estimators
                    or first.fingerprint != estimator.fingerprint
                    or first_listed.oracle != listed.oracle
                ):
                    raise InputError(f"two estimators are named {name!r}; give each its own `name`")
                estimators[name] = estimator
                check_limit("cells", len(estimators), MAX_CELLS)
        return list(estimators.values())

    def _resolve_scenario(
        self, design: Any, typed: dict[str, Any], depends: list[str]
    ) -> Configured:
        plugins.check_name("design", design)
        paths = {}
        for key in getattr(designs.DESIGNS.get(design), "files", ()):
            if typed.get(key) is not None:
                paths[key] = self._user_files.locate(str(typed[key]), or_folder=True)
        located = {key: str(path) for key, path in paths.items()}
        parameters = plugins.design(design, {**typed, **located}).parameters
        # The tables show a file's path as it was typed.
        parameters.update({key: typed[key] for key in paths})
        label = _scenario_label(design, parameters)
        scenario = self._configure("design", label, design, parameters, paths, depends)
        if self._scenario_by_label.setdefault(label, scenario).fingerprint != scenario.fingerprint:
            raise InputError(f"{label} is listed twice, with different `depends`")
        return self._scenario_by_fingerprint.setdefault(scenario.fingerprint, scenario)

    def _configure(
        self,
        role: str,
        label: str,
        name: str,
        settings: dict[str, Any],
        paths: dict[str, Path],
        depends: list[str],
    ) -> Configured:
        """`role` is "design" or "method". `paths` locates the settings that name files."""
        user_files = self._user_files
        plugin_files: dict[str, str] = {}
        contents = {key: user_files.content_name(path) for key, path in paths.items()}
        hashed = user_files.without_folders([name, {**settings, **contents}], plugin_files)
        if plugins.is_reference(name):
            user_files.check_call(role, name, settings)
        if depends and not plugin_files:
            raise InputError(f"{name}: depends would not be used, as this entry has no plug-in")
        depends_hashes = user_files.hash_depends(depends)
        revisions = [user_files.plugin(file).revision for file in plugin_files.values()]
        return Configured(
            label=label,
            name=name,
            settings=settings,
            hashed_name=hashed[0],
            hashed_settings=hashed[1],
            plugin_files=plugin_files,
            files={key: str(path) for key, path in paths.items()},
            depends=depends_hashes,
            fingerprint=digest([hashed, revisions, _by_file_name(depends_hashes)]),
        )

    def _add_cell(
        self, scenario: Configured, drawable: Drawable, estimator: Configured, planned: int
    ) -> None:
        if repeated := self.cells.get((scenario.fingerprint, estimator.label)):
            repeated.cap = max(repeated.cap, planned)
            repeated.planned = repeated.cap
            return
        shape = drawable.shape()
        if shape is not None:
            _check_size(scenario, shape, estimator)

        plugin_files = dict(scenario.plugin_files)
        for file in estimator.plugin_files.values():
            self._user_files.add_plugin_file(plugin_files, file)
        frozen = {name: self._user_files.plugin(file) for name, file in plugin_files.items()}
        plugin_revisions = {name: plugin.revision for name, plugin in frozen.items()}
        depends = scenario.depends | estimator.depends
        if depends:
            plugin_revisions["depends"] = digest(_by_file_name(depends))[:16]

        method = plugins.method(estimator.name, estimator.hashed_settings)
        cell = Cell(
            seed=self._settings.seed,
            design=scenario.hashed_name,
            parameters=scenario.hashed_settings,
            method=estimator.hashed_name,
            options=estimator.hashed_settings,
            revisions=code_revisions(drawable, method),
            plugin_revisions=plugin_revisions,
            snapshots={name: plugin.snapshot for name, plugin in frozen.items()},
            files=scenario.files,
            depends=depends,
        )
        plugin_cost = cost.Cost(self._settings.plugin_seconds, self._settings.plugin_mem_mb)
        replication_cost = cost.replication_cost(cell, shape, plugin_cost)
        self.cells[scenario.fingerprint, estimator.label] = StudyCell(
            scenario, estimator, cell, replication_cost, planned=planned, cap=planned
        )


def _by_file_name(hashes: Mapping[str, str]) -> list[tuple[str, str]]:
    """The files' names and hashes, without their folders, which may move."""
    return sorted((Path(path).name, content_hash) for path, content_hash in hashes.items())


def _check_size(scenario: Configured, shape: DataShape, estimator: Configured) -> None:
    """Refuse data that have too few rows for the estimator, or too many values for memory."""
    where = f"{estimator.label} on {scenario.label}"
    method = plugins.method(estimator.name, estimator.settings)
    needed = method.minimum_rows
    if shape.n < needed:
        folds = estimator.settings.get("folds")
        reason = f" for {folds} folds" if folds else ""
        raise InputError(f"{where}: n must be at least {needed}{reason}, not {shape.n}")
    columns = cost.expanded_columns(shape.p, method)
    try:
        check_size(shape.n, columns)
    except InputError as error:
        after = ", after `expand`" if columns != shape.p else ""
        raise InputError(f"{where}{after}: {error}") from None


def _scenario_label(design: str, parameters: Mapping[str, Any]) -> str:
    """The design, its size, its treatment, and every parameter that is not at its default.

    So a scenario has the same label in every study. A plug-in design shows all its parameters.
    """
    words = [design]
    if design not in designs.DESIGNS:
        words += [entries.format_setting(key, parameters[key]) for key in sorted(parameters)]
        return " ".join(words)
    for key, field in designs.DESIGNS[design].model_fields.items():
        value = parameters[key]
        if (key in _ALWAYS_IN_LABEL and value) or value != field.default:
            if isinstance(value, float) and value.is_integer():
                value = int(value)
            words.append(entries.format_setting(key, value))
    return " ".join(words)
