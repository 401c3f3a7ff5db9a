from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import dmlsweep
from dmlsweep import Data
from dmlsweep.core.span import Span, Whitening
from dmlsweep.estimators.dsl_plus.dense.spectrum import Spectrum, may_hide_signal
from dmlsweep.estimators.dsl_plus.dense.variances import fit_variances
from dmlsweep.estimators.linear.coefficients import treatment_coefficients


def densely_confounded(seed, binary=False, n=400, p=1200):
    """Correlated columns, all of which confound. The effect is 0.5."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 80)) @ rng.standard_normal((80, p))
    x += 5 * rng.standard_normal((n, p))
    c = x @ rng.standard_normal(p)
    c /= c.std()
    d = rng.random(n) < expit(1.5 * c) if binary else c + rng.standard_normal(n)
    return Data(0.5 * d + c + rng.standard_normal(n), d, x)


@pytest.mark.parametrize("estimand", ["theta", "ate"])
def test_dense_confounding_is_removed(estimand):
    tables = [densely_confounded(seed, binary=estimand == "ate") for seed in range(5)]
    fits = [dmlsweep.estimate(data, estimand=estimand) for data in tables]
    bias = np.mean([fit.estimate for fit in fits]) - 0.5
    unadjusted = np.mean([dmlsweep.estimate(data, "simple-ols").estimate for data in tables]) - 0.5
    assert abs(bias) < 0.2 * unadjusted
    assert sum(fit.covers(0.5) for fit in fits) >= 4


@pytest.mark.parametrize("feature", ["weights", "clusters", "absorb", "instruments", "groups"])
def test_it_is_removed_with_each_feature_of_the_data(feature):
    data = densely_confounded(7)
    rng = np.random.default_rng(0)
    codes = np.arange(data.n) % 40
    changes = {
        "weights": {"sample_weight": rng.uniform(0.5, 2, data.n)},
        "clusters": {"clusters": codes},
        "absorb": {"absorb": codes[:, None], "y": data.y + codes},
        "instruments": {"instruments": data.d[:, None] + 0.3 * rng.standard_normal((data.n, 1))},
        "groups": {"groups": codes % 2},
    }
    fit = dmlsweep.estimate(replace(data, **changes[feature]))
    assert abs(fit.estimate - 0.5) < min(3 * fit.se, 0.25)


def test_a_larger_effect_moves_the_estimate_by_just_that():
    data = densely_confounded(0)
    base, moved = (dmlsweep.estimate(replace(data, y=data.y + c * data.d)) for c in (0, 30))
    assert (moved.estimate - 30, moved.se) == pytest.approx((base.estimate, base.se), abs=2e-3)


@pytest.mark.parametrize("p", [20, 200])
def test_whitening_gives_generalised_least_squares(p):
    rng = np.random.default_rng(0)
    x, (y, d, f) = rng.standard_normal((p, 60)), rng.standard_normal((3, 60))
    x -= x.mean(axis=1, keepdims=True)
    spectrum = Spectrum.of(x.astype(np.float32), 59)
    whitening = Whitening(spectrum.eigenvectors, 1 + spectrum.eigenvalues)
    span = replace(Span.constant(60), whitening=whitening).extended(f[:, None])
    (effect,) = treatment_coefficients(Data(y, d, f[:, None]), span)
    covariance = np.eye(60) + x.T @ x * 59 / np.square(x).sum()
    expected = sm.GLS(y, sm.add_constant(np.column_stack([d, f])), covariance).fit()
    assert effect.estimate == pytest.approx(expected.params[1], abs=1e-5)


def test_the_variances_are_recovered_and_noise_gives_no_evidence():
    rng = np.random.default_rng(0)
    eigenvalues = np.sort(rng.exponential(size=4000))[::-1]
    noise, ones = rng.standard_normal(4000) ** 2, np.ones(4000)
    dense = fit_variances(eigenvalues, noise * (1 + 2 * eigenvalues), ones)
    np.testing.assert_allclose(dense.signal, 2 * eigenvalues, rtol=0.3)
    assert dense.evidence > 50
    assert fit_variances(eigenvalues, noise, ones).evidence < 0
    factors = fit_variances(eigenvalues, noise * np.where(np.arange(4000) < 8, 500, 1), ones)
    assert 7 <= factors.components <= 16


def test_independent_columns_are_decomposed_only_if_they_hold_a_signal():
    rng = np.random.default_rng(0)
    columns, noise = rng.standard_normal((600, 400), np.float32), rng.standard_normal((2, 400))
    assert not may_hide_signal(columns, noise, 400)
    assert may_hide_signal(columns, noise + columns.sum(axis=0) / 20, 400)
