"""What users type, through the real Snakemake."""

import os
import shutil
import time
import zipfile
from pathlib import Path

import pytest
import yaml

from dmlsweep import report

CHECKOUT = Path(__file__).parents[2]


def test_from_study_to_figures_with_names_that_a_shell_would_misread(project):
    name = "<b>$(touch pwned) ../é"
    project.edit(
        name="Bob's study; touch pwned",
        results="-my results & (more)",
        estimators=[{"name": name, "method": "probe.py:fit"}, "oracle-ols"],
    )
    project.start("snakemake", "--cores", "2").finish()
    assert project.numbers() == project.undisturbed()
    assert {row["estimator"] for row in project.rows("summary")} == {name, "oracle-ols"}
    assert not list(project.folder.rglob("pwned"))
    figures = {path.name for path in (project.output / "figures").glob("*.png")}
    assert figures

    project.start("snakemake", "--report", "all.zip").finish()
    with zipfile.ZipFile(project.folder / "all.zip") as archive:
        assert figures <= {Path(member).name for member in archive.namelist()}

    # Neither a copy of the results nor newer source files are a reason to run anything.
    shutil.copytree(project.results, project.folder / "moved")
    for source in ("Snakefile", "probe.py"):
        with (project.folder / source).open("a") as file:
            file.write("# A comment.\n")
    again = project.start("snakemake", "--cores", "2", "--config", "results=moved").finish()
    assert "Nothing to be done" in again


def test_the_report_follows_the_tables_and_spares_the_users_files(project):
    project.start("snakemake", "--cores", "1").finish()
    page = project.output / "report.html"
    mine = project.output / "figures/mine.png"
    mine.write_text("mine")
    old = page.read_bytes()

    project.edit(replications=9)
    project.start_tables().finish()
    assert not page.exists()
    assert list(mine.parent.iterdir()) == [mine]

    # As if a node whose clock runs ahead had written it.
    page.write_bytes(old)
    os.utime(page, (time.time() + 3600,) * 2)
    project.start("snakemake", "--cores", "1").finish()
    assert page.read_bytes() != old
    assert report.is_current(project.output)

    page.write_bytes(old)
    project.edit(replications=10)
    project.edit_probe("fits += 1", "raise RuntimeError")
    project.start("snakemake", "--cores", "1").finish(succeeds=False)
    assert not page.exists()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("typed", [False, True])
def test_a_typed_flag_wins(project, typed):
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(
            "onstart:\n"
            "    print(type(workflow.scheduler._scheduler).__module__)\n"
            "    print(len(workflow.dag_settings.rerun_triggers), 'triggers')\n"
            "    print('rate limit', workflow.scheduler.job_rate_limiter is not None)\n"
            "    raise SystemExit\n"
        )
    flags = []
    if typed:
        flags += ["--scheduler", "ilp", "--rerun-triggers", "mtime", "code"]
        flags += ["--max-jobs-per-timespan", "100/1s"]
    output = project.start_tables(*flags).finish()
    assert ("scheduling.milp\n2 triggers" if typed else "scheduling.greedy\n1 triggers") in output
    assert f"rate limit {typed}" in output


def test_a_second_study_reuses_the_first_and_the_tables_follow_the_study(project):
    project.start_tables("--config", "max_replications=5").finish()
    assert len(project.rows()) == 5
    other = {key: project.values[key] for key in ("seed", "scenarios", "estimators")}
    (project.folder / "other.yaml").write_text(yaml.safe_dump({**other, "replications": 9}))
    project.start_tables("--configfile", "other.yaml").finish()
    assert (project.results / "other/summary.csv").exists()

    # Nothing is left to compute, yet the tables are out of date.
    project.edit(trim=0.2)
    assert "0 shards" in project.start_tables().finish()
    counts = {row["trimmed"]: row["replications"] for row in project.rows("summary")}
    assert counts == {False: 8, True: 6}
    assert project.calls().total() == 9
    project.assert_recovered(project.saved(), redone=0)


def test_a_dry_run_of_the_full_sweep_states_its_cost_and_writes_no_results(project):
    shutil.copy(CHECKOUT / "config.yaml", project.folder)
    plan = project.start("snakemake", "-n", "--profile", "slurm").finish()
    assert "scenarios:          32" in plan
    for line in ("cells:", "32 pilots", "replications left:", "core-hours:", "peak memory:"):
        assert line in plan
    assert not project.results.exists()


def test_a_faulty_study_is_refused_without_a_traceback(project):
    project.edit(replicatons=5)
    refusal = project.start("snakemake", "--cores", "1").finish(succeeds=False)
    assert "unknown key 'replicatons'; did you mean 'replications'?" in refusal
    assert "Traceback" not in refusal
    assert not project.results.exists()


def test_a_cell_that_only_fails_stops_early_and_loudly_and_the_others_go_on(project):
    project.edit(replications=100, estimators=["probe.py:fit", "simple-ols"], shard_size=100)
    (project.folder / "fail").write_text("1")
    output = project.start("snakemake", "--cores", "1").finish(succeeds=False)
    assert "RuntimeError: the probe was told to fail" in output
    assert project.calls().total() == 10
    assert len(list(project.folder.glob("results/cells/*simple-ols*/*.parquet"))) == 1


def test_retry_runs_only_the_failed_replications(project):
    (project.folder / "fail").write_text("0.4")
    project.run_here()
    failed = sum(row["status"] == "failed" for row in project.rows())
    assert 0 < failed < 8
    good = project.saved() - {None}
    (project.folder / "fail").unlink()
    assert f"Retrying {failed} failed" in project.start("dmlsweep", "retry", "-c", "1").finish()
    project.assert_recovered(good, redone=failed)


def test_a_pilot_chooses_the_learners_once(project):
    selected = {"method": "selected-dsl", "learners": ["ols", "zero"]}
    project.edit(replications=4, shard_size=2, estimators=[selected])
    assert "1 pilots" in project.start_tables().finish()
    assert len({(row["nuisance"], row["learner"]) for row in project.rows("weights")}) == 2
    assert project.numbers() == project.undisturbed()
    project.edit(replications=6)
    assert not project.run_here().pilots


def test_a_job_loads_no_library_that_its_estimator_does_not_need(project):
    project.edit(estimators=["oracle-ols"])
    plan = project.run_here()
    (shard,) = (job.output for job in plan.shards.values())
    shutil.rmtree(shard.parent / "progress")
    shard.unlink()
    project.environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    heavy = {"numba", "sklearn", "xgboost", "scipy", "matplotlib"}
    # Snakemake's Slurm executor imports pandas itself.
    for command, unwanted in [
        (["dmlsweep", "job", "shard", str(shard)], heavy | {"pandas"}),
        (["dmlsweep", "status"], heavy | {"pandas"}),
        (["snakemake", "-n"], heavy),
    ]:
        lines = project.start(*command).finish().splitlines()
        loaded = {line.rpartition("|")[2].strip() for line in lines}
        assert "numpy" in loaded
        assert not loaded & unwanted


def test_init_works_from_a_wheel(project, tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(CHECKOUT))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    with (tmp_path / "site/dmlsweep/template/workflow/rules/reduce.smk").open("a") as rules:
        rules.write('print("From the wheel.")\n')
    project.environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    project.start("dmlsweep", "init", "new", "--study", "quick").finish()
    project.folder /= "new"
    plan = project.start("snakemake", "-n", "--profile", "slurm").finish()
    assert "From the wheel." in plan
    assert "Study quick" in plan
