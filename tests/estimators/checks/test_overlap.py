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


def test_few_clusters_leave_gaps_by_luck():
    clusters = np.arange(2000) // 100
    for rng in np.random.default_rng(0).spawn(20):
        propensities = expit(rng.standard_normal(20))[clusters]
        assert "unidentified" not in verdict(ATE, propensities, rng, clusters)


def test_a_large_pool_with_few_close_matches_identifies_the_att():
    propensities = np.r_[np.full(150, 0.8), np.full(50_000, 0.001)]
    details = verdict(ATT, propensities, np.random.default_rng(0))
    assert details["extras"]["without_counterparts"] == 0
