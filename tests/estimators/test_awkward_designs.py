"""Features in combination, and effects that rest on few rows or clusters."""

from dataclasses import replace

import numpy as np
import pytest
from linearmodels import IV2SLS
from statsmodels.stats.oneway import anova_generic

import dmlsweep
from dmlsweep import Data
from dmlsweep.errors import InfeasibleError
from dmlsweep.inference import pooling
from dmlsweep.inference.draft import Draft, ReducedForm
from dmlsweep.inference.equality import with_equality_tests
from dmlsweep.inference.weak_instruments import with_anderson_rubin


def panel(rng, starts, periods=6, trend=0.0, effect=1.0, noise=1.0):
    unit, period = np.divmod(np.arange(len(starts) * periods), periods)
    d = 1.0 * (period >= starts[unit])
    x = rng.standard_normal((len(d), 3))
    x[:, 0] += trend * period * (starts[unit] < 4)
    y = (effect * np.ones(len(starts)))[unit] * d + x[:, 0] + x[:, 1] + period + np.sin(unit)
    y += noise * rng.standard_normal(len(d))
    return Data(y, d, x, clusters=unit, absorb=np.column_stack([unit, period]))


def confounded(rng, strength, n=300):
    x, hidden = rng.standard_normal((n, 3)), rng.standard_normal(n)
    z = 1.0 * (x[:, 0] + rng.standard_normal(n) > 0)
    d = 1.0 * (strength * (z - 0.5) + hidden + x[:, 0] > 0)
    return Data(d + x[:, 0] + 2 * hidden + 0.3 * rng.standard_normal(n), d, x, instruments=z)


def test_groups_that_adopt_at_different_times_keep_their_own_effects():
    group = np.arange(160) % 2
    starts = np.where(np.arange(160) < 90, np.where(group, 1, 4), 99)
    data = panel(np.random.default_rng(0), starts, effect=1 + 2 * group, noise=0.2)
    fit = dmlsweep.estimate(replace(data, groups=group[data.clusters]), "dml-lasso")
    assert [each.estimate for each in fit.others] == pytest.approx([1, 3], abs=0.15)


def test_a_cross_fitted_att_balances_a_control_that_trends_with_adoption():
    rng = np.random.default_rng(0)
    data = panel(rng, rng.integers(1, 9, 150), trend=2)
    fit, linear = (dmlsweep.estimate(data, m, estimand="att") for m in ("dml-lasso", "naive-ols"))
    assert fit.estimate == pytest.approx(linear.estimate, abs=linear.se / 2)
    assert fit.se > 0.95 * linear.se


def test_one_row_before_treatment_passes_its_error_to_all_after_it():
    data = panel(np.random.default_rng(0), np.where(np.arange(600) < 100, 1, 99))
    fit = dmlsweep.estimate(replace(data, clusters=None), "naive-ols", estimand="att")
    assert fit.se == pytest.approx(np.sqrt((1 + 1 / 5) * (1 / 100 + 1 / 500)), rel=0.2)


def test_a_factor_that_only_joins_anothers_levels_changes_nothing():
    data = panel(np.random.default_rng(0), np.arange(500) % 4 + 1, periods=3)
    plain = replace(data, clusters=None)
    nested = replace(plain, absorb=np.column_stack([data.absorb, data.clusters // 2]))
    first, second = (dmlsweep.estimate(each, "naive-ols") for each in (plain, nested))
    assert (second.estimate, second.se) == pytest.approx((first.estimate, first.se))


def test_each_groups_instrument_is_set_against_its_own_rows():
    data = replace(confounded(np.random.default_rng(0), 3), groups=np.arange(300) % 2)
    for group, fit in enumerate(dmlsweep.estimate(data, "2sls").others):
        own = data.at(np.flatnonzero(data.groups == group), groups=None)
        peer = IV2SLS(own.y, np.column_stack([np.ones(own.n), own.x]), own.d, own.instruments)
        assert fit.estimate == pytest.approx(peer.fit().params.iloc[-1])


def test_groups_keep_their_coverage_with_an_instrument_of_no_strength():
    tables = (confounded(np.random.default_rng(seed), 0) for seed in range(60))
    fits = (dmlsweep.estimate(replace(t, groups=np.arange(300) % 2), "2sls") for t in tables)
    assert np.mean([each.covers(1) for fit in fits for each in fit.others]) > 0.9


@pytest.mark.parametrize("method", ["2sls", "dml-lasso"])
def test_an_instrument_that_adds_nothing_is_left_out(method):
    data = confounded(np.random.default_rng(0), 2)
    z = data.instruments
    repeated = replace(data, instruments=np.hstack([z, 2 * z + 1, z + data.x[:, :1]]))
    fit, expected = (dmlsweep.estimate(each, method) for each in (repeated, data))
    assert fit.ci == pytest.approx(expected.ci)
    assert "2 of the 3 instruments" in fit.warnings[0]


def test_a_pooled_estimate_lies_in_its_anderson_rubin_set():
    ratios = [ReducedForm(np.array([5.0, first]), np.eye(2) / 100) for first in (0.01, -0.0101)]
    splits = [[Draft(r.effects[0] / r.effects[1], 100.0, reduced_form=r)] for r in ratios]
    fit = with_anderson_rubin(pooling.over_splits(splits)[0])
    assert fit.gap is not None
    assert fit.covers(fit.estimate)


def test_an_imputation_without_an_estimate_is_not_averaged_in():
    copies = [[Draft(1.0, 0.1)], [Draft(1.1, 0.1)], [Draft(0.0, 0.0, unidentified="no")]]
    assert pooling.over_imputations(copies)[0].unidentified == "no"


def test_uncorrelated_groups_get_welchs_test():
    means, variances, sizes = np.array([[0.0, 1.0, 2.5], [1.0, 4.0, 2.0], [5.0, 9.0, 20.0]])
    errors = variances / sizes
    groups = [
        Draft(means[k], errors[k] ** 0.5, None, sizes[k] - 1, group=name, group_covariances=line)
        for k, (name, line) in enumerate(zip("abc", np.diag(errors), strict=True))
    ]
    expected = anova_generic(means, variances, sizes, use_var="unequal").pvalue
    assert with_equality_tests(groups)[0].extras["groups_equal_p"] == pytest.approx(expected)


@pytest.mark.parametrize("estimand", ["theta", "ate"])
def test_a_group_has_the_freedom_of_its_own_clusters(estimand):
    data = replace(confounded(np.random.default_rng(0), 0), instruments=None)
    data = replace(data, clusters=np.arange(300) // 10)
    fit = dmlsweep.estimate(replace(data, groups=data.clusters < 4), "naive-ols", estimand=estimand)
    assert fit.others[1].degrees_of_freedom < 4
    with pytest.raises(InfeasibleError, match="single cluster in the group 'True'"):
        dmlsweep.estimate(replace(data, groups=data.clusters < 1), "dml-lasso", estimand=estimand)


@pytest.mark.parametrize("method", ["naive-ols", "dml-lasso"])
def test_an_average_over_few_treated_rows_has_their_freedom(method):
    rng = np.random.default_rng(0)
    data = Data(rng.standard_normal(200), np.arange(200) < 7, rng.standard_normal((200, 2)))
    assert 5 < dmlsweep.estimate(data, method, estimand="att").degrees_of_freedom < 8


def test_least_squares_says_when_it_extrapolates():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 2))
    d = (x[:, 0] > 0) & (rng.random(1000) < 0.5)
    data = Data(d + x[:, 0] + rng.standard_normal(1000), d, x)
    ate = dmlsweep.estimate(data, "naive-ols", estimand=["ate", "att"])
    assert ate.extras["without_counterparts"] == pytest.approx(np.mean(x[:, 0] < 0), abs=0.05)
    assert ate.extras["imbalance_after"] < 1e-6 < 0.5 < ate.extras["imbalance_before"]
    assert "estimate att instead" in ate.warnings[0]
    assert not ate.others[0].warnings


def test_no_group_of_a_panel_takes_an_idle_instrument_for_a_strong_one():
    data = confounded(np.random.default_rng(0), 0, n=2000)
    unit = np.arange(2000) // 5
    fit = dmlsweep.estimate(replace(data, absorb=unit, groups=unit % 2), "dml-lasso")
    assert max(each.extras["first_stage_f"] for each in fit.others) < 6
