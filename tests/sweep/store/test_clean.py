"""`dmlsweep clean` deletes only what no study uses, and says why."""

import shutil

import pytest
import yaml
from sweep_project import Project

from dmlsweep.cli import main
from dmlsweep.sweep.store import clean, lock
from dmlsweep.sweep.study.grid import cells_to_keep


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", replications=2)
    monkeypatch.chdir(project.folder)
    return project


def cells(project):
    return {path.name for path in (project.results / "cells").iterdir()}


def reasons(project):
    unused = clean.find_unused(project.results, cells_to_keep(project.study()))
    return sorted(each.reason for each in unused)


def start(project):
    """All that a run does before its first job."""
    study = project.study()
    clean.record_use(study)
    for entry in study.entries:
        study.store(entry).freeze(entry.cell, 1)


def test_clean_says_why_and_deletes_only_with_yes(project, capsys):
    lasso = {"method": "dml-lasso", "folds": 2}
    grid = {"design": "alanazi2022", "n": [40, 50], "p": 3}
    project.edit(scenarios=[grid], estimators=["probe.py:fit", "simple-ols", lasso, "oracle-ols"])
    start(project)
    project.edit(
        scenarios=[grid | {"n": 40}], estimators=["probe.py:fit", "oracle-ols", "dml-lasso"]
    )
    project.edit_probe("SHIFT = 0.0", "SHIFT = 1.0")
    start(project)
    assert reasons(project) == [
        "its folds was 2",
        *["no study has this scenario"] * 4,
        "no study runs this method on this scenario",
        "probe.py has changed",
    ]
    (project.results / "cells/my notes").mkdir()
    before = cells(project)
    assert main(["clean"]) == 0
    listing = capsys.readouterr().out
    assert "Unused: 7 in all" in listing
    assert "kB  results/cells/alanazi2022_n40_p3_fit_" in listing
    assert cells(project) == before

    assert main(["clean", "--yes"]) == 0
    assert cells(project) == {"my notes", *(entry.cell.folder for entry in project.study().entries)}


def test_every_kind_of_study_keeps_its_cells(project):
    project.edit(name="finished", seed=1, estimators=["oracle-ols"])
    project.run_here()
    project.edit(name="unfinished", seed=2)
    start(project)
    project.edit(name="on-file", seed=3)
    start(project)
    shutil.rmtree(project.output)
    (project.folder / "other.yaml").write_text(yaml.safe_dump(project.values))
    (project.folder / "not-a-study.yaml").write_text("channels: []")
    project.edit(name="current", seed=4)
    assert len(cells(project)) == 3
    assert reasons(project) == []

    (project.folder / "other.yaml").unlink()
    shutil.rmtree(project.results / "unfinished")
    assert reasons(project) == ["its seed was 2", "its seed was 3"]


def test_a_copied_table_goes_with_its_last_cell(project):
    def run_on(table):
        rows = [f"{(i * table) % 7},{i % 2},{i % 5},0.5" for i in range(30)]
        (project.folder / "data").mkdir(exist_ok=True)
        for number in range(2):
            (project.folder / f"data/{number}.csv").write_text("\n".join(["y,d,x,theta", *rows]))
        project.run_here()

    design = {"design": "files", "data": "data"}
    project.edit(scenarios=[design], estimators=["simple-ols"])
    run_on(1)
    run_on(2)
    numbers = project.numbers()
    assert len(clean.delete_unused(project.results, project.study().cells)) == 2
    assert len(list(project.results.glob("cells/_files/*"))) == 1
    assert not project.run_here().jobs
    assert project.numbers() == numbers


def test_nothing_is_deleted_during_a_run_or_past_a_damaged_record(project, capsys):
    start(project)
    project.edit(seed=8)
    start(project)
    with lock.writing_to(project.results):
        assert main(["clean", "--yes"]) == 1
    assert "a run is using these results" in capsys.readouterr().err
    (project.results / "other").mkdir()
    (project.results / "other/study.json").write_text('{"cells": [')
    assert main(["clean", "--yes"]) == 1
    assert "study.json is damaged" in capsys.readouterr().err
    assert len(cells(project)) == 2
