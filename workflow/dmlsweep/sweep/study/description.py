"""What study.json says of a study itself. It is all that the job which collects is told."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from dmlsweep import designs, plugins
from dmlsweep.sweep.store.cell_store import Terms
from dmlsweep.sweep.store.rows import SHOWN, WEIGHT

if TYPE_CHECKING:
    from dmlsweep.sweep.study.grid import Configured, Study, StudyCell

RESULT_COLUMNS = frozenset(
    {"scenario", "design", "estimator", *SHOWN.names, *(field.name for field in WEIGHT), "fits"}
)


def describe(study: "Study") -> dict[str, Any]:
    settings = study.settings
    scenarios = {entry.scenario.key: entry.scenario for entry in study.entries}.values()
    estimators = {entry.estimator.label: entry.estimator for entry in study.entries}
    parameters = parameter_columns(scenario.settings for scenario in scenarios)
    options = (name for each in study.listed.values() for name in each.varied)
    varied = columns_for(options, "option", {*RESULT_COLUMNS, *parameters.values()})
    shown = {name: _estimator(study, each, varied) for name, each in estimators.items()}
    return {
        "name": settings.name,
        "seed": settings.seed,
        "trim": settings.trim,
        "level": settings.level,
        "timeout_seconds": settings.timeout_seconds,
        "precision": settings.precision and settings.precision.model_dump(),
        "varied": list(varied.values()),
        "renamed": renamed(parameters) | renamed(varied),
        "scenarios": list(map(_scenario, scenarios)),
        "grids": study.grids,
        "cells": [_cell(entry, shown[entry.estimator.label]) for entry in study.entries],
    }


def terms_of(description: Mapping[str, Any], cell: Mapping[str, Any]) -> Terms:
    return Terms(description["level"], description["timeout_seconds"], cell["plugin_folders"])


def parameter_columns(each: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The column of each of these scenarios' parameters. `theta` is the rows' own."""
    names = (name for parameters in each for name in parameters if name != "theta")
    return columns_for(names, "parameter", RESULT_COLUMNS)


def columns_for(names: Iterable[str], prefix: str, taken: Iterable[str]) -> dict[str, str]:
    """Each name's column: itself, or with `prefix` before it where that is `taken`."""
    columns, reserved = {name: name for name in names}, set(taken)
    in_use = reserved | columns.keys()
    for name in columns:
        while columns[name] in (reserved if columns[name] == name else in_use):
            columns[name] = f"{prefix}_{columns[name]}"
        in_use.add(columns[name])
    return columns


def renamed(columns: Mapping[str, str]) -> dict[str, str]:
    return {column: name for name, column in columns.items() if column != name}


def _scenario(scenario: "Configured") -> dict[str, Any]:
    explained = getattr(designs.DESIGNS.get(scenario.kind), "__doc__", None)
    built_in = scenario.kind in designs.DESIGNS
    return {
        "scenario": scenario.label,
        "design": scenario.kind,
        "parameters": scenario.settings,
        "description": explained.strip().partition("\n")[0] if built_in and explained else "",
    }


def _estimator(
    study: "Study", estimator: "Configured", varied: Mapping[str, str]
) -> dict[str, Any]:
    listed = study.listed[estimator.label]
    method = plugins.method(listed.method, listed.options, listed.oracle)
    defaults = (
        {} if plugins.is_reference(listed.method) else plugins.method(listed.method, {}).options
    )
    return {
        "estimator": estimator.label,
        "method": estimator.kind,
        "options": estimator.settings,
        "oracle": method.oracle or listed.oracle,
        "description": method.description,
        "label": listed.label,
        "family": listed.family,
        "varied": {varied[name]: value for name, value in listed.varied.items()},
        "keys": [[key.score, key.estimand] for key in method.planned],
        "defaults_changed": {
            name: value
            for name, value in estimator.settings.items()
            if name not in defaults or value != defaults[name]
        },
    }


def _cell(entry: "StudyCell", estimator: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "scenario": entry.scenario.label,
        **estimator,
        "planned": entry.planned,
        "cap": entry.cap,
        "folder": entry.cell.folder,
        # From the working directory, so that a moved project keeps its tables.
        "plugin_folders": list(map(os.path.relpath, entry.cell.plugin_folders)),
    }
