import pytest

from dmlsweep.sweep.collect import collect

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
    mean, wins = sum(drawn) / 8, 2 * sum(weight > 0.5 for weight in drawn)
    columns = ("estimator", "learner", "weight", "best_count", "fits")
    assert [tuple(map(row.get, columns)) for row in project.rows("weights")] == [
        ("stack.py:fit", "z", pytest.approx(mean), wins, 16),
        ("stack.py:fit", "a", pytest.approx(1 - mean), 16 - wins, 16),
    ]


def test_an_empty_store_gives_empty_tables(project):
    assert collect(project.results, project.study().description())["partial"]
    assert project.rows() == project.rows("weights") == []
