"""The designs against their papers' equations, written out afresh from the controls."""

import numpy as np
import pytest
from scipy.special import expit

import dmlsweep


def slopes(target, *terms):
    return np.linalg.lstsq(np.column_stack(terms), target)[0]


def test_alanazi2022():
    data = dmlsweep.simulate("alanazi2022", n=200_000, p=3, seed=0)
    x1, _, x3 = data.x.T
    np.testing.assert_allclose(np.cov(data.x.T)[0], [0.7, 0.49, 0.343], atol=0.01)
    np.testing.assert_allclose(slopes(data.d, x1, expit(x3)), [1, 0.25], atol=0.02)
    np.testing.assert_allclose(slopes(data.y, data.d, expit(x1), x3), [0.5, 1, 0.25], atol=0.02)


def test_alanazi2022_binary_treatment_falls_with_m():
    data = dmlsweep.simulate("alanazi2022", treatment="binary", seed=0)
    m = data.x[:, 0] + 0.25 * expit(data.x[:, 2])
    np.testing.assert_allclose(data.treatment_terms[:, 0], 1 / (1 + np.exp(m)), atol=1e-6)


def test_belloni2011():
    data = dmlsweep.simulate("belloni2011", n=100_000, p=17, seed=0)
    harmonic = 1 / np.arange(1, 11)
    beta = [*harmonic[:5], *[0] * 5, *harmonic[:5], 0, 0]
    np.testing.assert_allclose(slopes(data.d, data.x), [*harmonic, *[0] * 7], atol=0.016)
    np.testing.assert_allclose(slopes(data.y - data.d, data.x), beta, atol=0.016)


def test_raina2024_shares_one_step_between_its_equations():
    steps = set()
    for seed in range(20):
        data = dmlsweep.simulate("raina2024", n=50_000, noise=0, strength=2, seed=seed)
        x1, x2, x3, x4, x5 = data.x.T.astype(float)
        beta = slopes(data.y - data.d, x1, x2**2, x1 * x2, x3, x5**3, x4**4)
        nu = slopes(data.d, x1, x2**2, x1 * x3, x3, x4**4, x5**3)
        step = round(2 * beta[3])
        steps.add(step)
        np.testing.assert_allclose(beta, [2, 1, 2 / 3, step / 2, 1 / 5, 0], atol=0.025)
        np.testing.assert_allclose(nu, [2, 1 / 2, 2 / 9, step / 8, 1 / 25, 0], atol=0.025)
        assert data.outcome_terms.shape[1] == data.treatment_terms.shape[1] == 4 + abs(step)
    assert steps == {-1, 0, 1}


@pytest.mark.parametrize(
    ("parameters", "p", "further_outcome_terms", "further_treatment_terms"),
    [
        ({"outcome_only": 0}, 20, -1, 0),
        ({"treatment_only": 0}, 20, 0, -1),
        ({"outcome_only": 10}, 29, 9, 0),
        ({"treatment_only": 10}, 29, 0, 9),
        ({"unobserved": 6}, 20, 6, 6),
    ],
)
def test_raina2024_roles(parameters, p, further_outcome_terms, further_treatment_terms):
    for seed in range(20):
        data = dmlsweep.simulate("raina2024", seed=seed, **parameters)
        base = 4 + np.any(np.all(data.outcome_terms == data.x[:, [2]], axis=0))
        assert data.p == p
        assert data.outcome_terms.shape[1] == base + further_outcome_terms
        assert data.treatment_terms.shape[1] == base + further_treatment_terms


def test_raina2024_added_confounders_take_a_form_per_equation():
    pairs = set()
    for seed in range(12):
        data = dmlsweep.simulate("raina2024", n=40_000, noise=0, confounders=5, seed=seed)
        x1, x6 = data.x[:, [0, 5]].T.astype(float)
        forms = [x6, x6**2, x6**3, x6**4, x1 * x6]
        drawn_forms = []
        for target, terms, size in [
            (data.y - data.d, data.outcome_terms, 1 / 6),
            (data.d, data.treatment_terms, 1 / 36),
        ]:
            for index, form in enumerate(forms):
                if np.allclose(terms[:, -1], form):
                    assert abs(slopes(target, terms)[-1]) == pytest.approx(size, abs=0.02)
                    drawn_forms.append(index)
        pairs.add(tuple(drawn_forms))
    assert {index for pair in pairs for index in pair} == set(range(5))
    assert any(len(set(pair)) == 2 for pair in pairs)


def test_raina2024_withholds_unobserved_confounders():
    data = dmlsweep.simulate("raina2024", n=50_000, noise=2, unobserved=2, seed=0)
    # Two withheld columns lie between x₅ and the first noise column.
    assert np.corrcoef(data.x[:, 4], data.x[:, 5])[0, 1] == pytest.approx(0.5**3, abs=0.02)


@pytest.mark.parametrize(
    ("design", "bias"), [("alanazi2022", 0.143), ("belloni2011", 0.7228), ("raina2024", 0.6006)]
)
def test_simple_ols_has_its_published_bias(design, bias):
    draws = [dmlsweep.simulate(design, seed=seed) for seed in range(300)]
    errors = [dmlsweep.estimate(data, "simple-ols").estimate - data.theta for data in draws]
    assert np.mean(errors) == pytest.approx(bias, abs=3 * np.std(errors) * np.sqrt(2 / 300))


def test_stress_interactions_have_no_main_effects():
    data = dmlsweep.simulate("stress", kind="interactions", n=50_000, p=10, seed=0)
    assert np.abs(slopes(data.y - data.y.mean(), data.x)).max() < 0.06


def test_stress_weak_overlap_has_extreme_propensities():
    data = dmlsweep.simulate("stress", kind="weak-overlap", treatment="binary", seed=0)
    assert np.mean(np.abs(data.treatment_terms - 0.5) > 0.45) > 0.3
