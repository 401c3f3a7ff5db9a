import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import dmlsweep
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.knn import _mean_of_closest, knn
from dmlsweep.learners.linear import ridge
from dmlsweep.learners.linear.glm import glm
from dmlsweep.learners.linear.linear_space import LinearSpace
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


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("p", [310, 1500])
def test_a_large_glm_is_ridge_regression_on_each_split(make_batch, sample, p, binary):
    """At these sizes it iterates, and finds a split's Gram matrix by subtraction."""
    train = 1500 if p == 310 else 400
    x, y = sample(train + 50, p, binary)
    inner = glm(make_batch(x, y, train, wants_inner=True))[0].inner
    held = np.arange(train) % 5 == 2
    n, known, target = (~held).sum(), x[:train][~held], y[:train][~held]
    penalty = max(n, p) * 0.01 * min(1, p / n) ** 2
    # The constant is penalised like a column, around the intercept of the empty model.
    known, asked = (
        np.c_[v - known.mean(axis=0), np.ones(len(v))] for v in (known, x[:train][held])
    )
    if binary:
        offset = logit(target.mean())

        def loss(beta):
            margin = offset + known @ beta
            value = np.logaddexp(0, margin).sum() - target @ margin + penalty * beta @ beta / 2
            return value, (expit(margin) - target) @ known + penalty * beta

        best = minimize(loss, np.zeros(p + 1), jac=True, method="L-BFGS-B")
        expected = expit(offset + asked @ best.x)
    else:
        expected = Ridge(penalty).fit(known, target).predict(asked)
    assert np.std(inner[held] - expected) < 0.02 * expected.std()


@pytest.mark.parametrize("levels", [3, 1000])
def test_knn_finds_the_nearest_of_many_rows_even_among_ties(make_batch, levels):
    x = np.random.default_rng(0).integers(0, levels, (2100, 2)).astype(float)
    y = x @ [1, 0.3]
    expected = KNeighborsRegressor(10).fit(x[:2000], y[:2000]).predict(x[2000:])
    ours = knn(make_batch(x, y, 2000, settings="published"))[0].test
    assert np.isclose(ours, expected).mean() > 0.95


@pytest.mark.parametrize("seed", range(12))
def test_knn_takes_the_first_of_rows_that_tie(seed):
    rng = np.random.default_rng(seed)
    rows, levels = rng.choice([3, 17, 64, 65, 900]), rng.choice([2, 40, 10**6])
    k, distances = min(rng.choice([1, 10, 30]), rows), rng.integers(0, levels, (20, rows))
    target, weights = rng.normal(size=rows), rng.uniform(1, 2, rows)
    nearest = np.argsort(distances, kind="stable")[:, :k]
    products, norms = -distances.astype(np.float32), np.zeros(rows, np.float32)
    np.testing.assert_allclose(
        _mean_of_closest(products, norms, target, weights, k),
        np.average(target[nearest], weights=weights[nearest], axis=1),
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_to_few_of_the_rows_forms_no_products_of_all(make_batch, sample, weighted):
    """A rare arm of a long table would otherwise need memory in the square of the table's rows."""
    x, y = sample(400, 700)
    rows, others = np.arange(0, 400, 4), np.arange(1, 400, 4)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 400) if weighted else None
    controls = make_batch(x, y, 100).controls
    space = LinearSpace(controls, rows, weights)
    (ours,) = ridge.predictions(space, y[rows], np.array([300.0]), others)
    expected = Ridge(300).fit(x[rows], y[rows], space.weights).predict(x[others])
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    assert "row_products" not in vars(controls)


def test_controls_hold_each_column_once():
    x = np.random.default_rng(0).normal(size=(50, 200))
    correlations = np.abs(np.corrcoef(Controls.standardised(x).columns, x.T)[:200, 200:])
    assert sorted(correlations.argmax(axis=1)) == list(range(200))
    np.testing.assert_allclose(correlations.max(axis=1), 1, atol=1e-6)
