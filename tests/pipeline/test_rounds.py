"""A study with a target precision, through the real Snakemake."""

import json
import signal
from collections import Counter

import pytest
from sweep_project import Project, wait_for

from dmlsweep.cli import main

STUDY = {
    "replications": 600,
    "precision": {"bias": 0.02},
    "scenarios": [{"design": "alanazi2022", "n": [20, 200], "p": 3}],
    "estimators": ["simple-ols", "oracle-ols"],
}


def counts(project):
    return Counter((row["n"], row["estimator"]) for row in project.rows())


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rounds"), **STUDY)
    project.start_tables().finish()
    return project


def test_one_command_adds_replications_until_the_target_is_met(undisturbed, monkeypatch, capsys):
    per_cell = counts(undisturbed)
    assert 100 == per_cell[200, "simple-ols"] == per_cell[200, "oracle-ols"]
    assert 100 < per_cell[20, "simple-ols"] == per_cell[20, "oracle-ols"] < 600
    assert max(row["bias_mcse"] for row in undisturbed.rows("summary") if not row["trimmed"]) < 0.02
    assert not undisturbed.described()["partial"]

    monkeypatch.chdir(undisturbed.folder)
    main(["status", "--json"])
    total = json.loads(capsys.readouterr().out)["total"]
    assert (total["done"], total["missing"]) == (per_cell.total(), 0)
    plan = undisturbed.start("snakemake", "tables", "-n").finish()
    assert f"replications left:  0 of {per_cell.total()}" in plan
    assert "Nothing to be done" in plan


def test_shards_a_kill_and_a_fuller_store_change_no_count(project, undisturbed):
    fuller = {"precision": None, "replications": 450, "estimators": ["oracle-ols"]}
    project.edit(**STUDY | fuller)
    project.run_here()
    project.edit(**STUDY, shard_size=70)
    run = project.start_tables()
    wait_for(lambda: run.log.read_text().count("replications left") > 1)
    run.signal_group(signal.SIGKILL)
    run.process.wait()
    project.start_tables().finish()
    assert project.numbers() == undisturbed.numbers()


def test_a_broken_estimator_stops_no_other_and_the_cap_is_announced(project):
    project.edit(replications=130, precision={"bias": 1e-4})
    project.edit(estimators=["probe.py:fit", "oracle-ols"], shard_size=1000)
    (project.folder / "fail").write_text("1")
    assert "Finished work is kept" in project.start_tables().finish(succeeds=False)
    assert len(project.saved() - {None}) == 130
    project.edit(estimators=["oracle-ols"])
    assert "reached the cap on replications" in project.start_tables().finish()


def test_ctrl_c_starts_no_further_round(project):
    project.edit(replications=300, precision={"bias": 1e-4})
    project.hold()
    run = project.start_tables()
    project.held_workers()
    run.signal_group(signal.SIGINT)
    assert run.finish(succeeds=False).count("replications left") == 1
