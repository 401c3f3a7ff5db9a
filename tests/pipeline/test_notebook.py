"""`dmlsweep.run` and `dmlsweep.load`, in a folder that `dmlsweep init` has not made."""

import shutil
from contextlib import chdir

import numpy as np
import pytest

import dmlsweep

STUDY = """
name: mine
replications: 3
scenarios:
  - {design: alanazi2022, n: [30, 60], p: 3}
  - {design: "design.py:draw", n: 25}
estimators: [simple-ols]
"""
DESIGN = """
import numpy as np
from dmlsweep import Data

def draw(rng, n):
    d = rng.normal(size=n)
    return Data(1.0 * d + np.random.normal(size=n), d, rng.normal(size=(n, 2)), theta=1.0)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "study.yaml").write_text(STUDY)
    (folder / "design.py").write_text(DESIGN)
    with chdir(folder):
        return dmlsweep.run("study.yaml", cores=1, replications=np.int64(5), results=folder / "out")


def test_run_returns_what_load_returns(results):
    loaded = dmlsweep.load(results.folder)
    assert loaded.replications.equals(results.replications)
    assert len(loaded.replications) == 15
    assert set(loaded.summary["scenario"]) == set(loaded.scenarios)
    assert loaded.weights.empty
    assert (results.folder / "report.html").exists()


def test_data_is_what_the_replication_saw_and_leaves_the_session_as_it_was(results, monkeypatch):
    monkeypatch.chdir(results.folder.parents[1])
    with open("design.py", "w") as design:  # noqa: PTH123
        design.write(DESIGN.replace("1.0", "2.0"))
    np.random.seed(0)  # noqa: NPY002
    for row in results.replications.itertuples():
        data = results.data(row.scenario, row.replication)
        assert np.polyfit(data.d, data.y, 1)[0] == pytest.approx(row.estimate, rel=1e-9)
    assert np.random.random() == np.random.RandomState(0).random()  # noqa: NPY002
    assert dmlsweep.simulate("design.py:draw", n=25).theta == 2


def test_a_figure_and_a_table_come_from_the_results(results):
    where = {"design": "alanazi2022"}
    assert results.figure("rmse", "n", where=where).axes
    assert r"\toprule" in results.table("bias", "n", where=where)


def test_mistakes_are_named(results, tmp_path):
    with pytest.raises(dmlsweep.InputError, match="did you mean 'alanazi2022 n=30"):
        results.data("alanazi2022 n=30", 0)
    with pytest.raises(dmlsweep.InputError, match="are 0 to 4, not 5"):
        results.data(results.scenarios[0], 5)
    with pytest.raises(dmlsweep.InputError, match=r"load one of .*mine"):
        dmlsweep.load(results.folder.parent)
    with pytest.raises(dmlsweep.InputError, match="did you mean 'seed'"):
        dmlsweep.run(results.folder.parents[1] / "study.yaml", sed=1)


@pytest.mark.parametrize("name", ["replications.parquet", "summary.parquet"])
def test_a_damaged_table_is_refused(results, tmp_path, name):
    table = shutil.copytree(results.folder, tmp_path / "copy") / name
    content = bytearray(table.read_bytes())
    content[len(content) // 3] ^= 1
    table.write_bytes(content)
    with pytest.raises(dmlsweep.InputError, match="is damaged"):
        dmlsweep.load(table.parent)


def test_a_failed_sweep_raises_with_the_cause(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "fail").write_text("1")
    with pytest.raises(dmlsweep.InputError, match="the probe was told to fail"):
        dmlsweep.run(cores=1)
