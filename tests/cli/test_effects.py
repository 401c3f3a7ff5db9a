"""Estimands, arms, groups, weights and instruments, from the options to what is printed."""

import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS

from dmlsweep.cli import fitting

OLS = "--method naive-ols"
QUICK = "--repeats 1 --set learners=lasso"


@pytest.fixture
def table():
    """The effect is 1 + x, and rows with a high x are treated more often."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1200)
    d = rng.random(1200) < 1 / (1 + np.exp(1 - x))
    return pd.DataFrame({"y": (1 + x) * d + x + rng.normal(size=1200) / 2, "d": 1 * d, "x": x})


def shown(text, effect):
    return float(re.search(rf"dsl-plus {effect} (\S+)", text)[1])


def test_the_default_shows_the_averages_beside_an_unchanged_theta(estimate, table):
    text, (alone,) = estimate(table, QUICK), estimate(table, f"{QUICK} --json")
    assert shown(text, "theta") == pytest.approx(alone["estimate"], abs=6e-4)
    assert shown(text, "ATE") == pytest.approx(1 + table.x.mean(), abs=0.12)
    assert shown(text, "ATT") == pytest.approx(1 + table.x[table.d == 1].mean(), abs=0.12)
    for part in ("weighted average", "effective treated", "imbalance before", "counterparts"):
        assert part in text
    assert [alone[key] for key in ("estimand", "arm", "group")] == ["theta", None, None]
    assert alone["version"] == version("dmlsweep")


def test_a_failure_of_the_averages_does_not_cost_theta(estimate, table, monkeypatch):
    def fails_on_averages(method, *others):
        if method.options["estimand"]:
            raise np.linalg.LinAlgError("singular")
        return fit(method, *others)

    fit = fitting.fit
    monkeypatch.setattr(fitting, "fit", fails_on_averages)
    text = estimate(table, QUICK)
    assert 1 < shown(text, "theta") < 2
    assert "ate and att could not be estimated: LinAlgError: singular" in text


def test_it_says_when_only_the_att_is_identified(estimate, table):
    far = table[:800].assign(x=lambda rows: rows.x / 2 - 8, d=0, y=lambda rows: rows.x + rows.y / 9)
    table = pd.concat([table, far])
    text = estimate(table, QUICK)
    assert "ate is not identified" in text
    assert shown(text, "ATT") > 1
    assert "dsl-plus ATE" not in text
    att, ate = estimate(table, f"{QUICK} --estimand ate,att --json", status=1)
    assert (att["estimand"], ate["estimand"], ate["estimate"]) == ("att", "ate", None)
    assert "not identified" in ate["error"]


def test_a_method_without_the_estimand_does_not_cost_the_others(estimate, table):
    refused, att = estimate(table, "--method lasso,naive-ols --estimand ATT --json", status=1)
    assert "cannot estimate 'att'" in refused["error"]
    predicted = smf.ols("y ~ x", table[table.d == 0]).fit().predict(table)
    assert att["estimate"] == pytest.approx((table.y - predicted)[table.d == 1].mean())


def test_a_binary_outcome_has_its_scale_named(estimate, table):
    text = estimate(table.assign(y=np.where(table.y > 0, "yes", "no")), OLS)
    assert "differences in the probability that y is yes" in text


def test_arms_are_set_against_the_baseline(estimate, table):
    table["d"] = np.array(["low", "none", "high"])[np.arange(1200) % 3]
    assert "--baseline" in estimate(table, OLS, status=1)
    assert "only 'high', 'low', 'none'" in estimate(table, f"{OLS} --baseline no", status=1)
    expected = smf.ols("y ~ C(d, Treatment('none')) + x", table).fit().params[1:3]
    found = estimate(table, f"{OLS} --baseline None --json")
    assert [(each["arm"], each["baseline"]) for each in found] == [
        ("high", "none"),
        ("low", "none"),
    ]
    assert [each["estimate"] for each in found] == pytest.approx(expected.tolist())


def test_a_few_codes_are_a_dose_and_it_says_so(estimate, table):
    table["d"] = np.array([0, 2, 10])[np.arange(1200) % 3]
    assert re.search("values 0, 2, 10, which are taken as a dose.*--baseline", estimate(table, OLS))
    assert [each["arm"] for each in estimate(table, f"{OLS} --baseline 0 --json")] == ["2", "10"]


def test_groups_get_a_row_each_and_a_test(estimate, table):
    table["band"] = np.where(table.x > 0, 10, 9)
    overall, *groups = estimate(table, f"{OLS} --by band --json")
    expected = smf.ols("y ~ C(band) + C(band):d + x", table).fit().params.filter(like=":d")
    assert [each["group"] for each in (overall, *groups)] == [None, "9", "10"]
    assert [each["estimate"] for each in groups] == pytest.approx(expected.tolist())
    assert "all are equal has a p-value of <0.001" in estimate(table, f"{OLS} --by band")
    table["band"] = np.where((table.d == 0) & (table.x > 0), "a", "b")
    assert "never varies in the group 'a'" in estimate(table, f"{OLS} --by band", status=1)


def test_weights_of_zero_drop_their_rows_and_bad_ones_are_refused(estimate, table):
    table["w"] = np.arange(1200) % 4 * 1.0
    table.loc[0, "x"] = np.nan
    (found,) = estimate(table, f"{OLS} --weights w --json")
    kept = table[table.w > 0]
    expected = smf.wls("y ~ d + x", kept, weights=kept.w).fit().params.d
    assert found["estimate"] == pytest.approx(expected)
    assert "900 used; 300 dropped for a weight of zero" in estimate(table, f"{OLS} --weights w")
    for value, fault in ((-1, "negative"), (np.nan, "missing")):
        table.loc[5, "w"] = value
        assert f"'w' is {fault} in row 7" in estimate(table, f"{OLS} --weights w", status=1)


def instrumented(strength, seed=0):
    x, z, u, v = np.random.default_rng(seed).normal(size=(4, 400))
    d = strength * z + x + u + v
    return pd.DataFrame({"y": d / 2 + x + u, "d": d, "x": x, "z": z})


def test_a_categorical_instrument_matches_two_stage_least_squares(estimate):
    table = instrumented(1).assign(z=lambda rows: pd.qcut(rows.z, 3, ["a", "b", "c"]))
    (found,) = estimate(table, "--method 2sls --instruments z --json")
    dummies = pd.get_dummies(table, dtype=float)
    expected = IV2SLS.from_formula("y ~ 1 + x + [d ~ z_a + z_b]", dummies).fit().params.d
    assert (found["estimate"], found["controls"]) == (pytest.approx(expected), ["x"])
    assert found["extras"]["first_stage_f"] > 30


@pytest.mark.parametrize("rays", [1, 2])
def test_an_unbounded_set_is_shown_plotted_and_valid_json(estimate, rays):
    table = instrumented(0)
    table["y"] += (rays - 1) * table.z
    options = "--method 2sls --instruments z"
    (found,) = estimate(table, f"{options} --json")
    assert (found["ci_lower"], found["ci_upper"], len(found["confidence_set"])) == (
        None,
        None,
        rays,
    )
    assert found["confidence_set"][0][0] is found["confidence_set"][-1][1] is None
    text = estimate(table, f"{options} --plot plot.svg")
    assert re.search(r"-inf to \S+ or \S+ to inf" if rays == 2 else "-inf to inf", text)
    assert re.search("first-stage F.*Anderson-Rubin.*unbounded", text)
    assert "Unbounded" in Path("plot.svg").read_text()


def test_the_plot_shows_the_propensities(estimate, table):
    estimate(table, f"{QUICK} --method dml-lasso --estimand att --plot plot.svg")
    assert "Propensity" in Path("plot.svg").read_text()


def test_the_level_sets_the_interval(estimate, table):
    (found,) = estimate(table, f"{OLS} --level 0.8 --json")
    assert found["ci_upper"] - found["estimate"] == pytest.approx(1.2816 * found["se"], rel=2e-3)
    assert "80% interval" in estimate(table, f"{OLS} --level 0.8")


def test_a_plugins_bare_estimates_extras_and_warnings_are_shown(estimate, table):
    Path("mine.py").write_text(
        "from dmlsweep import Estimate\n"
        "def fit(data, rng):\n"
        "    b = Estimate(2.5, ci=(1, 4), estimand='att', extras={'steps': 7}, warnings=['odd'])\n"
        "    return [Estimate(1.5), b]\n"
    )
    text = estimate(table, "--method mine.py:fit --plot plot.png")
    for part in ("theta 1.500 - - -", "ATT 2.500 - 1.000 to 4.000 -", "steps 7", "ATT: odd"):
        assert part in text
    (att,) = estimate(table, "--method mine.py:fit --estimand att --json")
    assert (att["se"], att["extras"], att["warnings"]) == (None, {"steps": 7}, ["odd"])
    assert "only theta, att" in estimate(table, "--method mine.py:fit --estimand ate", status=1)


def test_an_option_is_refused_only_if_no_method_uses_it(estimate, table):
    options = "--set trees=5 folds=2 --repeats 1"
    assert "trees would not be used" in estimate(table, f"--method dml-lasso {options}", status=1)
    lasso, forest = estimate(table, f"--method dml-lasso,dml-rf {options} --json")
    assert (lasso["options"]["trees"], forest["options"]["trees"]) == (None, 5)
    assert "1,200 used" in estimate(table, f"{OLS} --repeats 3")


@pytest.mark.parametrize("options", ["--cluster a --cluster b", "--outcome x", "--seed 0 --seed 1"])
def test_a_repeated_option_is_an_error(estimate, table, capsys, options):
    with pytest.raises(SystemExit):
        estimate(table, options)
    assert "given more than once" in capsys.readouterr().err
