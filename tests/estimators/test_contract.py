"""Every method against every feature and estimand: it does what the manual's table says."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data, InputError
from dmlsweep.estimators import registry

N = 400
QUICK = {
    "dml-rf": {"trees": 20},
    "dml-rf-tuned": {"trees": 2, "folds": 2},
    "naive-ml": {"trees": 20},
}
# How a refusal names each column of the tables.
NAMED = {"absorb": "absorb", "weights": "weights", "arms": "arms", "groups": "groups"}
NAMED |= {"instruments": "instrument", "ate": "ate", "att": "att", "late": "late"}


def manual_table(heading):
    """The marks of the table in effects.md whose first heading is this, by row and column."""
    lines = (Path(__file__).parents[2] / "docs/effects.md").read_text().splitlines()
    start = next(i for i, line in enumerate(lines) if line.startswith(f"| {heading} |"))
    end = next(i for i in range(start, len(lines) + 1) if i == len(lines) or not lines[i])
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in lines[start:end])
    columns = [name.strip("`").lower() for name in header[1:]]
    return {
        name.strip("`"): dict(zip(columns, row[1:], strict=True))
        for row in rows
        for name in row[0].split(", ")
    }


BY_METHOD, BY_ESTIMAND = manual_table("Method"), manual_table("Estimand with")
for name in registry.METHODS:
    if name not in BY_METHOD:
        BY_METHOD[name] = BY_METHOD["Other cross-fitted methods"]


def sample(*features):
    """The effect is 1, but where a feature says otherwise. Ignoring a feature misses it."""
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((N, 3)), rng.standard_normal(N)
    unit, half = np.arange(N) // 8, np.arange(N) % 2
    index, effect, shift, fields = 0.3 * x[:, 0] + noise, np.ones(N), np.zeros(N), {}
    if "instruments" in features:
        fields["instruments"] = z = rng.integers(0, 2, N)
        index, shift = index + 3 * (z - 0.5), shift + 1.5 * noise
    if "absorb" in features:
        level = rng.integers(0, 2, 50)[unit]
        fields["absorb"], index, shift = unit, index + level - 0.5, shift + 5 * level
        # Each unit is untreated once.
        index[::8] = -9
    if "weights" in features:
        heavy = np.arange(N) % 4 < 2
        fields["sample_weight"], effect = np.where(heavy, 1, 1e-3), np.where(heavy, 1, 5)
    if "groups" in features:
        fields["groups"], effect = half, effect + 2 * half
    if "clusters" in features:
        fields["clusters"] = unit
    d = dose = (index > 0).astype(float)
    if "arms" in features:
        d = d * rng.integers(1, 3, N)
        fields["baseline"], dose = 0, np.choose(d.astype(int), [0, 1, -2])
    y = effect * dose + 0.5 * x[:, 0] + shift + 0.3 * rng.standard_normal(N)
    if "imputation" in features:
        x[rng.random(N) < 0.1, 1], fields["imputations"] = np.nan, 2
    return Data(y, d, x, outcome_terms=x[:, :1], treatment_terms=x[:, :1], **fields)


def check(method, estimand, features, allowed, named):
    data, options = sample(*features), {"estimand": estimand, **QUICK.get(method, {})}
    if not allowed:
        with pytest.raises(InputError, match=named):
            dmlsweep.estimate(data, method, **options)
        return
    first = dmlsweep.estimate(data, method, **options)
    fits = [first, *first.others]
    if method == "simple-ols" and "absorb" in features:
        assert first.estimate == dmlsweep.estimate(replace(data, absorb=None), method).estimate
        assert "absorbed" in first.warnings[0]
        return
    assert len(fits) == (1 + ("arms" in features)) * (1 + 2 * ("groups" in features))
    assert {fit.estimand for fit in fits} == {estimand}
    assert first.degrees_of_freedom < 50 or "clusters" not in features
    for fit in fits:
        size = {None: 1 + ("groups" in features), "0": 1, "1": 3}[fit.group]
        truth = size * (-2 if fit.arm == "2" else 1)
        # Those that leave confounding by design are only near.
        slack = 0.7 if method == "naive-ml" else 0.3
        assert fit.estimate == pytest.approx(truth, abs=3 * fit.se + slack)
        assert fit.ci[0] < fit.estimate < fit.ci[1]


def needs(method, estimand):
    return ("instruments",) * (method == "2sls" or estimand == "late")


# The tuned forest differs from dml-rf in its learner alone, and takes a hundred times as long.
METHODS = [name for name in registry.METHODS if name != "dml-rf-tuned"]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_honours_or_refuses_each_feature(method):
    for column, mark in (BY_METHOD[method] | {"clusters": "yes", "imputation": "yes"}).items():
        estimand, features = ("theta", (column,))
        if column in ("ate", "att", "late"):
            estimand, features = column, ()
        features = {*features, *needs(method, estimand)}
        check(method, estimand, features, mark == "yes", NAMED.get(column))


@pytest.mark.parametrize("method", ["naive-ols", "dml-lasso", "dsl-plus"])
@pytest.mark.parametrize("estimand", BY_ESTIMAND)
def test_each_estimand_honours_or_refuses_each_feature(method, estimand):
    for column, mark in BY_ESTIMAND[estimand].items():
        features = {column, *needs(method, estimand)}
        instrumental = (
            method == "naive-ols" and "instruments" in features and estimand in ("theta", "late")
        )
        check(
            "2sls" if instrumental else method, estimand, features, mark == "yes", NAMED.get(column)
        )


@pytest.mark.parametrize("method", ["naive-ols", "dml-lasso", "dsl-plus"])
@pytest.mark.parametrize("estimand", ["theta", "att"])
def test_features_combine(method, estimand):
    check(method, estimand, {"absorb", "weights", "arms", "groups", "clusters"}, True, None)


@pytest.mark.parametrize("method", ["2sls", "dml-lasso", "dsl-plus"])
def test_instruments_combine_with_all_but_arms(method):
    features = {"instruments", "absorb", "weights", "groups", "clusters"}
    check(method, "theta", features, True, None)
    check(method, "theta", {*features, "arms"}, False, "arms")


@pytest.mark.parametrize("method", ["double-selection", "dml-lasso", "dsl", "dsl-plus"])
def test_the_scale_of_the_weights_changes_nothing(method):
    data = replace(sample(), sample_weight=np.random.default_rng(0).lognormal(size=N))
    fit, scaled = (
        dmlsweep.estimate(replace(data, sample_weight=data.sample_weight * factor), method)
        for factor in (1, 1234.5)
    )
    assert (scaled.estimate, scaled.se) == pytest.approx((fit.estimate, fit.se), rel=1e-6)


@pytest.mark.parametrize("method", ["dml-lasso", "dsl-plus"])
def test_asking_for_more_estimands_moves_none(method):
    data = sample()
    together = dmlsweep.estimate(data, method, estimand=["att", "theta", "ate"], repeats=2)
    for fit in (together, *together.others):
        alone = dmlsweep.estimate(data, method, estimand=fit.estimand, repeats=2)
        assert (fit.estimate, fit.se) == (alone.estimate, alone.se)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dml-lasso", {"trees": 10}),
        ("dml-lasso", {"stacking": "short"}),
        ("dml-lasso", {"weight_cap": 0.5}),
        ("dsl-plus", {"pooling": "average"}),
        ("dml-lasso", {"search": True, "variance": "sandwich"}),
        ("dml-rf", {"settings": "published"}),
        ("dml-rf-tuned", {"columns": "sqrt"}),
        ("post-lasso", {"penalty": "cv", "c": 2}),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(method, options):
    with pytest.raises(InputError, match=f"{list(options)[-1]} would not be used"):
        dmlsweep.estimate(sample(), method, **options)


def test_a_dose_has_no_average_effect_on_the_treated():
    with pytest.raises(InputError, match="att needs a treatment with two values"):
        dmlsweep.estimate(dmlsweep.simulate("alanazi2022", seed=0), "dml-lasso", estimand="att")
