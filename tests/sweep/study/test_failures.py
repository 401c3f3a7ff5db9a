"""Failed and infeasible replications, and the commands that show an unfinished study."""

import json

import pytest

from dmlsweep.cli import main
from dmlsweep.errors import InputError
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import runner


def with_body(project, body, **study):
    imports = "import os, signal, sys\nfrom dmlsweep import Estimate\n"
    (project.folder / "mine.py").write_text(f"{imports}def fit(data, rng):\n    {body}\n")
    project.edit(estimators=["mine.py:fit"], **study)


@pytest.mark.parametrize(
    ("outcome", "error"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("sys.exit(0)", "SystemExit: 0"),
        ("Estimate(float('nan'), 1.0)", "the estimate is nan"),
        ("(0.5, 1.0)", "must return a dmlsweep.Estimate"),
    ],
)
def test_a_bad_replication_is_a_row_and_the_rest_go_on(project, outcome, error):
    with_body(project, f"return {outcome} if rng.random() < 0.5 else Estimate(0.5, 1.0)")
    project.run_here()
    rows = project.rows()
    assert [row["replication"] for row in rows] == list(range(8))
    assert {row["status"] for row in rows} == {"ok", "failed"}
    for row in (row for row in rows if row["status"] == "failed"):
        assert error in row["error"]
        assert (row["estimate"], row["se"], row["theta"]) == (None, None, 0.5)
    assert not Plan(project.study()).jobs


def test_an_infeasible_cell_gives_rows_with_the_reason(project):
    grid = {"design": "alanazi2022", "n": 30, "p": [3, 40]}
    project.edit(replications=12, scenarios=[grid], estimators=["naive-ols"])
    project.run_here()
    outcomes = {(row["p"], row["status"], bool(row["error"])) for row in project.rows()}
    assert outcomes == {(3, "ok", False), (40, "infeasible", True)}
    assert len(project.rows()) == 24


def test_a_lack_of_memory_ends_the_job_and_is_not_stored(project):
    with_body(project, "raise MemoryError")
    with pytest.raises(MemoryError):
        project.run_here()
    assert not list(project.results.rglob("*.parquet"))


def test_an_interruption_that_a_library_disguises_is_not_stored(project):
    with_body(
        project,
        "try: os.kill(os.getpid(), signal.SIGTERM); signal.pause()\n"
        "    except KeyboardInterrupt: raise SystemError",
    )
    with pytest.raises(KeyboardInterrupt):
        project.run_here()
    assert not list(project.results.rglob("*.parquet"))


@pytest.mark.parametrize(("replications", "shard_size"), [(3, 3), (4, 1), (30, 30), (30, 4)])
def test_a_cell_that_only_fails_stops_however_it_is_cut(project, replications, shard_size):
    project.edit(replications=replications, shard_size=shard_size)
    (project.folder / "fail").write_text("1")
    with pytest.raises(InputError, match="so far have failed"):
        project.run_here()
    assert project.calls().total() < runner.MAX_FAILURES + shard_size


def test_a_cell_that_only_failed_resumes_once_the_cause_is_mended(project):
    project.edit(replications=30)
    (project.folder / "fail").write_text("1")
    with pytest.raises(InputError):
        project.run_here()
    (project.folder / "fail").unlink()
    project.run_here()
    project.assert_recovered([], redone=runner.MAX_FAILURES)


@pytest.fixture
def unfinished(project):
    """Eight of twelve replications, of which some failed."""
    (project.folder / "fail").write_text("0.4")
    project.run_here()
    project.edit(replications=12)
    return project


def test_status_counts_and_points_to_a_replay(unfinished, capsys):
    rows = unfinished.rows()
    failed = [row["replication"] for row in rows if row["status"] == "failed"]
    assert main(["status", "--json"]) == 0
    total = json.loads(capsys.readouterr().out)["total"]
    assert (total["done"], total["failed"], total["missing"]) == (8 - len(failed), len(failed), 4)
    assert total["spent"] * 3600 > sum(row["seconds"] for row in rows)
    assert total["left"] > 0

    (unfinished.folder / "config.yaml").rename("other.yaml")
    main(["status", "--configfile", "other.yaml"])
    text = capsys.readouterr().out
    assert f"{len(failed)} failed: RuntimeError: the probe was told to fail" in text
    command = text.partition("to see one: dmlsweep ")[2].split()
    assert command[2] == str(failed[0])
    assert main(command) == 1
    assert 'raise RuntimeError("the probe was told to fail")' in capsys.readouterr().err


def test_a_replay_gives_the_stored_number(unfinished, capsys):
    row = next(row for row in unfinished.rows() if row["status"] == "ok")
    assert main(["replay", "probe", str(row["replication"])]) == 0
    assert f"estimate {row['estimate']!r}" in capsys.readouterr().out
    assert main(["replay", "probe", "12"]) == 1
    assert "0 to 11" in capsys.readouterr().err


def test_a_report_of_an_unfinished_study_is_marked_as_partial(unfinished):
    unfinished.edit(estimators=[*unfinished.values["estimators"], "simple-ols"])
    assert main(["report"]) == 0
    assert unfinished.described()["partial"]
    assert "partial" in (unfinished.output / "report.html").read_text().lower()
    assert len(unfinished.rows()) == 8
    unfinished.run_here()
    assert not unfinished.described()["partial"]


def test_config_takes_a_list_as_snakemake_does(project, capsys):
    assert main(["status", "--json", "--config", "estimators=[simple-ols, naive-ols]"]) == 0
    cells = json.loads(capsys.readouterr().out)["cells"]
    assert [cell["estimator"] for cell in cells] == ["simple-ols", "naive-ols"]
