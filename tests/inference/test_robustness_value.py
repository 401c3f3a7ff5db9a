import doubleml
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import dmlsweep
from dmlsweep import Estimate
from dmlsweep.inference.sensitivity import robustness_value


def doubleml_fit(data):
    model = doubleml.DoubleMLPLR(
        doubleml.DoubleMLData.from_arrays(data.x.astype(float), data.y, data.d),
        LinearRegression(),
        LinearRegression(),
        draw_sample_splitting=False,
    )
    folds = np.arange(data.n) % 3
    splits = [[(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]]
    return model.set_sample_splitting(splits).fit().sensitivity_analysis()


@pytest.mark.parametrize("theta", [0.5, -0.3, 2])
def test_it_matches_doubleml_on_the_same_predictions(theta):
    data = dmlsweep.simulate("alanazi2022", n=200, p=5, theta=theta, seed=1)
    model = doubleml_fit(data)
    u, v = data.y - model.predictions["ml_l"].ravel(), data.d - model.predictions["ml_m"].ravel()
    expected = model.sensitivity_params["rv"][0]
    assert robustness_value(model.coef[0], u, v) == pytest.approx(expected, abs=2e-5)


def test_a_confounder_of_that_strength_explains_a_spurious_effect():
    hidden, x, u, v = np.random.default_rng(0).normal(size=(4, 20_000))
    # With no effect at all, `hidden` explains a share r of what is left of both D and Y given D.
    r = 0.3
    d = x + np.sqrt(r) * hidden + np.sqrt(1 - r) * v
    y = x + np.sqrt(r) * hidden + (1 - r) * u
    fit = dmlsweep.estimate(dmlsweep.Data(y, d, x), "dml-lasso", learners="ols")
    assert fit.robustness_value == pytest.approx(r, abs=0.015)


def test_without_residuals_there_is_none():
    assert Estimate(1.0, 0.1).robustness_value is None
