"""Only new work is computed, and nothing stale is shown."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from dmlsweep.designs.base import Design
from dmlsweep.errors import InputError
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import job as worker

PROBE = {"name": "probe", "method": "probe.py:fit"}
WIDE = {"name": "wide", "method": "probe.py:fit", "scale": 2.0}
GRID = {"design": "alanazi2022", "n": [40, 50], "p": 3}


@pytest.mark.parametrize(
    ("change", "new", "shown"),
    [
        ({"replications": 11}, 6, 22),
        ({"replications": 3}, 0, 6),
        ({"estimators": [WIDE, PROBE]}, 16, 32),
        ({"estimators": [PROBE, {**PROBE, "name": "alias"}]}, 0, 32),
        ({"shard_size": 3}, 0, 16),
        ({"shard_size": 3, "replications": 13}, 10, 26),
        ({"plugin_seconds": 500}, 0, 16),
        ({"trim": 0.2}, 0, 16),
        ({"name": "another"}, 0, 16),
        ({"scenarios": [{"p": 3, "theta": 0.5, "n": [50, 40], "design": "alanazi2022"}]}, 0, 16),
        ({"scenarios": [{**GRID, "n": 50}]}, 0, 8),
    ],
    ids=str,
)
def test_an_edited_study_costs_only_what_is_new(project, change, new, shown):
    project.edit(scenarios=[GRID])
    project.run_here()
    project.edit(**change)
    plan = project.run_here()
    assert sum(job.replications for job in plan.jobs) == new
    assert bool(plan.jobs) == bool(new)
    assert project.calls().total() == 16 + new
    assert len(project.numbers()) == shown
    assert project.numbers() == project.undisturbed()


def test_a_moved_project_and_a_touched_plugin_cost_nothing(project, monkeypatch):
    project.run_here()
    project.edit_probe("SHIFT = 0.0", "# Nothing yet.\n\nSHIFT = (0.00)")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    monkeypatch.chdir(project.folder)
    plan = Plan(project.study())
    assert not plan.jobs
    assert plan.tables_are_current


CHANGES = {
    "seed": lambda project, patch: project.edit(seed=8),
    "parameter": lambda project, patch: project.edit(scenarios=[{**GRID, "n": 41}]),
    "option": lambda project, patch: project.edit(estimators=[{**PROBE, "scale": 3.0}]),
    "plug-in": lambda project, patch: project.edit_probe("SHIFT = 0.0", "SHIFT = 1.0"),
    "revision": lambda project, patch: patch.setattr(Design, "revision", 99),
}


@pytest.mark.parametrize("change", CHANGES)
def test_old_numbers_are_kept_but_not_shown(project, monkeypatch, change):
    project.run_here()
    old = {path: path.read_bytes() for path in project.results.glob("cells/**/*.parquet")}
    (old_cell,) = project.described()["cells"]
    CHANGES[change](project, monkeypatch)
    project.run_here()
    assert project.calls().total() == 16
    assert project.described()["cells"][0]["folder"] != old_cell["folder"]
    assert project.numbers() == project.undisturbed()
    assert {path: path.read_bytes() for path in old} == old


def test_a_new_option_keeps_the_cells_in_which_it_is_off(project):
    project.edit(estimators=["dsl", PROBE])
    built_in, plugin = (entry.cell for entry in project.study().entries)

    def keeps_folder(cell, value):
        return replace(cell, options={**cell.options, "later": value}).folder == cell.folder

    assert [keeps_folder(built_in, v) for v in (None, False, 0, True)] == [True, True, False, False]
    assert not keeps_folder(plugin, None)


def test_a_worker_refuses_code_of_another_revision(project, monkeypatch):
    plan = Plan(project.study())
    plan.freeze()
    monkeypatch.setattr(Design, "revision", 99)
    with pytest.raises(InputError, match="dmlsweep has changed"):
        worker.run_shard(plan.jobs[0].output, 8, 1)
    assert not project.calls()


def test_tables_are_stale_after_going_back_to_an_earlier_study(project):
    for count in (8, 4):
        project.edit(replications=count)
        project.run_here()
        assert Plan(project.study()).tables_are_current
    project.edit(replications=8)
    assert not Plan(project.study()).tables_are_current


def test_estimators_see_the_same_draws_whatever_their_name_and_scores(project):
    linear = {"method": "dml-lasso", "learners": "ols"}
    both = {**linear, "name": "both", "score": ["instrumented", "partialling-out"]}
    slope = {**PROBE, "scale": 0.0}
    project.edit(estimators=[linear, both, slope, "simple-ols"])
    project.run_here()

    def estimates(name, score):
        return [v[0] for key, v in project.numbers().items() if key[1:3] == (name, score)]

    assert len(set(estimates("probe", "none"))) == 8
    assert estimates("probe", "none") == pytest.approx(estimates("simple-ols", "none"))
    assert estimates("both", "partialling-out") == estimates("dml-lasso", "partialling-out")
    assert estimates("both", "instrumented") != estimates("both", "partialling-out")


def test_any_history_of_runs_and_damage_ends_with_the_same_numbers(project):
    rng = np.random.default_rng(0)
    project.edit(replications=30)
    expected = project.undisturbed()
    for _ in range(25):
        project.edit(replications=int(rng.integers(1, 31)), shard_size=int(rng.integers(3, 15)))
        project.run_here()
        count = project.values["replications"]
        assert project.numbers() == {key: v for key, v in expected.items() if key[3] < count}
        files = sorted(project.results.glob("cells/**/*.parquet"))
        for index in rng.choice(len(files), min(3, len(files)), replace=False):
            path = files[index]
            harm = rng.integers(3)
            if harm == 0:
                path.unlink()
            elif harm == 1:
                path.write_bytes(path.read_bytes()[:-20])
            elif path.parent.name == "progress":
                # As a job on a node that was declared dead would write along with its retry.
                span = path.name.partition(".")[0]
                shutil.copyfile(path, path.with_name(f"{span}.{rng.integers(1e9)}.parquet"))
