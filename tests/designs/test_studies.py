"""The shipped studies are valid, and hold what they promise."""

from functools import cache
from pathlib import Path
from typing import get_args

import pytest

from dmlsweep.designs.stress import Kind
from dmlsweep.sweep.study.grid import Study

ROOT = Path(__file__).parents[2]
FILES = {path.stem: path for path in [ROOT / "config.yaml", *ROOT.glob("workflow/studies/*.yaml")]}


@cache
def entries(name):
    return Study.load([FILES[name]], {}).entries


def folders(name):
    return {entry.cell.folder for entry in entries(name)}


@pytest.mark.parametrize("name", sorted(FILES))
def test_every_scenario_runs_the_recommended_estimator(name):
    covered = {e.scenario.label for e in entries(name) if e.estimator.name == "dsl-plus"}
    assert covered == {entry.scenario.label for entry in entries(name)}


def test_the_default_study_is_the_whole_dissertation():
    planned = {
        tuple(entry.scenario.settings[key] for key in ("treatment", "n", "p")): entry.planned
        for entry in entries("config")
    }
    assert planned == {
        (treatment, n, p): 264 if (n, p) == (5000, 10_000) else 504
        for treatment in ("continuous", "binary")
        for n in (100, 500, 1000, 5000)
        for p in (20, 100, 1000, 10_000)
    }


def test_the_thesis_studies_share_their_results():
    assert folders("replications") < folders("raina2024")
    assert folders("replications") < folders("n-by-strength")


def test_the_stress_study_has_every_kind():
    assert {entry.scenario.settings["kind"] for entry in entries("stress")} == set(get_args(Kind))
