"""The collected tables have a column for each parameter, varied option and extra."""

import pytest

from dmlsweep.sweep.store.collect import collect
from dmlsweep.sweep.study.plan import Plan

DESIGN = """\
from dmlsweep import Data

def make(rng, p, flavour=None):
    return Data(rng.normal(size=9), rng.normal(size=9), rng.normal(size=(9, 2)), theta=2.0)
"""
STACK = """\
from dmlsweep import Estimate

def fit(data, rng):
    w = rng.random()
    weights = {"outcome": {"z": w, "a": 1 - w}}
    return Estimate(w, 1.0, weights=weights, best_counts={"outcome": {"z" if w > 0.5 else "a": 2}})
"""


def test_parameters_become_columns_that_are_null_where_a_design_lacks_them(project):
    (project.folder / "mine.py").write_text(DESIGN)
    mine = {"design": "mine.py:make", "p": 0.5, "flavour": [1, "1", [1, 2]]}
    project.edit(replications=1, scenarios=[*project.values["scenarios"], mine])
    project.run_here()
    rows = project.rows()
    assert [(row["n"], row["p"], row["flavour"], row["theta"]) for row in rows] == [
        (40, 3, None, 0.5),
        (None, 0.5, "1", 2.0),
        (None, 0.5, "1", 2.0),
        (None, 0.5, "[1, 2]", 2.0),
    ]
    assert len({row["scenario"] for row in rows}) == 4


def test_weights_are_means_and_best_counts_are_sums(project):
    (project.folder / "stack.py").write_text(STACK)
    project.edit(shard_size=3, estimators=["simple-ols", "stack.py:fit"])
    project.run_here()
    drawn = [row["estimate"] for row in project.rows() if row["estimator"] == "stack.py:fit"]
    mean = sum(drawn) / 8
    wins = 2 * sum(weight > 0.5 for weight in drawn)
    columns = ("estimator", "learner", "weight", "best_count", "fits")
    assert [tuple(map(row.get, columns)) for row in project.rows("weights")] == [
        ("stack.py:fit", "z", pytest.approx(mean), wins, 16),
        ("stack.py:fit", "a", pytest.approx(1 - mean), 16 - wins, 16),
    ]


def test_an_empty_store_gives_empty_tables(project):
    assert collect(project.results, project.study().description())["partial"]
    assert project.rows() == project.rows("weights") == []


def test_names_that_clash_with_columns_get_a_prefix(project):
    project.use_estimator(
        """
        def make(rng, group, n):
            return Data(rng.normal(size=9), rng.normal(size=9), rng.normal(size=(9, 2)), theta=2.0)

        def fit(data, rng, n, se):
            return Estimate(1, se, extras={"se": 5, "extra_se": 6, "n": 7, "option_se": 8})
    """,
        vary={"n": [3], "se": [4]},
    )
    project.edit(replications=1, scenarios=[{"design": "mine.py:make", "group": "g", "n": 9}])
    project.run_here()
    expected = {"group": None, "parameter_group": "g", "n": 9, "option_n": 3, "extra_n": 7}
    expected |= {"se": 4, "option_se": 4, "extra_extra_se": 5, "extra_se": 6, "extra_option_se": 8}
    (row,) = project.rows()
    assert {name: row[name] for name in expected} == expected
    described = project.described()
    assert described["varied"] == ["option_n", "option_se"]
    assert described["renamed"]["extra_extra_se"] == "se"


def test_vary_gives_a_cell_and_a_column_for_each_value(project):
    varied = {"folds": [2, 5], "learners": ["ols", ["ols", "zero"]]}
    scores = ["partialling-out", "instrumented"]
    entry = {"name": "dml", "method": "dml-lasso", "label": "$K$", "score": scores}
    plain = {"method": "dml-lasso", "folds": 2, "learners": "ols", "score": scores}
    project.edit(replications=1, estimators=[{**entry, "vary": varied}, plain])
    assert len(project.run_here().jobs) == 4
    assert [(row["estimator"], row["folds"], row["learners"]) for row in project.rows()[::2]] == [
        ("dml folds=2 learners=ols", 2, "ols"),
        ("dml folds=2 learners=['ols', 'zero']", 2, '["ols", "zero"]'),
        ("dml folds=5 learners=ols", 5, "ols"),
        ("dml folds=5 learners=['ols', 'zero']", 5, '["ols", "zero"]'),
        ("dml-lasso", None, None),
    ]
    assert project.column("score") == scores * 5
    first, *_, last = project.described()["cells"]
    assert first["folder"] == last["folder"]
    assert (first["family"], first["label"]) == ("dml", "$K$")
    assert first["varied"] == {"folds": 2, "learners": "ols"}
    assert last["defaults_changed"] == {"folds": 2, "learners": ["ols"], "score": scores}


def test_a_plugin_is_an_oracle_only_if_its_entry_says_so(project):
    project.write("mine.py", "def oracle_free(data, rng): ...")
    declared = {"name": "declared", "method": "mine.py:oracle_free", "oracle": True}
    project.edit(estimators=["mine.py:oracle_free", declared, "oracle-ols"])
    cells = project.study().description()["cells"]
    assert [cell["oracle"] for cell in cells] == [False, True, True]
    assert cells[0]["folder"] == cells[1]["folder"]


@pytest.mark.parametrize("name", ["replications.parquet", "weights.parquet", "study.json"])
def test_a_damaged_table_is_collected_again(project, name):
    project.run_here()
    content = bytearray((project.output / name).read_bytes())
    content[len(content) // 2] ^= 1
    (project.output / name).write_bytes(content)
    assert not Plan(project.study()).tables_are_current
