"""The average effects of dsl-plus."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator

import dmlsweep
from dmlsweep import Data
from dmlsweep.core.parallel import using_threads
from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_UP,
    SplineFactor,
    SplineGrid,
    dummy_factor,
)
from dmlsweep.estimators.dsl_plus.averages.outcome_regression import (
    OutcomeRegression,
    SharedRegressors,
)
from dmlsweep.estimators.dsl_plus.averages.spline_regression import SplineDraw
from dmlsweep.estimators.fit import fit
from dmlsweep.estimators.registry import built_in_method
from dmlsweep.learners.target import Target


def sample(n=500, p=5, noise=1.0):
    """Confounded by a product and a step, with an effect that varies."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p))
    confounder, effect = x[:, 0] + (x[:, 0] > 0) * x[:, 1], 1 + x[:, 0]
    d = rng.random(n) < expit(0.6 * confounder)
    y = effect * d + 2 * confounder + noise * rng.standard_normal(n)
    return Data(y, d, x, truth={"ate": effect.mean(), "sample-att": effect[d].mean()})


def att(data, **options):
    return dmlsweep.estimate(data, estimand="sample-att", **options)


def test_with_little_noise_the_effect_is_found_almost_exactly():
    data = sample(1000, noise=0.1)
    result = att(data)
    assert result.estimate == pytest.approx(data.truth["sample-att"], abs=0.03)
    assert result.se < 0.03
    assert result.extras["imbalance_after"] < 0.02 < 0.3 < result.extras["imbalance_before"]


def test_units_offsets_and_the_order_of_columns_change_nothing():
    data = sample()
    moved = replace(data, y=7 - 1000 * data.y, x=(data.x * [1e-4, -3, 1, 50, 2] + 11)[:, ::-1])
    first, second = att(data), att(moved)
    assert (second.estimate, second.se) == pytest.approx((-1000 * first.estimate, 1000 * first.se))


def test_threads_change_nothing():
    method = built_in_method("dsl-plus", {"estimand": "ate"})
    results = set()
    for threads in (1, 3):
        with using_threads(threads):
            (each,) = fit(method, sample(), np.random.default_rng(0))
        results.add((each.estimate, each.se))
    assert len(results) == 1


def test_the_users_own_learners_serve_in_place_of_the_search():
    chosen = att(sample(), learners=["ols"])
    plain = att(sample(), method="dml-lasso", learners=["ols"], variance="jackknife")
    assert (chosen.estimate, chosen.se) == pytest.approx((plain.estimate, plain.se))


def test_thousands_of_irrelevant_controls_are_screened_out():
    data = sample(400, 3000, noise=0.5)
    assert att(data).estimate == pytest.approx(data.truth["sample-att"], abs=0.25)


@pytest.mark.parametrize("in_outcome", [False, True])
def test_one_outlier_in_a_control_does_not_decide(in_outcome):
    data = sample()
    row = data.d.argmax()
    x, y = data.x.copy(), data.y.copy()
    x[row, 0] += 1000
    if in_outcome:
        y[row] += 2000
    result = att(replace(data, x=x, y=y))
    assert result.covers(data.truth["sample-att"])
    if not in_outcome:
        assert result.se < 0.2


def test_the_adjusted_weights_reproduce_the_estimate():
    data, rng = sample(200), np.random.default_rng(1)
    arm, columns = data.d.astype(int), data.x.T
    grid, treated = SplineGrid.from_columns(np.vstack([columns, arm])), dummy_factor(5)
    draws = [
        SplineDraw(
            [(), (treated,), (SplineFactor(j, HINGE_UP, 9), treated)], np.zeros(3), np.r_[0, 0, 1.0]
        )
        for j in range(2)
    ]
    shared = SharedRegressors(grid, arm, rng.lognormal(size=200), columns, 0.1, {})
    regression = OutcomeRegression(Target.standardised(data.y), draws, shared, np.arange(200) % 5)
    population = arm / arm.sum()
    initial_weights = rng.standard_normal(200) / 200
    residuals = data.y - regression.means[arm, np.arange(200)]
    estimate = (
        population @ (regression.means[1] - regression.means[0]) + initial_weights @ residuals
    )
    weights = regression.errors_of(1, population, initial_weights).linear_weights
    assert weights @ data.y == pytest.approx(estimate)
    assert np.bincount(arm, weights) == pytest.approx([-1, 1])


def test_a_propensity_of_zero_gives_a_bounded_weight():
    class Certain(BaseEstimator):
        def fit(self, x, y):
            return self

        def predict(self, x):
            return np.where(x[:, 4] > 2.8, 0, 0.5)

    data = sample(40_000)
    result = dmlsweep.estimate(
        data, "dml-lasso", estimand="ate", learners="ols", treatment_learners=[Certain()]
    )
    # Kish's effective sample size, if a propensity of zero gives 50 times the usual weight.
    weights = np.where(data.x[data.d == 1, 4] > 2.8, 50, 1)
    expected = weights.sum() ** 2 / (weights @ weights)
    assert result.extras["effective_treated"] == pytest.approx(expected, rel=0.15)
