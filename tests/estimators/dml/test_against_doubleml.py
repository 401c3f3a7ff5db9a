"""Given the same folds and learners, each model equals DoubleML's."""

import warnings
from dataclasses import replace

import doubleml
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import dmlsweep
from dmlsweep import Data
from dmlsweep.estimators.dml.folds import draw_folds

N, SEED = 403, 4
FOREST = RandomForestRegressor(5, min_samples_leaf=10, random_state=0)
either_way = pytest.mark.parametrize("clustered", [False, True])


def sample(clustered, instruments=0, binary=True, always_takers=True):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((N, 4))
    z = 0.4 * x[:, :instruments] + rng.standard_normal((N, instruments))
    hidden = rng.standard_normal(N)
    if binary:
        z = (z > 0).astype(float)
    d = 0.4 * x[:, 0] + 1.5 * (z - z.mean(axis=0)).sum(axis=1) + hidden
    if binary:
        d = (d > 0) * (1.0 if always_takers else z[:, 0])
    y = d * (1 + x[:, 1]) + np.sin(x[:, 0]) + 0.5 * hidden + rng.standard_normal(N)
    return Data(y, d, x, clusters=rng.integers(0, 63, N) if clustered else None, instruments=z)


def peer(kind, data, *learners, **options):
    strata = (data.d != data.d[0]) * float(len(set(data.d)) == 2)
    labels = draw_folds(np.random.default_rng(SEED), 5, strata, data.clustering, True).labels
    splits = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(5)]
    by_cluster = None
    if data.clusters is not None:
        by_cluster = [[tuple([np.unique(data.clusters[r])] for r in split) for split in splits]]
    with warnings.catch_warnings(action="ignore"):
        table = doubleml.DoubleMLData.from_arrays(
            data.x, data.y, data.d, data.instruments, cluster_vars=data.clusters
        )
        model = kind(table, *learners, draw_sample_splitting=False, **options)
        return model.set_sample_splitting([splits], by_cluster).fit()


def ours(data, for_treatment, **options):
    return dmlsweep.estimate(
        data, "dml-rf", seed=SEED, learners=FOREST, treatment_learners=for_treatment, **options
    )


def assert_same(fit, model):
    assert (fit.estimate, fit.se) == pytest.approx((model.coef[0], model.se[0]), abs=1e-8)


@either_way
@pytest.mark.parametrize("binary", [False, True])
def test_theta(clustered, binary):
    data, learner = sample(clustered, binary=binary), LogisticRegression() if binary else Ridge(3)
    assert_same(ours(data, learner), peer(doubleml.DoubleMLPLR, data, FOREST, learner))


@either_way
@pytest.mark.parametrize(("estimand", "score"), [("ate", "ATE"), ("att", "ATTE")])
def test_averages(clustered, estimand, score):
    data, learner = sample(clustered), LogisticRegression()
    model = peer(doubleml.DoubleMLIRM, data, FOREST, learner, score=score)
    assert_same(ours(data, learner, estimand=estimand), model)


@either_way
@pytest.mark.parametrize("instruments", [1, 3])
def test_partially_linear_instruments(clustered, instruments):
    data = sample(clustered, instruments, binary=False)
    assert_same(ours(data, Ridge(3)), peer(doubleml.DoubleMLPLIV, data, FOREST, Ridge(3), Ridge(3)))


@either_way
@pytest.mark.parametrize("always_takers", [True, False])
def test_late(clustered, always_takers):
    data, learner = sample(clustered, 1, always_takers=always_takers), LogisticRegression()
    subgroups = {"always_takers": always_takers, "never_takers": True}
    model = peer(doubleml.DoubleMLIIVM, data, FOREST, learner, learner, subgroups=subgroups)
    assert_same(ours(data, learner, estimand="late"), model)


def test_effects_by_group():

    data = sample(False, binary=False)
    data = replace(data, x=np.column_stack([data.x, data.x[:, 1] > 0]), groups=data.x[:, 1] > 0)
    fit = dmlsweep.estimate(data, "dml-rf", seed=SEED, learners=Ridge(1e-9))
    model = peer(doubleml.DoubleMLPLR, data, Ridge(1e-9), Ridge(1e-9))
    expected = model.gate(pd.get_dummies(data.groups)).summary
    assert [each.estimate for each in fit.others] == pytest.approx(list(expected["coef"]), abs=1e-6)
    assert [each.se for each in fit.others] == pytest.approx(list(expected["std err"]), abs=1e-6)
