"""The design `calibrated`, and the coded table that it reads."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data, InputError, designs
from dmlsweep.designs import coded_table, fitted_truth
from dmlsweep.learners import registry


@pytest.fixture
def save(tmp_path):
    def save(data):
        path = tmp_path / "table.npz"
        path.write_bytes(coded_table.encode(data))
        return str(path)

    return save


def real_table(binary="", clusters=None, n=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 4))
    d = x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=n)
    d = d > 1 if "d" in binary else d
    y = d + x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=n) * (1 + (x[:, 2] > 0))
    return Data(y > 1 if "y" in binary else y, d, x, clusters=clusters)


@pytest.mark.parametrize("truth", ["lasso", "boosting"])
@pytest.mark.parametrize("binary", ["", "d", "dy"])
def test_theta_is_the_estimand(save, truth, binary):
    real = real_table(binary)
    table = save(real)
    draws = [
        dmlsweep.simulate("calibrated", table=table, truth=truth, theta=0.2, seed=seed)
        for seed in range(300)
    ]
    first = draws[0]
    np.testing.assert_array_equal(first.x, real.x)
    assert [len(set(values)) == 2 for values in (first.d, first.y)] == [c in binary for c in "dy"]
    v = np.array([data.d for data in draws]) - first.treatment_terms.T
    u = np.array([data.y - 0.2 * data.d for data in draws]) - first.outcome_terms.T
    for moment in (u, v, u * v, u * first.treatment_terms.T, v * first.outcome_terms.T):
        assert abs(moment.mean()) < 4 * moment.std() / np.sqrt(moment.size)


@pytest.mark.parametrize("truth", ["boosting", "forest", "random-forest"])
def test_a_tree_truth_does_not_remember_the_noise(truth):
    y, d, *x = np.random.default_rng(0).normal(size=(7, 400))
    fitted = fitted_truth.fit(Data(y, d, np.transpose(x)), truth)
    assert np.cov(fitted.m, d)[0, 1] < 0.08
    assert fitted.m.var() < 0.1
    assert fitted.v.var() > 0.9 * d.var()


def test_the_linear_truth_is_linear_and_the_trees_find_the_bend():
    real = real_table(n=1000)
    linear, trees = (fitted_truth.fit(real, truth).m for truth in ("lasso", "boosting"))
    terms = np.column_stack([np.ones(real.n), real.x, np.abs(real.x[:, 1])])
    assert np.linalg.lstsq(terms, linear)[0][-1] == pytest.approx(0, abs=1e-4)
    assert np.linalg.lstsq(terms, trees)[0][-1] > 0.6


def test_a_treatment_assigned_by_cluster_stays_so(save):
    real = real_table()
    clusters = np.arange(300) // 10
    table = save(Data(real.y, clusters % 2, real.x, clusters=clusters))
    data = dmlsweep.simulate("calibrated", table=table, truth="lasso", seed=1)
    np.testing.assert_array_equal(data.clusters, clusters)
    assert not np.ptp(data.d.reshape(30, 10), axis=1).any()


def test_a_smaller_n_draws_distinct_rows(save):
    table = save(real_table())
    data = dmlsweep.simulate("calibrated", table=table, truth="lasso", n=100, seed=1)
    assert len(np.unique(data.x, axis=0)) == 100
    with pytest.raises(InputError, match="300 rows"):
        designs.built_in_design("calibrated", {"table": table, "truth": "lasso", "n": 301}).shape()


def test_another_process_reads_the_shape_lightly_and_draws_the_same(save):
    parameters = {"table": save(real_table("d")), "truth": "boosting"}
    code = f"""
import sys, dmlsweep, dmlsweep.designs as designs
shape = designs.built_in_design("calibrated", {parameters}).shape()
print(*shape[:3], {{"pandas", "numba", "scipy"}} & set(sys.modules))
print(dmlsweep.simulate("calibrated", seed=1, **{parameters}).y.sum())
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    here = dmlsweep.simulate("calibrated", seed=1, **parameters).y.sum()
    assert lines == ["300 4 True set()", str(here)]


def test_a_raw_table_points_to_the_command(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("y,d\n1,2\n")
    with pytest.raises(InputError, match="dmlsweep calibrate"):
        dmlsweep.simulate("calibrated", table=str(path), truth="lasso")


def test_weights_and_groups_are_carried_and_every_estimand_has_its_truth(save):
    weights = np.linspace(1, 2, 300)
    groups = np.array(["north", "south"] * 150, dtype=object)
    real = replace(real_table("d"), sample_weight=weights, groups=groups)
    data = dmlsweep.simulate("calibrated", table=save(real), truth="ols", theta=0.3, n=100, seed=1)
    rows = np.searchsorted(weights, data.sample_weight)
    np.testing.assert_array_equal(data.x, real.x[rows])
    assert list(data.groups) == list(groups[rows])
    assert data.theta == data.true_effect("att") == data.true_effect("ate", None, "south") == 0.3


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"absorb": np.arange(300) % 7}, "absorbed fixed effects"),
        ({"instruments": np.arange(300.0)}, "instruments"),
        ({"d": np.arange(300) % 3, "baseline": 0}, "several arms"),
    ],
)
def test_what_cannot_be_imitated_is_refused_by_name(fields, feature):
    with pytest.raises(InputError, match=feature):
        coded_table.encode(replace(real_table(), **fields))


def test_a_plain_table_keeps_the_bytes_of_format_1(tmp_path):
    real = real_table()
    path = tmp_path / "old.npz"
    names = np.array(["x1", "x2", "x3", "x4"])
    no_clusters = np.empty(0, int)
    arrays = {"y": real.y, "d": real.d, "x": real.x, "names": names, "clusters": no_clusters}
    np.savez(path, format=1, shape=(300, 4, False), **arrays)
    assert coded_table.encode(coded_table.read(path)) == path.read_bytes()


def test_the_revision_follows_its_own_learner_alone(monkeypatch):
    def revision(truth):
        return designs.built_in_design("calibrated", {"table": "t.npz", "truth": truth}).revisions

    before = [revision("knn"), revision("lasso")]
    knn = registry.LEARNERS["knn"]
    monkeypatch.setitem(registry.LEARNERS, "knn", knn._replace(revision=knn.revision + 1))
    assert revision("knn") != before[0]
    assert revision("lasso") == before[1]
