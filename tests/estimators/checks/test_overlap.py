"""The rule that warns of, or refuses, an average whose rows lack counterparts."""

import numpy as np
import pytest
from scipy.special import expit

import dmlsweep
from dmlsweep.core.clustering import Clustering
from dmlsweep.core.estimands import ATE, ATT
from dmlsweep.estimators.checks import overlap
from dmlsweep.estimators.fit import NotIdentifiedError
from dmlsweep.learners.controls import Controls


def verdict(estimand, propensities, rng, clusters=None):
    n = len(propensities)
    draws = rng.random(n) if clusters is None else rng.random(n)[clusters]
    d = draws < propensities
    untreated = overlap.Arm(~d, 1 - propensities, np.ones(n), np.ones(n))
    treated = overlap.Arm(d, propensities, np.ones(n), np.ones(n))
    shares = d / d.sum() if estimand is ATT else np.ones(n) / n
    controls = Controls(propensities[None])
    return overlap.assess(estimand, shares, untreated, treated, controls, Clustering(n, clusters))


@pytest.mark.parametrize("n", [100, 500, 2000, 20_000])
@pytest.mark.parametrize("estimand", [ATE, ATT], ids=["ate", "att"])
def test_strong_confounding_alone_is_not_refused(n, estimand):
    for rng in np.random.default_rng(0).spawn(20):
        assert "unidentified" not in verdict(estimand, expit(2.5 * rng.standard_normal(n)), rng)


def test_rows_that_are_never_treated_leave_only_the_att():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((800, 5))
    d = (rng.random(800) < expit(0.6 * x[:, 0])) & (x[:, 2] < 0.5)
    data = dmlsweep.Data(d + x[:, 0] + rng.standard_normal(800), d, x)
    with pytest.raises(NotIdentifiedError, match="estimate att instead") as refusal:
        dmlsweep.estimate(data, estimand=["ate", "att"])
    assert [each.estimand for each in refusal.value.identified] == ["att"]


def strongly_selected(seed, log_odds, effect=lambda x: np.ones(len(x)), n=1500):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 5))
    d = rng.random(n) < expit(log_odds(x))
    y = d * effect(x) + x[:, 0] + np.sin(x[:, 1]) + rng.standard_normal(n)
    return dmlsweep.Data(y, d, x), effect(x)[d].mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_att_under_strong_selection_allows_for_an_effect_that_grows_out_of_sight(seed):
    data, att = strongly_selected(
        seed,
        lambda x: 1 + 3 * x[:, 0] + 3 * x[:, 1],
        lambda x: 1 + np.maximum(x[:, 0] + x[:, 1] - 1, 0),
    )
    fit = dmlsweep.estimate(data, estimand="att")
    assert fit.ci[0] < att < fit.ci[1]
    assert fit.se < 1
    assert "the interval is widened" in fit.warnings[0]


@pytest.mark.parametrize(
    "log_odds",
    [lambda x: 1e6 * (x[:, 0] + x[:, 1]), lambda x: np.where(x[:, 2] > 0.5, 50, 0.6 * x[:, 0])],
    ids=["for all rows", "for some rows"],
)
def test_the_att_of_a_sharp_rule_is_refused(log_odds):
    with pytest.raises(NotIdentifiedError, match="att is not identified"):
        dmlsweep.estimate(strongly_selected(0, log_odds)[0], estimand="att")


def test_the_allowance_is_three_quarters_of_what_the_trend_past_the_edge_adds():
    # Of four treated rows, the last two lie past the untreated, where μ̂ is higher by 3 and by 5.
    treated = np.array([0, 0, 1, 1, 0, 1, 1], bool)
    untreated = overlap.Arm(~treated, np.linspace(0.9, 0.1, 7), np.ones(7), np.ones(7))
    means = np.array([0, 0, 0, 1, 1, 4, 6.0])
    assert overlap.extrapolation_variance(treated / 4, untreated, means) == pytest.approx(1.5**2)


def test_few_clusters_leave_gaps_by_luck():
    clusters = np.arange(2000) // 100
    for rng in np.random.default_rng(0).spawn(20):
        propensities = expit(rng.standard_normal(20))[clusters]
        assert "unidentified" not in verdict(ATE, propensities, rng, clusters)


def test_a_large_pool_with_few_close_matches_identifies_the_att():
    propensities = np.r_[np.full(150, 0.8), np.full(50_000, 0.001)]
    details = verdict(ATT, propensities, np.random.default_rng(0))
    assert details["extras"]["without_counterparts"] == 0
