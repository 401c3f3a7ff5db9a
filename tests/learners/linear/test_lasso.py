"""The lasso's solvers and paths, against the KKT conditions and against scikit-learn."""

import numpy as np
import pytest
from numba import njit
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import StandardScaler

from dmlsweep.learners.linear.active_set import minimise, new_model
from dmlsweep.learners.linear.coordinate_descent import solve_lasso
from dmlsweep.learners.linear.lasso import cross_validated_fits, lasso, relaxed_lasso
from dmlsweep.learners.linear.lasso_path import PENALISED, RELAXED


@pytest.mark.parametrize("seed", range(5))
def test_coordinate_descent_meets_the_kkt_conditions_on_every_column(sample, seed):
    rng = np.random.default_rng(seed)
    x, y = sample(50, 300, seed=seed)
    penalties = rng.uniform(4, 15, 300)
    penalties[7] = 0
    beta = solve_lasso(np.ascontiguousarray(x.T), y, penalties)
    score = x.T @ (y - x @ beta)
    active = beta != 0
    assert 3 < active.sum() < 50
    np.testing.assert_allclose(score[active], (penalties * np.sign(beta))[active], atol=1e-6)
    assert np.all(np.abs(score[~active]) <= penalties[~active])


# Only compiled code can call `minimise`.
@njit
def minimise_from_python(model, penalties):
    minimise(model, penalties)


@pytest.mark.parametrize("seed", range(3))
def test_the_active_set_method_agrees_with_coordinate_descent(sample, seed):
    """The penalties fall and rise, so that terms both enter and leave the Cholesky factor."""
    x, y = sample(80, 40, seed=seed)
    model = new_model(x.T @ x, np.zeros(40))
    model.score[:] = x.T @ y
    for level in (30, 2, 10, 0.5, 20):
        penalties = np.full(40, float(level))
        penalties[7] = 0
        minimise_from_python(model, penalties)
        expected = solve_lasso(np.ascontiguousarray(x.T), y, penalties)
        np.testing.assert_allclose(model.beta, expected, atol=1e-6)


@pytest.mark.parametrize("p", [10, 2000])
def test_matches_scikit_learn_with_the_same_folds_and_penalties(make_batch, sample, p):
    x, y = sample(300, p)
    batch = make_batch(x, y, 200, settings="published")
    (fit,) = cross_validated_fits(batch, relax=False)
    scaled = StandardScaler().fit(x[:200]).transform(x)
    folds = PredefinedSplit(np.arange(200) % 5)
    smallest = 0.05 if p > 200 else 0.001
    peer = LassoCV(cv=folds, eps=smallest, tol=1e-7).fit(scaled[:200], y[:200])
    np.testing.assert_allclose(fit.final.penalties, peer.alphas_, rtol=1e-4)
    # Our inner paths rescale on their own rows, so the best step may move along the flat minimum.
    best = fit.best_step[PENALISED]
    curve = peer.mse_path_.mean(axis=1)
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
    (fit,) = cross_validated_fits(batch, relax=False)
    penalty = fit.final.penalties[fit.best_step[PENALISED]]
    scaled = StandardScaler().fit(x[:200]).transform(x)
    peer = LogisticRegression(
        C=1 / (200 * penalty), l1_ratio=1, solver="saga", tol=1e-6, max_iter=5000
    )
    expected = peer.fit(scaled[:200], y[:200]).predict_proba(scaled[200:])[:, 1]
    np.testing.assert_allclose(lasso(batch)[0].test, expected, atol=3e-3)


def test_relaxed_lasso_is_nearly_least_squares_on_the_support(make_batch, sample):
    x, y = sample(300, 500)
    batch = make_batch(x, y, 200)
    (fit,) = cross_validated_fits(batch, relax=True)
    path = fit.final
    support = path.support(fit.best_step[RELAXED])
    assert {0, 2} <= set(support)
    expected = LinearRegression().fit(x[:200, support], y[:200]).predict(x[200:, support])
    np.testing.assert_allclose(relaxed_lasso(batch)[0].test, expected, atol=0.04)


def awkward_table(rng, n):
    """Dummies of rare and nested levels, powers of a skewed column, and a copy."""
    frequencies = 1 / np.arange(1, 41)
    level = rng.choice(40, n, p=frequencies / frequencies.sum())
    income = rng.lognormal(size=n)
    dummies = np.c_[level[:, None] == np.arange(40), level[:, None] // 8 == np.arange(5)]
    x = np.c_[dummies, dummies[:, 10:20] * income[:, None], income[:, None] ** [1, 2, 3, 1]]
    x = x[:, x.std(axis=0) > 0]
    return (x - x.mean(axis=0)) / x.std(axis=0), rng.normal(0, 2, 40)[level] + np.log(income)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["linear", "logistic", "separated"])
def test_every_step_is_optimal_on_dummies_and_collinear_columns(make_batch, seed, kind):
    rng = np.random.default_rng(seed)
    x, signal = awkward_table(rng, 1500)
    noise = rng.logistic(size=1500)
    y = signal if kind == "separated" else signal + noise
    y = y if kind == "linear" else (y > 0).astype(float)
    weights = rng.lognormal(0, 0.5 * (seed % 2), 1500)
    batch = make_batch(x, y, 1400, weights=weights)
    assert batch.controls.sparse.is_sparse.sum() > 30
    (fit,) = cross_validated_fits(batch, relax=True)
    path = fit.inner[0]
    shares = weights[path.rows] / weights[path.rows].sum()
    columns = x[path.rows] - shares @ x[path.rows]
    columns /= np.maximum(np.sqrt(shares @ columns**2), 1e-6)
    assert path.support_size(path.steps_done - 1) > 20
    for step in range(path.steps_done):
        residual = shares * (path.target - path.predict(path.rows, PENALISED, step))
        score = residual @ columns[:, path.working]
        penalty = path.penalties[step]
        signs = np.sign(path.coefficients[PENALISED, step, 1:])
        excess = np.where(signs, np.abs(score - signs * penalty), np.abs(score) - penalty)
        assert excess.max() < (1e-4 if kind == "linear" else 3e-3) * y.std()


@pytest.mark.parametrize("binary", [False, True])
def test_sparse_columns_give_what_dense_ones_do(make_batch, binary):
    rng = np.random.default_rng(0)
    x, signal = awkward_table(rng, 1500)
    y = signal + rng.logistic(size=1500)
    y = (y > 0).astype(float) if binary else y
    sparse, dense = (make_batch(t, y, 1400) for t in (x, x + rng.normal(0, 1e-5, x.shape)))
    assert not dense.controls.sparse.is_sparse.any()
    for learner in (lasso, relaxed_lasso):
        assert np.std(learner(sparse)[0].test - learner(dense)[0].test) < 5e-3 * y.std()


def test_relaxed_logistic_lasso_is_nearly_maximum_likelihood_on_the_support(make_batch, sample):
    x, y = sample(700, 100, binary=True)
    batch = make_batch(x, y, 600)
    (fit,) = cross_validated_fits(batch, relax=True)
    path = fit.final
    support = path.support(fit.best_step[RELAXED])
    peer = LogisticRegression(C=1e6).fit(x[:600, support], y[:600])
    expected = peer.predict_proba(x[600:, support])[:, 1]
    np.testing.assert_allclose(relaxed_lasso(batch)[0].test, expected, atol=0.015)


@pytest.mark.parametrize("binary", [False, True])
def test_paths_without_memory_to_keep_their_fits_end_alike(make_batch, sample, monkeypatch, binary):
    x, y = sample(400, 60, binary)
    (cached,) = lasso(make_batch(x, y, 300))
    monkeypatch.setattr("dmlsweep.learners.linear.lasso_path._MOST_CACHED_IN_ALL", 0)
    batch = make_batch(x, y, 300)
    (restarted,) = lasso(batch)
    (fit,) = cross_validated_fits(batch, relax=False)
    assert all(path._cached_solver is None for path in fit.inner)
    assert restarted.test == pytest.approx(cached.test, abs=0.01)


@pytest.mark.parametrize("binary", [False, True])
def test_working_sets_stay_small_among_correlated_columns(make_batch, binary):
    rng = np.random.default_rng(0)
    # Blocks of 20 near copies, like linked genotypes, and an effect of every column.
    x = rng.standard_normal((700, 150)).repeat(20, axis=1) + rng.normal(0, 0.3, (700, 3000))
    signal = x @ rng.standard_normal(3000)
    y = 2 * signal / signal.std() + rng.standard_normal(700)
    y = (y > 0).astype(float) if binary else y
    (fit,) = cross_validated_fits(make_batch(x, y, 600), relax=False)
    assert fit.final.latest_support_size > 60
    for path in fit.paths:
        step = path.steps_done - 1
        assert len(set(path.working)) == len(path.working) < 4 * path.support_size(step)
        residual = path.target - path.predict(path.rows, PENALISED, step)
        scores = residual @ StandardScaler().fit_transform(x[path.rows]) / len(residual)
        assert np.abs(scores).max() < (1.02 if path is fit.final else 1.07) * path.penalties[step]
