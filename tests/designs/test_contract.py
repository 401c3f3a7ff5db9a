"""What every registered design must do."""

from typing import get_args

import numpy as np
import pytest

import dmlsweep
from dmlsweep import designs
from dmlsweep.core.estimands import ESTIMANDS
from dmlsweep.designs.sampling import NoiseDistribution, draw_noise, toeplitz_normal
from dmlsweep.designs.stress import Kind

# A design with required parameters, such as a table to imitate, has tests of its own.
NAMES = [
    name
    for name, design in designs.DESIGNS.items()
    if not any(field.is_required() for field in design.model_fields.values())
]
# The other two are tested in test_varying_effects.py.
PARTIALLY_LINEAR = [name for name in NAMES if name not in ("heterogeneous", "instrumented")]
CASES = [
    *((name, {}) for name in PARTIALLY_LINEAR),
    ("alanazi2022", {"treatment": "binary"}),
    ("raina2024", {"confounders": 12, "outcome_only": 0, "treatment_only": 4, "unobserved": 3}),
    *(
        ("stress", {"kind": kind, "treatment": treatment})
        for kind in get_args(Kind)
        for treatment in ("continuous", "binary")
    ),
]
every_case = pytest.mark.parametrize(("name", "parameters"), CASES, ids=str)


@every_case
def test_the_data_have_the_declared_shape(name, parameters):
    data = dmlsweep.simulate(name, seed=0, **parameters)
    assert designs.built_in_design(name, parameters).shape() == (
        data.n,
        data.p,
        set(data.d) == {0, 1},
        0 if data.instruments is None else data.instruments.shape[1],
        2 if data.arms is None else len(set(data.d)),
    )
    assert data.theta == designs.built_in_design(name, parameters).parameters["theta"]
    assert {data.true_effect(estimand) for estimand in ESTIMANDS} == {data.theta}


@every_case
def test_the_seed_fixes_the_data(name, parameters):
    first, again, other = (dmlsweep.simulate(name, seed=s, **parameters) for s in (1, 1, 2))
    for field in ("y", "d", "x"):
        assert np.array_equal(getattr(first, field), getattr(again, field))
        assert not np.array_equal(getattr(first, field), getattr(other, field))


@every_case
def test_theta_changes_only_the_effect(name, parameters):
    none, large = (dmlsweep.simulate(name, seed=1, theta=t, **parameters) for t in (0, 3))
    np.testing.assert_allclose(large.y - none.y, 3 * none.d, atol=1e-9)


@every_case
def test_no_true_term_is_zero_or_repeated(name, parameters):
    for seed in range(6):
        data = dmlsweep.simulate(name, seed=seed, **parameters)
        for terms in (data.outcome_terms, data.treatment_terms):
            assert np.linalg.matrix_rank(terms - terms.mean(axis=0)) == terms.shape[1]


@every_case
def test_there_is_confounding_and_the_true_terms_remove_it(name, parameters):
    data = dmlsweep.simulate(name, seed=3, n=10_000, **parameters)
    simple, oracle = (dmlsweep.estimate(data, method) for method in ("simple-ols", "oracle-ols"))
    assert abs(simple.estimate - data.theta) > 6 * simple.se
    assert abs(oracle.estimate - data.theta) < 4 * oracle.se


@every_case
def test_the_treatment_residual_is_uncorrelated_with_the_outcome_terms(name, parameters):
    data = dmlsweep.simulate(name, seed=4, n=10_000, **parameters)
    regressors = np.column_stack([np.ones(data.n), data.treatment_terms])
    v = data.d - regressors @ np.linalg.lstsq(regressors, data.d)[0]
    scores = v[:, None] * np.column_stack([data.outcome_terms, data.x[:, :10]])
    assert np.all(np.abs(scores.sum(axis=0)) < 4.5 * np.linalg.norm(scores, axis=0))


@pytest.mark.parametrize("name", sorted(set(PARTIALLY_LINEAR) - {"kang2007"}))
def test_the_noise_distribution_reaches_both_equations(name):
    data = dmlsweep.simulate(name, seed=5, n=3000, noise_distribution="uniform")
    equations = [(data.y - data.theta * data.d, data.outcome_terms), (data.d, data.treatment_terms)]
    for target, terms in equations:
        errors = target - terms @ np.linalg.lstsq(terms, target)[0]
        assert np.mean(errors**4) == pytest.approx(1.8, abs=0.2)


@pytest.mark.parametrize("name", NAMES)
def test_a_misspelt_parameter_is_refused_by_name(name):
    with pytest.raises(ValueError, match="did you mean 'n'"):
        dmlsweep.simulate(name, N=100)


@pytest.mark.parametrize("name", NAMES)
def test_a_huge_design_is_refused_before_it_is_drawn(name):
    with pytest.raises(ValueError, match="size limit"):
        dmlsweep.simulate(name, n=10**12)


@pytest.mark.parametrize("distribution", get_args(NoiseDistribution))
def test_noise_follows_its_standardised_distribution(distribution):
    from scipy import stats

    reference = {
        "normal": stats.norm(),
        "t3": stats.t(3),
        "t5": stats.t(5),
        "laplace": stats.laplace(),
        "exponential": stats.expon(),
        "lognormal": stats.lognorm(1),
        "uniform": stats.uniform(),
    }[distribution]
    noise = draw_noise(np.random.default_rng(0), 20_000, distribution)
    assert stats.kstest(reference.mean() + reference.std() * noise, reference.cdf).pvalue > 0.001


def test_the_recursion_gives_a_toeplitz_covariance():
    x = toeplitz_normal(np.random.default_rng(0), 100_000, 6, 0.5)
    lags = np.abs(np.subtract.outer(range(6), range(6)))
    np.testing.assert_allclose(np.cov(x.T), 0.5**lags, atol=0.02)
