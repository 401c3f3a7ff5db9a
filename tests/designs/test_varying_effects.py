"""The truths of `heterogeneous` and `instrumented`, against their equations in docs/designs.md."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dmlsweep
from dmlsweep.cli import main


def controls(data):
    return dict(enumerate(data.x.T.astype(float), start=1))


def effects_and_errors(data, arms=2, groups=1):
    x = controls(data)
    effect = 1 + 0.8 * x[1] + np.cos(x[3]) - np.exp(-0.5)
    shift = 0 if groups == 1 else (data.groups - (groups + 1) / 2) / groups
    effects = [effect * arm / (arms - 1) + shift for arm in range(1, arms)]
    g = x[1] + 0.8 * np.sin(1.5 * x[3]) + 0.4 * x[5] ** 2 + 0.4 * x[1] * x[2] + 0.5 * x[7]
    return effects, data.y - g - sum(effect * (data.d == k) for k, effect in enumerate(effects, 1))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"overlap": 0.2}, {"arms": 3, "groups": 2, "weighted": True, "cluster_size": 4}],
)
def test_every_truth_is_that_of_a_large_sample(parameters):
    data = dmlsweep.simulate("heterogeneous", n=400_000, p=7, seed=1, **parameters)
    arms = parameters.get("arms", 2)
    groups = parameters.get("groups", 1)
    effects, errors = effects_and_errors(data, arms, groups)
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.01)
    dummies = data.d[:, None] == np.arange(1, arms)
    v = dummies - data.treatment_terms
    assert np.abs(v.T @ data.outcome_terms / data.n).max() < 0.005
    for group in [None, *(["1", "2"] if groups > 1 else [])]:
        w = np.ones(data.n) if data.sample_weight is None else data.sample_weight
        if group is not None:
            w = w * (data.groups == int(group))
        received = (dummies * np.transpose(effects)).sum(axis=1)
        expected = (data.treatment_terms * np.transpose(effects)).sum(axis=1)
        thetas = np.linalg.solve(v.T * w @ v, v.T * w @ (received - expected))
        for k, arm in enumerate([None] if arms == 2 else ["1", "2"]):
            on_treated = np.average(effects[k], weights=w * dummies[:, k])
            assert data.true_effect("sample-att", arm, group) == pytest.approx(on_treated)
            in_sample = [thetas[k], np.average(effects[k], weights=w), on_treated]
            truths = [data.true_effect(name, arm, group) for name in ("theta", "ate", "att")]
            assert truths == pytest.approx(in_sample, abs=0.012)


def test_the_estimands_differ_unless_the_effect_is_one():
    varying = dmlsweep.simulate("heterogeneous", effect=2, seed=0)
    assert varying.truth["ate"] == pytest.approx(2, abs=1e-6)
    assert varying.truth["ate"] + 0.05 < varying.theta < varying.truth["att"] - 0.05
    same = dmlsweep.simulate("heterogeneous", effect=2, heterogeneity=0, seed=0)
    assert [same.theta, *same.truth.values()] == pytest.approx([2] * 4)


def test_overlap_divides_the_log_odds():
    good, weak = (dmlsweep.simulate("heterogeneous", overlap=o, seed=0) for o in (1, 0.25))
    odds = good.treatment_terms / (1 - good.treatment_terms)
    np.testing.assert_allclose(weak.treatment_terms, expit(4 * np.log(odds)))


def test_clusters_share_errors_and_treatments():
    data = dmlsweep.simulate("heterogeneous", n=20_000, cluster_size=10, seed=2)
    for values in (effects_and_errors(data)[1], data.d - data.treatment_terms[:, 0]):
        assert np.corrcoef(values[3::10], values[7::10])[0, 1] > 0.25
        assert abs(np.corrcoef(values[7:-10:10], values[13::10])[0, 1]) < 0.08


@pytest.mark.parametrize("treatment", ["continuous", "binary"])
@pytest.mark.parametrize("strength", [0, 2])
def test_the_instrument_is_valid_given_the_controls_alone(treatment, strength):
    data = dmlsweep.simulate(
        "instrumented", n=200_000, p=6, treatment=treatment, strength=strength, seed=3
    )
    x = controls(data)
    z = data.instruments[:, 0]
    binary = treatment == "binary"
    r = 0.6 * np.tanh(x[1]) + 0.5 * np.sin(1.5 * x[3]) + 0.5 * (np.abs(x[5]) - 0.8)
    z_residual = z - (expit(r) if binary else r)
    errors = data.y - data.true_effect("late" if binary else "theta") * data.d

    def statistic(values):
        return values.mean() / values.std() * np.sqrt(data.n)

    assert abs(statistic(z_residual * errors)) < 3.5
    if binary:
        assert abs(statistic(z_residual * errors / expit(r) / expit(-r))) < 3.5
    assert (abs(statistic(z_residual * data.d)) > 3.5) == (strength > 0)
    assert statistic((z - z.mean()) * errors) > 20
    adjusted = np.column_stack([data.d, np.ones(data.n), data.outcome_terms])
    assert np.linalg.lstsq(adjusted, errors)[0][0] > 0.08


def test_kang_and_schafers_controls_and_outcome():
    distorted, latent = (
        dmlsweep.simulate("kang2007", observed=kind, n=50_000, seed=0)
        for kind in ("distorted", "latent")
    )
    z1, z2, z3, z4 = latent.x.T
    np.testing.assert_allclose(distorted.x[:, 2], (z1 * z3 / 25 + 0.6) ** 3)
    np.testing.assert_allclose(distorted.x[:, 3], (z2 + z4 + 20) ** 2)
    # The paper's means: 210 in all, and 200 among the respondents.
    assert (distorted.y.mean(), distorted.y[distorted.d == 1].mean()) == pytest.approx(
        (210, 200), abs=0.6
    )


def test_simulate_writes_every_role(tmp_path, capsys):
    path = tmp_path / "data.csv"
    settings = ["arms=3", "groups=2", "weighted=true", "cluster_size=5", "p=7"]
    main(["simulate", "heterogeneous", "--set", *settings, "--seed", "1", "-o", str(path)])
    assert "--baseline 0 --cluster cluster --weights weight --by group" in capsys.readouterr().err
    assert list(pd.read_csv(path))[-4:] == ["x7", "cluster", "weight", "group"]
    main(["simulate", "instrumented", "--seed", "1", "-o", str(path)])
    z = dmlsweep.simulate("instrumented", seed=1).instruments[:, 0]
    np.testing.assert_allclose(pd.read_csv(path)["z"], z)
