"""The missing replications are cut into jobs of a sensible length."""

import pytest

from dmlsweep.errors import InputError
from dmlsweep.sweep.store.rows import Rows, to_table
from dmlsweep.sweep.study.cost import START_UP_SECONDS
from dmlsweep.sweep.study.plan import Plan


def sizes(project, cores=None):
    return [job.replications for job in Plan(project.study(), cores).shards.values()]


def test_cluster_shards_take_about_twenty_minutes(project):
    project.edit(replications=100, plugin_seconds=60)
    assert sizes(project) == [20] * 5
    project.edit(shard_minutes=50)
    assert sizes(project, cores=64) == [50, 50]
    project.edit(plugin_seconds=10_000)
    assert sizes(project) == [1] * 100


def test_one_cell_is_cut_so_as_to_fill_a_machine(project):
    project.edit(replications=640, plugin_seconds=2)
    assert len(sizes(project, cores=16)) >= 2 * 16


def test_too_many_jobs_are_refused(project):
    project.edit(replications=1_000_000, shard_size=1)
    with pytest.raises(InputError, match="jobs is past the limit"):
        sizes(project)


def test_cost_grows_with_the_size_and_the_options(project):
    grid = {"design": "alanazi2022", "n": [500, 5000], "p": 1000}
    thrice = {"name": "thrice", "method": "dsl", "repeats": 3}
    project.edit(scenarios=[grid], estimators=["dsl", thrice])
    small, repeated, large, _ = (entry.cost for entry in project.study().entries)
    assert repeated.seconds == pytest.approx(3 * small.seconds, rel=0.1)
    assert large.seconds > 3 * small.seconds
    assert large.mem_mb > small.mem_mb


def test_measured_times_replace_the_assumed_ones(project):
    project.edit(replications=1_000_000, max_replications=8)
    project.run_here()
    project.edit(max_replications=None, seed=8)
    assumed = len(sizes(project))
    project.edit(seed=7)
    # A second was assumed. Even on a busy machine, the probe takes well under a tenth of that.
    assert assumed > 800 > 10 * len(sizes(project))
    assert sum(sizes(project)) == 1_000_000 - 8


def test_a_plugin_that_waits_is_planned_by_the_time_that_it_holds_a_job(project):
    project.use_estimator("def fit(data, rng):\n    time.sleep(0.1)\n    return Estimate(1, 1)")
    project.edit(replications=2, plugin_seconds=0.001)
    project.run_here()
    project.edit(replications=1202, shard_minutes=1)
    assert max(sizes(project)) <= 600


def test_a_busy_machine_does_not_inflate_the_plan_of_built_in_cells(project):
    project.edit(scenarios=["alanazi2022"], estimators=["simple-ols"], replications=100)
    study = project.study()
    (entry,) = study.entries
    times = {"seconds": 1.5, "draw_seconds": 0.5, "wall_seconds": 60}
    rows = to_table([{"replication": index, "status": "ok", **times} for index in range(10)])
    store = study.store(entry)
    store.write(store.shard_path(range(10)), entry.cell, Rows(rows, {}))
    (job,) = Plan(study).shards.values()
    assert job.cost.seconds == START_UP_SECONDS + 90 * 2
