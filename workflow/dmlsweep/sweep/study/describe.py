"""Makes a study's description, the part of study.json that `store.description` explains."""

import os
from collections.abc import Mapping
from typing import Any

from dmlsweep import designs, plugins
from dmlsweep.sweep.store.description import (
    FIXED_COLUMNS,
    original_names,
    parameter_columns,
    unique_columns,
)
from dmlsweep.sweep.study.entries import ListedEstimator
from dmlsweep.sweep.study.expanded_study import Configured, ExpandedStudy, StudyCell


def describe(study: ExpandedStudy) -> dict[str, Any]:
    settings = study.settings
    scenarios = {entry.scenario.fingerprint: entry.scenario for entry in study.entries}.values()
    estimators = {entry.estimator.label: entry.estimator for entry in study.entries}
    listed = study.listed_estimators

    parameters = parameter_columns(scenario.settings for scenario in scenarios)
    varied_options = [option for each in listed.values() for option in each.varied]
    varied = unique_columns(varied_options, "option", {*FIXED_COLUMNS, *parameters.values()})
    described = {
        label: _describe_estimator(estimator, listed[label], varied)
        for label, estimator in estimators.items()
    }
    return {
        "name": settings.name,
        "seed": settings.seed,
        "trim": settings.trim,
        "level": settings.level,
        "timeout_seconds": settings.timeout_seconds,
        "precision": None if settings.precision is None else settings.precision.model_dump(),
        "varied": list(varied.values()),
        "renamed": original_names(parameters) | original_names(varied),
        "scenarios": [_describe_scenario(scenario) for scenario in scenarios],
        "grids": study.grids,
        "cells": [
            _describe_cell(entry, described[entry.estimator.label]) for entry in study.entries
        ],
    }


def _describe_scenario(scenario: Configured) -> dict[str, Any]:
    docstring = ""
    if scenario.name in designs.DESIGNS:
        docstring = designs.DESIGNS[scenario.name].__doc__ or ""
    return {
        "scenario": scenario.label,
        "design": scenario.name,
        "parameters": scenario.settings,
        "description": docstring.strip().partition("\n")[0],
    }


def _describe_estimator(
    estimator: Configured, listed: ListedEstimator, varied_columns: Mapping[str, str]
) -> dict[str, Any]:
    method = plugins.method(listed.method, listed.options, listed.oracle)
    defaults = {}
    if not plugins.is_reference(listed.method):
        defaults = plugins.method(listed.method, {}).options
    return {
        "estimator": estimator.label,
        "method": estimator.name,
        "options": estimator.settings,
        "oracle": method.oracle or listed.oracle,
        "description": method.description,
        "label": listed.label,
        "family": listed.family,
        "varied": {varied_columns[name]: value for name, value in listed.varied.items()},
        # Arms and groups depend on the data, so they are not known yet.
        "keys": [[key.score, key.estimand] for key in method.planned],
        "defaults_changed": {
            name: value
            for name, value in estimator.settings.items()
            if name not in defaults or value != defaults[name]
        },
    }


def _describe_cell(entry: StudyCell, estimator: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "scenario": entry.scenario.label,
        **estimator,
        "planned": entry.planned,
        "cap": entry.cap,
        "folder": entry.cell.folder,
        # These are relative to the working directory, so that a moved project keeps its tables.
        "plugin_folders": [os.path.relpath(folder) for folder in entry.cell.plugin_folders],
    }
