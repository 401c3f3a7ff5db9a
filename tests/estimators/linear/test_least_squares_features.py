"""Weights, fixed effects, arms, groups, instruments and averages, against plain regressions."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from linearmodels import IV2SLS
from scipy.stats import norm

import dmlsweep
from dmlsweep import Data
from dmlsweep.core import fixed_effects, span
from dmlsweep.errors import InfeasibleError

N = 240


def sample(seed=0, **fields):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((N, 3))
    d = (x[:, 0] + rng.standard_normal(N) > 0).astype(float)
    y = d * (1 + x[:, 1]) + x.sum(axis=1) + np.exp(x[:, 0] / 2) * rng.standard_normal(N)
    return Data(y, d, x, **fields), rng


def dummies(codes):
    return np.eye(codes.max() + 1)[codes]


def reference(data, *columns):
    """statsmodels on rows scaled by the root of their weights, as its WLS scales them."""
    root = np.sqrt(np.ones(data.n) if data.sample_weight is None else data.sample_weight)
    design = np.column_stack([*columns, data.x, np.ones(data.n)])
    return sm.OLS(data.y * root, design * root[:, None]).fit(cov_type="HC3")


def numbers(fit):
    return fit.estimate, fit.se


def test_weights_give_weighted_least_squares_at_any_scale():
    data, rng = sample()
    data = replace(data, sample_weight=rng.lognormal(size=N))
    expected = reference(data, data.d)
    for scale in (1, 1e-9, 1e9):
        fit = dmlsweep.estimate(
            replace(data, sample_weight=scale * data.sample_weight), "naive-ols"
        )
        assert numbers(fit) == pytest.approx((expected.params[0], expected.bse[0]))


@pytest.mark.parametrize("method", ["naive-ols", "double-selection", "dml-lasso", "dsl-plus"])
def test_a_weight_of_zero_drops_its_row(method):
    data, rng = sample()
    data = replace(data, sample_weight=rng.integers(0, 4, N))
    kept = data.at(np.flatnonzero(data.sample_weight))
    assert numbers(dmlsweep.estimate(data, method)) == numbers(dmlsweep.estimate(kept, method))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
def test_absorbing_equals_dummies(weighted, clustered):
    data, rng = sample()
    unit, period = rng.permutation(N) % 30, rng.integers(0, 6, N)
    data = replace(
        data,
        sample_weight=rng.lognormal(size=N) if weighted else None,
        clusters=unit if clustered else None,
    )
    absorbed = replace(data, absorb=np.column_stack([unit, period]))
    spelt_out = replace(data, x=np.hstack([data.x, dummies(unit), dummies(period)]))
    fit, expected = (dmlsweep.estimate(each, "naive-ols") for each in (absorbed, spelt_out))
    assert numbers(fit) == pytest.approx(numbers(expected))


@pytest.mark.parametrize("direct_levels", [1000, 0])
@pytest.mark.parametrize("seed", range(3))
def test_swept_factors_give_the_estimate_of_their_dummies(monkeypatch, direct_levels, seed):
    monkeypatch.setattr(span, "_MOST_DUMMIES", 0)
    monkeypatch.setattr(fixed_effects, "_MOST_DIRECT_LEVELS", direct_levels)
    data, rng = sample(seed)
    factors = np.column_stack([rng.permutation(N) % levels for levels in (7, 30, 12)])
    data = replace(data, absorb=factors, sample_weight=rng.uniform(0.5, 2, N))
    fit = dmlsweep.estimate(data, "naive-ols")
    expected = reference(data, data.d, *(dummies(factor)[:, 1:] for factor in factors.T))
    assert fit.estimate == pytest.approx(expected.params[0], abs=1e-8)
    assert fit.se == pytest.approx(expected.bse[0], rel=0.03)


def test_arms_are_set_against_the_baseline():
    data, rng = sample()
    labels = rng.choice(["low", "none", "high"], N)
    fit = dmlsweep.estimate(Data(data.y, labels, data.x, baseline="none"), "naive-ols")
    expected = reference(data, labels == "high", labels == "low")
    assert [each.arm for each in (fit, *fit.others)] == ["high", "low"]
    assert numbers(fit) == pytest.approx((expected.params[0], expected.bse[0]))
    assert numbers(fit.others[0]) == pytest.approx((expected.params[1], expected.bse[1]))


def test_groups_get_their_own_effects_and_a_test_of_equality():
    data, _ = sample()
    groups = np.digitize(data.x[:, 1], [-0.3, 0.3])
    overall = dmlsweep.estimate(replace(data, groups=groups), "naive-ols")
    expected = reference(data, dummies(groups) * data.d[:, None], dummies(groups)[:, 1:])
    assert [each.group for each in (overall, *overall.others)] == [None, "0", "1", "2"]
    assert [each.estimate for each in overall.others] == pytest.approx(expected.params[:3])
    assert [each.se for each in overall.others] == pytest.approx(expected.bse[:3])
    test = expected.wald_test(np.diff(np.eye(len(expected.params))[:3], axis=0), scalar=True)
    assert overall.extras["groups_equal_p"] == pytest.approx(test.pvalue)


def instrumented(strength, count=1, seed=0):
    data, rng = sample(seed)
    z, hidden = rng.standard_normal((N, count)), rng.standard_normal(N)
    d = strength * z.sum(axis=1) + data.x[:, 0] + hidden
    y = d + data.x[:, 0] + hidden + rng.standard_normal(N)
    return Data(y, d, data.x, instruments=z, sample_weight=rng.uniform(0.5, 2, N))


@pytest.mark.parametrize("count", [1, 3])
def test_two_stage_least_squares(count):
    data = instrumented(1, count)
    exogenous = sm.add_constant(data.x)
    peer = IV2SLS(data.y, exogenous, data.d, data.instruments, weights=data.sample_weight).fit()
    fit = dmlsweep.estimate(data, "2sls")
    assert fit.estimate == pytest.approx(peer.params.iloc[-1], abs=1e-10)
    # The jackknife is a little above linearmodels' HC0.
    assert 1 < fit.se / peer.std_errors.iloc[-1] < 1.06
    stage = reference(replace(data, y=data.d), data.instruments)
    test = stage.f_test(np.eye(len(stage.params))[:count])
    assert fit.extras["first_stage_f"] == pytest.approx(test.fvalue)


def test_the_anderson_rubin_set_holds_the_effects_that_its_test_accepts():
    shapes = set()
    for seed, strength in enumerate([0, 0, 0, 0.05, 0.1, 0.1, 0.1, 0.15, 0.3, 0.5]):
        data = instrumented(strength, seed=seed)
        fit = dmlsweep.estimate(data, "2sls")
        shapes.add((bool(np.isfinite(fit.ci).all()), fit.gap is not None))

        def p_value(theta, data=data):
            return reference(replace(data, y=data.y - theta * data.d), data.instruments).pvalues[0]

        for edge in [value for value in (*fit.ci, *(fit.gap or ())) if np.isfinite(value)]:
            assert p_value(edge) == pytest.approx(0.05)
        for theta in (-1e6, -3, 0, 1, 2, 4):
            assert fit.covers(theta) == (p_value(theta) >= 0.05)
        assert fit.p_value == pytest.approx(p_value(0))
    assert shapes == {(True, False), (False, False), (False, True)}


def test_a_strong_instrument_gets_the_usual_interval():
    fit = dmlsweep.estimate(instrumented(2), "2sls", level=0.9)
    assert not fit.has_own_interval
    assert fit.ci == pytest.approx(norm.interval(0.9, fit.estimate, fit.se))


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_regression_adjustment_is_a_regression_with_centred_interactions(estimand):
    data, rng = sample()
    data = replace(data, sample_weight=rng.uniform(0.5, 2, N))
    shares = data.sample_weight * (data.d if estimand == "att" else 1)
    centred = data.x - np.average(data.x, axis=0, weights=shares)
    expected = reference(data, data.d, data.d[:, None] * centred)
    fit = dmlsweep.estimate(data, "naive-ols", estimand=[estimand, "sample-att"])
    assert fit.estimate == pytest.approx(expected.params[0])
    if estimand == "att":
        # That regression's SE holds the controls fixed, as the sample's own average does.
        assert numbers(fit.others[0]) == pytest.approx((expected.params[0], expected.bse[0]))
        assert fit.se > fit.others[0].se


def test_a_level_without_treated_rows_leaves_only_the_att():
    data, _ = sample()
    never = (data.x[:, 2] > 0.5) & (data.d == 0)
    data = replace(data, x=np.column_stack([data.x, never]))
    with pytest.raises(InfeasibleError, match=r"ate is not identified.*identified: att") as refusal:
        dmlsweep.estimate(data, "naive-ols", estimand=["ate", "att"])
    (kept,) = refusal.value.identified
    assert numbers(kept) == numbers(dmlsweep.estimate(data, "naive-ols", estimand="att"))


def staggered(seed=0, units=60, periods=8, never=True):
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(units * periods), periods)
    start = rng.integers(1, periods + 2 * never, units)[unit]
    x = rng.standard_normal(len(unit)) + 0.2 * start
    d = (period >= start).astype(float)
    effect = d * (1 + period - start)
    y = effect + x + rng.standard_normal(units)[unit] + period**2 / 9 + rng.standard_normal(len(x))
    data = Data(y, d, x, clusters=unit, absorb=np.column_stack([unit, period]))
    return data, effect[d == 1].mean()


def test_a_panels_att_imputes_from_the_untreated_rows():
    data, _ = staggered()
    design = np.hstack([data.x, *map(dummies, data.absorb.T)])
    slopes = np.linalg.lstsq(design[data.d == 0], data.y[data.d == 0])[0]
    fit = dmlsweep.estimate(data, "naive-ols", estimand="att")
    assert fit.estimate == pytest.approx((data.y - design @ slopes)[data.d == 1].mean())


@pytest.mark.parametrize("method", ["naive-ols", "dml-lasso", "dsl-plus"])
def test_growing_effects_mislead_theta_but_not_the_att(method):
    data, truth = staggered(units=200)
    theta = dmlsweep.estimate(data, method, estimand=["theta", "sample-att"])
    assert theta.estimate < truth - 1
    assert theta.extras["negative_weights"] > 0.1
    assert theta.others[0].estimate == pytest.approx(truth, abs=3 * theta.others[0].se)
    assert theta.others[0].se < 0.2


def test_a_period_in_which_all_are_treated_is_named():
    with pytest.raises(InfeasibleError, match="60 treated rows belong to a unit or period without"):
        dmlsweep.estimate(staggered(never=False)[0], "naive-ols", estimand="att")


@pytest.mark.parametrize("method", ["naive-ols", "dml-lasso", "dsl-plus"])
def test_without_controls_two_by_two_gives_the_difference_in_differences(method):
    rng = np.random.default_rng(0)
    group, after = rng.integers(0, 2, (2, N))
    y = group * after + group - after + rng.standard_normal(N)
    data = Data(y, group * after, np.empty((N, 0)), absorb=np.column_stack([group, after]))
    expected = reference(data, data.d, group, after).params[0]
    assert dmlsweep.estimate(data, method, estimand="att").estimate == pytest.approx(expected)
