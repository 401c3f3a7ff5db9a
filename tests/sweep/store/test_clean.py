import shutil

import pytest
import yaml
from sweep_project import Project

from dmlsweep.cli import main
from dmlsweep.sweep.store import clean, lock


@pytest.fixture
def folder(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", replications=2)
    monkeypatch.chdir(project.folder)
    return project


def cells(project):
    return {path.name for path in (project.results / "cells").iterdir()}


def reasons(project):
    return sorted(each.reason for each in clean.unused(project.study()))


def start(project):
    """All that a run does before its first job."""
    study = project.study()
    clean.record_use(study)
    for entry in study.entries:
        study.store(entry).freeze(entry.cell, 1)


def test_clean_says_why_and_deletes_only_when_told(folder, capsys):
    lasso = {"method": "dml-lasso", "folds": 2}
    grid = {"design": "alanazi2022", "n": [40, 50], "p": 3}
    folder.edit(scenarios=[grid], estimators=["probe.py:fit", "simple-ols", lasso, "oracle-ols"])
    start(folder)
    folder.edit(
        scenarios=[grid | {"n": 40}], estimators=["probe.py:fit", "oracle-ols", "dml-lasso"]
    )
    folder.edit_probe("SHIFT = 0.0", "SHIFT = 1.0")
    start(folder)
    assert reasons(folder) == [
        "its folds was 2",
        *["no study has this scenario"] * 4,
        "no study runs this method on this scenario",
        "probe.py has changed",
    ]
    (folder.results / "cells/my notes").mkdir()
    before = cells(folder)
    assert main(["clean"]) == 0
    listing = capsys.readouterr().out
    assert "Unused: 7 in all" in listing
    assert "kB  results/cells/alanazi2022_n40_p3_fit_" in listing
    assert cells(folder) == before

    assert main(["clean", "--yes"]) == 0
    assert cells(folder) == {"my notes", *(entry.cell.folder for entry in folder.study().entries)}


def test_every_kind_of_study_keeps_its_cells(folder):
    folder.edit(name="finished", seed=1, estimators=["oracle-ols"])
    folder.run_here()
    folder.edit(name="unfinished", seed=2)
    start(folder)
    folder.edit(name="on-file", seed=3)
    start(folder)
    shutil.rmtree(folder.output)
    (folder.folder / "other.yaml").write_text(yaml.safe_dump(folder.values))
    (folder.folder / "not-a-study.yaml").write_text("channels: []")
    folder.edit(name="current", seed=4)
    assert len(cells(folder)) == 3
    assert reasons(folder) == []

    (folder.folder / "other.yaml").unlink()
    shutil.rmtree(folder.results / "unfinished")
    assert reasons(folder) == ["its seed was 2", "its seed was 3"]


def test_a_copied_table_goes_with_its_last_cell(folder):
    def run_on(table):
        rows = [f"{(i * table) % 7},{i % 2},{i % 5},0.5" for i in range(30)]
        (folder.folder / "data").mkdir(exist_ok=True)
        for number in range(2):
            (folder.folder / f"data/{number}.csv").write_text("\n".join(["y,d,x,theta", *rows]))
        folder.run_here()

    design = {"design": "files", "data": "data"}
    folder.edit(scenarios=[design], estimators=["simple-ols"])
    run_on(1)
    run_on(2)
    numbers = folder.numbers()
    assert len(clean.delete_unused(folder.study())) == 2
    assert len(list(folder.results.glob("cells/_files/*"))) == 1
    assert not folder.run_here().jobs
    assert folder.numbers() == numbers


def test_nothing_is_deleted_during_a_run_or_past_a_damaged_record(folder, capsys):
    start(folder)
    folder.edit(seed=8)
    start(folder)
    with lock.writing_to(folder.results):
        assert main(["clean", "--yes"]) == 1
    assert "a run is using these results" in capsys.readouterr().err
    (folder.results / "other").mkdir()
    (folder.results / "other/study.json").write_text('{"cells": [')
    assert main(["clean", "--yes"]) == 1
    assert "study.json is damaged" in capsys.readouterr().err
    assert len(cells(folder)) == 2
