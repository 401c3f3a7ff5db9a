import numpy as np
import pytest
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import StandardScaler

from dmlsweep.learners.lasso import lasso, relaxed_lasso, tuned_paths
from dmlsweep.learners.lasso_path import PENALISED, RELAXED
from dmlsweep.learners.lasso_solver import solve_lasso


@pytest.mark.parametrize("seed", range(5))
def test_solver_meets_the_optimality_conditions_on_every_column(sample, seed):
    rng = np.random.default_rng(seed)
    x, y = sample(50, 300, seed=seed)
    penalties = rng.uniform(4, 15, 300)
    penalties[7] = 0
    beta = solve_lasso(np.ascontiguousarray(x.T), y, penalties)
    gradient, active = x.T @ (y - x @ beta), beta != 0
    assert 3 < active.sum() < 50
    np.testing.assert_allclose(gradient[active], (penalties * np.sign(beta))[active], atol=1e-6)
    assert np.all(np.abs(gradient[~active]) <= penalties[~active])


@pytest.mark.parametrize("p", [10, 2000])
def test_matches_scikit_learn_with_the_same_folds_and_penalties(make_batch, sample, p):
    x, y = sample(300, p)
    batch = make_batch(x, y, 200, settings="published")
    (tuning,) = tuned_paths(batch, relax=False)
    scaled = StandardScaler().fit(x[:200]).transform(x)
    folds, smallest = PredefinedSplit(np.arange(200) % 5), 0.05 if p > 200 else 0.001
    peer = LassoCV(cv=folds, eps=smallest, tol=1e-7).fit(scaled[:200], y[:200])
    np.testing.assert_allclose(tuning.final.penalties, peer.alphas_, rtol=1e-4)
    # Our inner paths rescale on their own rows, so the best step may move along the flat minimum.
    best, curve = tuning.best[PENALISED], peer.mse_path_.mean(axis=1)
    assert curve[best] < 1.002 * curve.min()
    exact = Lasso(peer.alphas_[best], tol=1e-9).fit(scaled[:200], y[:200]).predict(scaled[200:])
    np.testing.assert_allclose(lasso(batch)[0].test, exact, atol=3e-3)


def test_finds_a_column_that_is_uncorrelated_with_the_target(make_batch):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((500, 3000))
    signal = x[:, 0].copy()
    x[:, 0] += x[:, 1]
    y = signal + 0.1 * rng.standard_normal(500)
    assert np.std(lasso(make_batch(x, y, 400))[0].test - y[400:]) < 0.15


@pytest.mark.parametrize("p", [10, 400])
def test_logistic_path_matches_scikit_learn(make_batch, sample, p):
    x, y = sample(300, p, binary=True)
    batch = make_batch(x, y, 200)
    (tuning,) = tuned_paths(batch, relax=False)
    penalty = tuning.final.penalties[tuning.best[PENALISED]]
    scaled = StandardScaler().fit(x[:200]).transform(x)
    peer = LogisticRegression(
        C=1 / (200 * penalty), l1_ratio=1, solver="saga", tol=1e-6, max_iter=5000
    )
    expected = peer.fit(scaled[:200], y[:200]).predict_proba(scaled[200:])[:, 1]
    np.testing.assert_allclose(lasso(batch)[0].test, expected, atol=3e-3)


def test_relaxed_lasso_is_nearly_least_squares_on_the_support(make_batch, sample):
    x, y = sample(300, 500)
    batch = make_batch(x, y, 200)
    (tuning,) = tuned_paths(batch, relax=True)
    path = tuning.final
    support = path.working[path.coefficients[PENALISED, tuning.best[RELAXED], 1:] != 0]
    assert {0, 2} <= set(support)
    expected = LinearRegression().fit(x[:200, support], y[:200]).predict(x[200:, support])
    np.testing.assert_allclose(relaxed_lasso(batch)[0].test, expected, atol=0.04)
