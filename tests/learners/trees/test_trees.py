"""Trees, forests and boosting, against scikit-learn and xgboost."""

import subprocess
import sys

import numpy as np
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from dmlsweep.core.kernels import kernel
from dmlsweep.learners.screening import tree_columns
from dmlsweep.learners.trees.binning import bin_columns
from dmlsweep.learners.trees.boosting import Booster, BoostingSettings
from dmlsweep.learners.trees.forest import Forest, random_forest
from dmlsweep.learners.trees.forest_tree import grow_and_predict
from dmlsweep.learners.trees.workspace import TreeSettings, allocate_workspace


def codes_of(batch):
    (task,) = batch.tasks
    return bin_columns(batch.controls, task.train, task.test)


@kernel
def grow_on_all_rows(codes, y, fitted, settings, work):
    rows = np.arange(len(y))
    grow_and_predict(codes, rows, y, np.ones(len(y)), rows.copy(), fitted, settings, work)


def one_tree(make_batch, x, y, node_size, min_leaf_size=1, seed=0):
    """Predict the training rows: at other rows, columns that tie for a split would disagree."""
    codes = codes_of(make_batch(x, y, len(y)))
    fitted = np.zeros(len(y))
    settings = TreeSettings(x.shape[1], x.shape[1], float(node_size), float(min_leaf_size))
    grow_on_all_rows(codes.ravel(), y, fitted, settings, allocate_workspace(codes, settings, seed))
    return fitted


@pytest.mark.parametrize("seed", range(6))
def test_one_tree_equals_scikit_learns_where_every_level_has_a_bin(make_batch, seed):
    rng = np.random.default_rng(seed)
    p = rng.choice([1, 5, 70, 130])
    size = rng.integers(1, 40)
    leaf = rng.integers(1, 6)
    x = rng.integers(0, 12, (200, p)).astype(float)
    y = np.sin(x[:, 0]) + x[:, -1] / 6 + rng.standard_normal(200)
    peer = DecisionTreeRegressor(min_samples_split=size + 1, min_samples_leaf=leaf).fit(x, y)
    np.testing.assert_allclose(one_tree(make_batch, x, y, size, leaf), peer.predict(x), atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_a_boosting_tree_equals_scikit_learns(make_batch, seed):
    rng = np.random.default_rng(seed)
    p = int(rng.choice([1, 5, 20, 64]))
    depth = int(rng.integers(1, 6))
    leaf = rng.integers(1, 30)
    x = rng.integers(0, 12, (200, p)).astype(float)
    y = np.sin(x[:, 0]) + x[:, -1] / 6 + rng.standard_normal(200)
    codes = codes_of(make_batch(np.vstack([x, x]), np.r_[y, y], 200))
    settings = BoostingSettings(p, depth, float(leaf), binary=False, learning_rate=1.0, ridge=0.0)
    tree = Booster(codes, y, np.ones(200), settings)
    peer = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf).fit(x, y)
    np.testing.assert_allclose(tree.boost(1), peer.predict(x), atol=1e-5)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("spread", [0, 0.7])
def test_boosting_equals_xgboosts_where_every_level_has_a_bin(make_batch, sample, binary, spread):
    weights = np.random.default_rng(1).lognormal(0, spread, 400)
    x, y = sample(400, 6, binary)
    x = np.round(1.5 * x)
    codes = codes_of(make_batch(np.vstack([x, x]), np.r_[y, y], 400))
    settings = BoostingSettings(columns=6, depth=3, min_leaf_hessian=1.1, binary=binary, ridge=0.0)
    ours = Booster(codes, y, weights, settings).boost(15)
    parameters = {"max_depth": 3, "eta": 0.1, "lambda": 0, "min_child_weight": 1.1, "nthread": 1}
    parameters |= {
        "base_score": np.average(y, weights=weights),
        "objective": "binary:logistic" if binary else "reg:squarederror",
    }
    peer = xgboost.train(parameters, xgboost.DMatrix(x, y, weight=weights), 15)
    np.testing.assert_allclose(ours, peer.inplace_predict(x), atol=1e-4)


@pytest.mark.parametrize(("p", "binary"), [(4, False), (30, False), (600, False), (30, True)])
def test_forest_predicts_like_scikit_learns(make_batch, sample, p, binary):
    x, y = sample(700, p, binary)
    # Estimators shuffle the columns, so that correlated ones seldom share a block.
    x = np.random.default_rng(0).permutation(x, axis=1)
    ours = random_forest(make_batch(x, y, 150))[0].test
    if binary:
        model = RandomForestClassifier(150, random_state=0).fit(x[:150], y[:150])
        peer = model.predict_proba(x[150:])[:, 1]
    else:
        model = RandomForestRegressor(100, max_features=p // 3, min_samples_split=5, random_state=0)
        peer = model.fit(x[:150], y[:150]).predict(x[150:])
    assert np.corrcoef(ours, peer)[0, 1] > 0.9
    assert np.mean((ours - y[150:]) ** 2) < 1.03 * np.mean((peer - y[150:]) ** 2)


@pytest.mark.parametrize("column", [0, 63, 300, 599])
@pytest.mark.parametrize("drawn", [25, 80, 100])
def test_block_draws_reach_every_column_equally(make_batch, column, drawn):
    """A node that may split once finds the one useful column as often as it draws it."""
    x = np.zeros((41, 600))
    y = np.arange(41) % 2.0
    x[:, column] = y
    codes = codes_of(make_batch(x, y, 40))
    share = Forest(600, drawn, 6000, node_size=1).fit_predict(codes, y[:40], np.ones(40), 1)
    assert 1 - 2 * share[0] == pytest.approx(drawn / 600, rel=0.15)


@pytest.mark.parametrize("n", [8, 40, 700])
@pytest.mark.parametrize("p", [600, 1300])
def test_the_shortlist_loses_little_of_the_best_split_of_noise(make_batch, n, p):
    """Noise is the hardest case, as its best split stands out least."""
    shares = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 24, (n, p)).astype(float)
        y = rng.standard_normal(n)
        ours = one_tree(make_batch, x, y, n - 1, seed=seed)
        shares.append(ours.var() / DecisionTreeRegressor(max_depth=1).fit(x, y).predict(x).var())
    assert np.mean(shares) > (0.9999 if n == 8 else 0.95)


def test_the_shortlist_finds_a_strong_signal_in_a_skewed_target(make_batch):
    """Its byte sums would overflow here, were the rows not taken in runs."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, (1500, 600)).astype(float)
    x = x[np.argsort(x[:, 77])]
    y = (x[:, 77] == 7) * rng.lognormal(size=1500)
    ours = one_tree(make_batch, x, y, 1499)
    np.testing.assert_array_equal(ours > y.mean(), x[:, 77] == 7)


def test_a_rare_dummy_has_a_bin_of_its_own(make_batch):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 3))
    x[:, 1] = np.arange(3000) % 250 == 0
    y = 10 * x[:, 1] + rng.standard_normal(3000)
    fitted = random_forest(make_batch(x, y, 2000, trees=30))[0].test
    assert fitted[x[2000:, 1] == 1].min() > 6


def test_resolution_grows_with_the_rows(make_batch):
    """With 32 fixed bins, a straight line's error would be 1/32 of its SD."""
    x = np.random.default_rng(0).random((6000, 1))
    fitted = random_forest(make_batch(x, x[:, 0], 5000, trees=10))[0].test
    assert np.std(fitted - x[5000:, 0]) < 0.2 * np.sqrt(1 / 12) / 32


@pytest.mark.parametrize("form", [lambda x: x[:, 5] ** 2, lambda x: 1.5 * x[:, 5] * x[:, 700]])
def test_screening_keeps_squares_and_pure_interactions(make_batch, form):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1800, 1000))
    y = form(x) + 0.5 * rng.standard_normal(1800)
    (screened,) = tree_columns(make_batch(x, y, 1500)).values()
    assert all(5 in columns[:2] for columns in screened)


def test_tuned_boosting_does_not_import_xgboost():
    script = "import sys, dmlsweep.learners.trees.boosting; sys.exit('xgboost' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
