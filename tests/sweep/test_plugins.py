"""A sweep hashes and freezes the plug-ins and tables that its study names."""

import shutil

import numpy as np
import pytest

import dmlsweep
from dmlsweep import plugins
from dmlsweep.designs import coded_table
from dmlsweep.errors import InputError
from dmlsweep.plugins import runtime
from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import job as worker

WITH_NEIGHBOURS = {
    "lib/mine.py": (
        "from dmlsweep import Estimate\n"
        "def fit(data, rng):\n"
        "    from my_tools.sums import total\n"
        "    return Estimate(total(), 1.0)\n"
    ),
    "lib/my_tools/sums.py": "from . import parts\ndef total():\n    return parts.VALUE\n",
    "lib/my_tools/parts.py": "VALUE = 1.0\n",
    "lib/unrelated.py": "VALUE = 1.0\n",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def estimates(project):
    return {row["estimate"] for row in project.rows()}


def run_frozen(project, edit):
    """Plan and freeze, call `edit`, and only then run the job. Returns its estimates."""
    plan = Plan(project.study())
    plan.freeze()
    edit()
    (job,) = plan.jobs
    worker.run_shard(job.output, 8, 1)
    return CellStore(job.output.parent).rows(range(8)).table["estimate"].to_pylist()


def test_the_documented_examples(project):
    project.use_documented_examples()
    project.edit(replications=12)
    project.run_here()
    rows = project.rows()
    assert {row["status"] for row in rows} == {"ok"}
    bias = {
        name: np.mean([row["estimate"] - row["theta"] for row in rows if row["estimator"] == name])
        for name in ("simple-ols", "ridge-adjusted", "dml-trees")
    }
    assert max(abs(bias["ridge-adjusted"]), abs(bias["dml-trees"])) < bias["simple-ols"] / 2


def test_imported_neighbours_are_frozen_and_hashed(project):
    write(project.folder, WITH_NEIGHBOURS)
    project.edit(estimators=["lib/mine.py:fit"])
    later = {"lib/my_tools/parts.py": "VALUE = 2.0\n"}
    assert run_frozen(project, lambda: write(project.folder, later)) == [1.0] * 8
    project.run_here()
    assert estimates(project) == {2.0}
    write(project.folder, {"lib/unrelated.py": "VALUE = 3.0\n"})
    assert not Plan(project.study()).jobs


def test_a_path_may_start_at_the_study_file_but_not_be_ambiguous(project):
    write(project.folder, WITH_NEIGHBOURS)
    project.edit(estimators=["lib/mine.py:fit"])
    from_the_top = project.study().entries[0].cell.folder
    project.edit(estimators=["mine.py:fit"])
    path = (project.folder / "config.yaml").rename(project.folder / "lib/study.yaml")
    assert Study.load([path], {}).entries[0].cell.folder == from_the_top
    write(project.folder, {"mine.py": "fit = None\n"})
    with pytest.raises(InputError, match="give the full path"):
        Study.load([path], {})


def test_global_generators_are_seeded_for_each_replication(project):
    body = "def fit(data, rng):\n    return Estimate(np.random.normal(), random.random())\n"
    imports = "import random\nimport numpy as np\nfrom dmlsweep import Estimate\n"
    write(project.folder, {"mine.py": imports + body})
    project.edit(estimators=["mine.py:fit"], shard_size=3)
    project.run_here()
    project.edit(shard_size=8)
    assert len(estimates(project)) == 8
    assert project.numbers() == project.undisturbed()


def test_a_plugin_may_bear_a_librarys_name_and_hold_dataclasses(project):
    text = (
        "from __future__ import annotations\nimport dataclasses, numpy\n"
        "@dataclasses.dataclass\nclass Pair:\n    a: float = numpy.pi\n"
    )
    write(project.folder, {"numpy.py": text})
    assert runtime.load("numpy.py:Pair")().a == np.pi


def test_a_syntax_error_is_refused_before_any_job(project):
    project.edit_probe("SHIFT = 0.0", "SHIFT = = 0")
    with pytest.raises(InputError, match=r"not valid Python.*line \d+"):
        project.study()


def test_revisions_are_the_same_in_every_python(project):
    write(project.folder, {"mine.py": "def f(a, b=2):\n    return f'{a!r}', [b]\n"})
    assert plugins.revision(plugins.snapshot(project.folder / "mine.py")) == "aca567bd9431ee48"


def test_a_table_is_hashed_by_content_and_frozen(project):
    def write_table(name, seed):
        data = dmlsweep.simulate("alanazi2022", n=60, p=3, seed=seed)
        (project.folder / name).write_bytes(coded_table.encode(data))

    def use(name):
        scenario = {"design": "calibrated", "table": name, "truth": "ols"}
        project.edit(scenarios=[scenario], estimators=["simple-ols"])

    write_table("first.npz", 1)
    use("first.npz")
    frozen = run_frozen(project, lambda: write_table("first.npz", 2))
    assert Plan(project.study()).jobs

    write_table("renamed.npz", 1)
    use("renamed.npz")
    assert not project.run_here().jobs
    project.edit(results="elsewhere")
    project.run_here()
    assert [row["estimate"] for row in project.rows()] == frozen


def test_a_folder_of_data_sets_is_hashed_by_content_and_frozen(project):
    def write_set(k, slope):
        rows = [f"{slope * d + e},{d},{d % 2},{slope}" for d, e in enumerate([0, 1, -1, -1, 1, 0])]
        write(project.folder, {f"sets/{k}.csv": "\n".join(["y,d,x,theta", *rows])})

    for k in range(8):
        write_set(k, k)
    project.edit(scenarios=[{"design": "files", "data": "sets"}], estimators=["simple-ols"])
    assert run_frozen(project, lambda: write_set(3, 30)) == pytest.approx(range(8))
    project.run_here()
    assert [row["theta"] for row in project.rows()] == [0, 1, 2, 30, 4, 5, 6, 7]
    project.edit(replications=9)
    with pytest.raises(InputError, match="8 data sets, too few for 9"):
        project.study()


@pytest.mark.skipif(shutil.which("Rscript") is None, reason="needs R")
def test_an_r_plugins_crashes_errors_and_warnings_reach_its_rows(project):
    text = """fit <- function(data) {
      uniform <- runif(1)
      if (uniform < 0.15) tools::pskill(Sys.getpid(), 11)
      if (uniform < 0.4) stop("no luck")
      warning("close call")
      list(estimate = read.csv("shift.csv")$shift, se = 1)
    }"""
    write(project.folder, {"est.R": text, "shift.csv": "shift\n1\n"})
    project.edit(estimators=["est.R:fit"], replications=16)
    project.run_here()
    outcomes = {(row["status"], row["error"] or row["warnings"]) for row in project.rows()}
    assert outcomes == {
        ("ok", "close call"),
        ("failed", "RError: est.R, line 4: no luck"),
        ("failed", "RError: R crashed: Segmentation fault"),
    }
    write(project.folder, {"shift.csv": "shift\n2\n"})
    project.run_here()
    assert estimates(project) == {2.0, None}
