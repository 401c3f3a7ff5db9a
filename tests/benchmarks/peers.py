"""The peers: DoubleML with scikit-learn and xgboost at the published settings, and statsmodels.

Where a peer would need minutes or hours, it grows a `share` of its trees and boosting rounds, and
the time of those alone is scaled up.
"""

import time
import warnings
from functools import partial
from statistics import NormalDist

import doubleml
import numpy as np
import statsmodels.api as sm
import xgboost
from measure import Measured, draw, our_folds, peak_mb, timed
from sklearn import ensemble, linear_model, neighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

scalable_seconds = []


class _TimedFit:
    def fit(self, x, y):
        start = time.process_time()
        super().fit(x, y)
        scalable_seconds.append(time.process_time() - start)
        return self


class _Regressor(_TimedFit, ensemble.RandomForestRegressor):
    pass


class _Classifier(_TimedFit, ensemble.RandomForestClassifier):
    pass


class _TimedRounds(xgboost.callback.TrainingCallback):
    """The first round also sets up the histograms, so the others stand in for it."""

    def before_iteration(self, model, epoch, evals_log):
        self.start = time.process_time()

    def after_iteration(self, model, epoch, evals_log):
        if epoch:
            scalable_seconds.append(time.process_time() - self.start)


def forest(binary, share, columns=1 / 3):
    trees = round(500 * share)
    if binary:
        return _Classifier(trees, random_state=0)
    return _Regressor(trees, max_features=columns, min_samples_split=5, random_state=0)


def _boosting(binary, share):
    return (xgboost.XGBClassifier if binary else xgboost.XGBRegressor)(
        n_estimators=round(1000 * share),
        max_depth=4,
        learning_rate=0.1,
        min_child_weight=10,
        n_jobs=1,
        callbacks=[_TimedRounds()],
    )


def _lasso(binary, share, wide=False):
    if binary:
        grid = np.geomspace(0.005, 1, 20)
        options = {"l1_ratios": [1], "solver": "liblinear", "scoring": "neg_log_loss"}
        return make_pipeline(
            StandardScaler(), linear_model.LogisticRegressionCV(Cs=grid, **options)
        )
    return make_pipeline(StandardScaler(), linear_model.LassoCV(eps=0.05 if wide else 0.001))


def _stack(binary, share, wide):
    members = {
        "lasso": _lasso(binary, share, wide),
        "glm": linear_model.LogisticRegression(C=1e4)
        if binary
        else linear_model.LinearRegression(),
        "knn": (neighbors.KNeighborsClassifier if binary else neighbors.KNeighborsRegressor)(10),
        "forest": forest(binary, share, "sqrt"),
        "boosting": _boosting(binary, share),
    }
    if binary:
        return ensemble.StackingClassifier(list(members.items()), linear_model.LogisticRegression())
    weights = linear_model.LinearRegression(positive=True, fit_intercept=False)
    return ensemble.StackingRegressor(list(members.items()), weights)


def _double_ml(data, make, share, folds, x=None):
    table = doubleml.DoubleMLData.from_arrays(data.x if x is None else x, data.y, data.d)
    learners = make(False, share), make(set(data.d) == {0, 1}, share)
    labels, rows = our_folds(data, folds), np.arange(data.n)
    model = doubleml.DoubleMLPLR(table, *learners, draw_sample_splitting=False)
    model.set_sample_splitting([(rows[labels != k], rows[labels == k]) for k in range(folds)]).fit()
    pairs = (data.y, "ml_l"), (data.d, "ml_m")
    return tuple(float(np.mean((v - model.predictions[name].ravel()) ** 2)) for v, name in pairs)


def _true_terms(data):
    return np.hstack([data.outcome_terms, data.treatment_terms])


def _ols(data, controls):
    design = np.column_stack([np.ones(data.n), data.d, controls])
    sm.OLS(data.y, design).fit(cov_type="HC3").bse  # noqa: B018
    return ()


def _plug_in_support(x, target):
    """The iterated penalty linear_weights of R's hdm, on scikit-learn's lasso."""
    n, p = x.shape
    level = 1.1 * NormalDist().inv_cdf(1 - 0.05 / np.log(n) / p) / np.sqrt(n)
    errors, support = target - target.mean(), None
    for _ in range(15):
        scaled = x / np.sqrt(errors**2 @ x**2 / n)
        previous, support = (
            support,
            np.flatnonzero(linear_model.Lasso(level).fit(scaled, target).coef_),
        )
        if np.array_equal(previous, support):
            break
        errors = sm.OLS(target, np.column_stack([np.ones(n), x[:, support]])).fit().resid
    return support


def _selection(data, *targets):
    x = data.x - data.x.mean(axis=0)
    return _ols(data, x[:, np.unique(np.concatenate([_plug_in_support(x, t) for t in targets]))])


def _forest_search(data, share):
    """Ten searches of 100 trials with 200 trees each. The time of choosing trials is left out."""
    rows, rng = round(0.8 * data.n), np.random.default_rng(0)
    for _ in range(round(1000 * share)):
        columns, fraction = rng.uniform(0.05, 1), rng.uniform(0.2, 1)
        model = _Regressor(200, max_features=columns, max_samples=fraction, oob_score=True)
        model.set_params(min_samples_split=5).fit(data.x[:rows], data.y[:rows])
    return ()


def _naive_ml(data, share):
    for half in np.array_split(np.arange(data.n), 2):
        forest(False, share).fit(data.x[half], data.y[half]).predict(data.x[half])
    return ()


PEERS = {
    "forests": lambda data, share: _double_ml(data, forest, share, 2),
    "LassoCV": lambda data, share: _double_ml(
        data, partial(_lasso, wide=data.p >= data.n), share, 5
    ),
    "stack": lambda data, share: _double_ml(
        data, partial(_stack, wide=2 * data.p >= data.n), share, 2
    ),
    "xgboost": lambda data, share: _double_ml(data, _boosting, share, 5),
    "oracle LassoCV": lambda data, share: _double_ml(data, _lasso, share, 5, _true_terms(data)),
    "oracle regression": lambda data, share: _double_ml(
        data, lambda *_: linear_model.LinearRegression(), share, 5, _true_terms(data)
    ),
    "forest search": _forest_search,
    "one forest": _naive_ml,
    "OLS on D": lambda data, share: _ols(data, data.x[:, :0]),
    "OLS on X": lambda data, share: _ols(data, data.x),
    "OLS on true terms": lambda data, share: _ols(data, data.outcome_terms),
    "OLS on all true terms": lambda data, share: _ols(data, _true_terms(data)),
    "one Lasso, OLS": lambda data, share: _selection(data, data.d),
    "two Lassos, OLS": lambda data, share: _selection(data, data.d, data.y),
}


def measure_peer(name, share, shape):
    warnings.simplefilter("ignore")
    data = draw(*shape)

    def call():
        scalable_seconds.clear()
        return PEERS[name](data, share)

    seconds, errors = timed(call)
    return Measured(seconds + (1 / share - 1) * sum(scalable_seconds), peak_mb(), errors, share < 1)
