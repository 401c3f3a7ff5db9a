"""Sample weights, against repeated rows and against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dmlsweep.errors import InfeasibleError
from dmlsweep.learners.linear import ridge
from dmlsweep.learners.linear.linear_space import LinearSpace
from dmlsweep.learners.screening import marginal_signals
from dmlsweep.learners.stacking import run_library


def fitted(batch):
    return run_library(batch).predictions[0][0].test


def integer_weights(x, y):
    """Weights that depend on the target and the controls, so that ignoring them shows."""
    return 1 + 3 * (y > np.median(y) - 1e-9) * (x[:, 0] > 0) + 2 * (x[:, 1] * (y - y.mean()) > 0)


@pytest.mark.parametrize(
    ("name", "p", "binary"),
    [(name, 8, binary) for name in ("lasso", "glm", "ols") for binary in (False, True)]
    + [("lasso", 60, False), ("lasso", 60, True), ("relaxed-lasso", 8, False)],
)
def test_an_integer_weight_is_a_repeated_row(make_batch, sample, name, p, binary):
    x, y = sample(250, p, binary)
    counts = integer_weights(x, y)
    rows = np.r_[np.repeat(np.arange(200), counts[:200]), 200:250]
    repeated = make_batch(x[rows], y[rows], len(rows) - 50, [name])
    task = replace(repeated.tasks[0], inner_folds=rows[:-50] % 5)
    expected = fitted(replace(repeated, tasks=[task]))
    weighted = fitted(make_batch(x, y, 200, [name], weights=counts / counts.mean()))
    np.testing.assert_allclose(weighted, expected, atol=5e-3)
    assert np.abs(fitted(make_batch(x, y, 200, [name])) - expected).max() > 0.05


@pytest.mark.parametrize("p", [8, 400])
def test_ridge_matches_scikit_learn(make_batch, sample, p):
    x, y = sample(150, p)
    weights = integer_weights(x, y) / integer_weights(x, y)[:100].mean()
    space = LinearSpace(make_batch(x, y, 100).controls, np.arange(100), weights)
    (ours,) = ridge.predict_for_penalties(space, y[:100], np.array([200.0]), np.arange(100, 150))
    expected = Ridge(200).fit(x[:100], y[:100], weights[:100]).predict(x[100:])
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def test_neighbours_count_by_their_weights(make_batch, sample):
    x, y = sample(150, 4)
    weights = integer_weights(x, y).astype(float)
    closest = NearestNeighbors(n_neighbors=10).fit(x[:100]).kneighbors(x[100:])[1]
    ours = fitted(make_batch(x, y, 100, ["knn"], weights=weights, settings="published"))
    np.testing.assert_allclose(ours, np.average(y[closest], axis=1, weights=weights[closest]))


def test_post_lasso_is_weighted_least_squares_on_its_selection(make_batch):
    rng = np.random.default_rng(5)
    x = rng.standard_normal((500, 40))
    y = 9 + x[:, 0] - x[:, 7] + rng.standard_normal(500)
    weights = np.exp(0.5 * x[:, 0])
    peer = LinearRegression().fit(x[:400, [0, 7]], y[:400], weights[:400])
    ours = fitted(make_batch(x, y, 400, ["post-lasso"], weights=weights))
    np.testing.assert_allclose(ours, peer.predict(x[400:, [0, 7]]), atol=1e-4)


def test_screening_is_that_of_repeated_rows(make_batch, sample):
    x, y = sample(200, 30)
    counts = integer_weights(x, y)
    rows = np.repeat(np.arange(200), counts)
    controls = make_batch(x, y, 150).controls
    (ours,) = marginal_signals(controls, [np.arange(200)], [y], [counts / counts.mean()])
    covariances = (y[rows] - y[rows].mean()) @ x[rows] / len(rows) / y[rows].std()
    np.testing.assert_allclose(ours[:3], covariances[:3] ** 2, rtol=1e-4)


@pytest.mark.parametrize(
    "learner",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), LinearRegression()),
        make_pipeline("passthrough", make_pipeline(StandardScaler(), LinearRegression())),
        GridSearchCV(Ridge(), {"alpha": [1e-9, 1e9]}),
    ],
)
def test_a_scikit_learn_regressor_gets_the_weights(make_batch, sample, learner):
    x, y = sample(150, 4)
    weights = integer_weights(x, y).astype(float)
    expected = LinearRegression().fit(x[:100], y[:100], weights[:100]).predict(x[100:])
    ours = fitted(make_batch(x, y, 100, [learner], weights=weights))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_scikit_learn_classifier_gets_the_weights(make_batch, sample):
    x, y = sample(150, 4, binary=True)
    weights = integer_weights(x, y) / integer_weights(x, y)[:100].mean()
    expected = LogisticRegression().fit(x[:100], y[:100], weights[:100]).predict_proba(x[100:])
    ours = fitted(make_batch(x, y, 100, [LogisticRegression()], weights=weights))
    np.testing.assert_allclose(ours, expected[:, 1], atol=1e-3)


def test_a_classifier_is_not_asked_to_learn_one_class(make_batch, sample):
    x, _ = sample(50, 4)
    y = (np.arange(50) < 45).astype(float)
    np.testing.assert_array_equal(fitted(make_batch(x, y, 40, [LogisticRegression()])), 1)


@pytest.mark.parametrize(
    "learner", [KNeighborsRegressor(), make_pipeline(StandardScaler(), KNeighborsRegressor())]
)
def test_a_learner_without_weights_is_refused_by_name_even_in_a_stack(make_batch, sample, learner):
    x, y = sample(60, 4)
    with pytest.raises(InfeasibleError, match=r"(?s)KNeighborsRegressor.*sample weights"):
        run_library(make_batch(x, y, 40, ["ols", learner], weights=np.linspace(0.5, 1.5, 60)))
