import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import dmlsweep
from dmlsweep.learners import ridge
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.glm import glm
from dmlsweep.learners.knn import knn
from dmlsweep.learners.linear_space import LinearSpace
from dmlsweep.learners.task import Batch


@pytest.mark.parametrize("p", [8, 1000])
def test_glm_is_least_squares_of_minimum_norm(make_batch, sample, p):
    x, y = sample(150, p)
    expected = LinearRegression().fit(x[:100], y[:100]).predict(x[100:])
    np.testing.assert_allclose(glm(make_batch(x, y, 100))[0].test, expected, atol=0.02)


def test_glm_is_logistic_regression(make_batch, sample):
    x, y = sample(400, 8, binary=True)
    expected = LogisticRegression(C=1e6).fit(x[:300], y[:300]).predict_proba(x[300:])[:, 1]
    np.testing.assert_allclose(glm(make_batch(x, y, 300))[0].test, expected, atol=0.01)


@pytest.mark.parametrize("p", [98, 99, 100, 101])
def test_glm_is_stable_where_p_meets_n(make_batch, sample, p):
    x, y = sample(200, p)
    assert np.std(glm(make_batch(x, y, 100))[0].test - y[100:]) < 3 * y.std()


@pytest.mark.parametrize("p", [8, 60, 400])
def test_ridge_matches_scikit_learn(make_batch, sample, p):
    x, y = sample(150, p)
    space = LinearSpace(make_batch(x, y, 100).controls, np.arange(100))
    penalties = np.array([10.0, 1000.0])
    ours = ridge.predictions(space, y[:100], penalties, np.arange(100, 150))
    expected = [Ridge(penalty).fit(x[:100], y[:100]).predict(x[100:]) for penalty in penalties]
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def test_published_knn_is_unscaled(make_batch, sample):
    x, y = sample(600, 12)
    x = x * np.arange(1, 13) + 100
    batch = Batch(Controls.standardised(x), make_batch(x, y, 200).tasks, {"settings": "published"})
    expected = KNeighborsRegressor(10).fit(x[:200], y[:200]).predict(x[200:])
    np.testing.assert_allclose(knn(batch)[0].test, expected, atol=1e-9)


def test_controls_forget_units_offsets_signs_and_order():
    rng = np.random.default_rng(0)
    x = dmlsweep.simulate("stress", kind="discrete", n=80, seed=0).x.astype(float)
    moved = x * rng.choice([-1e6, 1e-4, 3], x.shape[1]) + rng.normal(0, 10, x.shape[1])
    moved = np.column_stack([rng.permutation(moved, axis=1), np.full(80, 0.1)])
    first, second = (Controls.standardised(table).columns for table in (x, moved))
    np.testing.assert_allclose(first, second, atol=1e-6)
