"""The `glm` and `ridge` learners, against scikit-learn and direct minimisation."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from dmlsweep.learners.linear import ridge
from dmlsweep.learners.linear.glm import glm
from dmlsweep.learners.linear.linear_space import LinearSpace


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
    ours = ridge.predict_for_penalties(space, y[:100], penalties, np.arange(100, 150))
    expected = [Ridge(penalty).fit(x[:100], y[:100]).predict(x[100:]) for penalty in penalties]
    np.testing.assert_allclose(ours, expected, atol=2e-3)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("p", [310, 1500])
def test_a_large_glm_is_ridge_regression_on_each_split(make_batch, sample, p, binary):
    """At these sizes the solver iterates, and finds a split's Gram matrix by subtraction."""
    train = 1500 if p == 310 else 400
    x, y = sample(train + 50, p, binary)
    inner = glm(make_batch(x, y, train, wants_inner=True))[0].inner
    held_out = np.arange(train) % 5 == 2
    x_train, target = x[:train][~held_out], y[:train][~held_out]
    n = len(target)
    penalty = max(n, p) * 0.01 * min(1, p / n) ** 2
    # The constant is penalised like a column, around the intercept of the empty model.
    x_train, x_test = (
        np.c_[v - x_train.mean(axis=0), np.ones(len(v))] for v in (x_train, x[:train][held_out])
    )
    if binary:
        offset = logit(target.mean())

        def loss(beta):
            log_odds = offset + x_train @ beta
            value = np.logaddexp(0, log_odds).sum() - target @ log_odds + penalty * beta @ beta / 2
            return value, (expit(log_odds) - target) @ x_train + penalty * beta

        best = minimize(loss, np.zeros(p + 1), jac=True, method="L-BFGS-B")
        expected = expit(offset + x_test @ best.x)
    else:
        expected = Ridge(penalty).fit(x_train, target).predict(x_test)
    assert np.std(inner[held_out] - expected) < 0.02 * expected.std()


@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_to_few_of_the_rows_forms_no_products_of_all(make_batch, sample, weighted):
    """A rare arm of a long table would otherwise need memory in the square of the table's rows."""
    x, y = sample(400, 700)
    rows, others = np.arange(0, 400, 4), np.arange(1, 400, 4)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 400) if weighted else None
    controls = make_batch(x, y, 100).controls
    space = LinearSpace(controls, rows, weights)
    (ours,) = ridge.predict_for_penalties(space, y[rows], np.array([300.0]), others)
    expected = Ridge(300).fit(x[rows], y[rows], space.weights).predict(x[others])
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    assert "row_products" not in vars(controls)
