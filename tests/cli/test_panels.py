"""Panels as people bring them: the effects are absorbed, or the refusal shows the way on."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from dmlsweep.cli import main
from dmlsweep.designs import coded_table

OLS = "--method naive-ols"


def staggered(units=40, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(10 * units), 10)
    start, x = rng.integers(3, 14, units)[unit], rng.normal(size=len(unit))
    y = (year >= start) + start / 4 + year / 5 + x + rng.normal(size=len(unit))
    return pd.DataFrame(
        {"unit": unit, "year": 2000 + year, "x": x, "d": 1 * (year >= start), "y": y}
    )


def two_way(table):
    return smf.ols("y ~ d + x + C(unit) + C(year)", table).fit().params.d


@pytest.mark.parametrize(
    "options",
    [
        "--categorical unit,year --cluster unit --controls unit,year,x",
        "--absorb unit,year --cluster unit",
        "--absorb unit --categorical year",
        "--categorical unit,year",
    ],
)
def test_a_panels_unit_and_period_are_absorbed(estimate, options):
    table = staggered()
    plus, ols = estimate(table, f"--method dsl-plus,naive-ols --repeats 1 {options} --json")
    assert (ols["absorbed"], ols["controls"]) == (["unit", "year"], ["x"])
    assert ols["estimate"] == pytest.approx(two_way(table))
    assert plus["estimate"] == pytest.approx(ols["estimate"], abs=ols["se"] / 2)
    assert plus["se"] < 1.3 * ols["se"]


def test_named_units_are_absorbed_beside_numbered_years(estimate):
    table = staggered().assign(unit=lambda rows: "u" + rows.unit.astype(str))
    (found,) = estimate(table, f"{OLS} --json")
    assert (found["absorbed"], found["controls"]) == (["unit"], ["year", "x"])


def test_a_control_of_the_period_is_left_to_its_effects(estimate):
    table = staggered().assign(late=lambda rows: rows.year > 2004)
    (found,) = estimate(table, f"{OLS} --absorb unit,year --json")
    assert found["left_out"] == {"late": "absorbed by year"}


def test_staggered_adoption_is_pointed_to_the_att(estimate):
    table, options = staggered(), f"{OLS} --absorb unit,year"
    assert re.search(
        r"assumes one effect.*% of the .* negative.*--estimand att", estimate(table, options)
    )
    at_once = table.assign(d=1 * ((table.unit < 20) & (table.year > 2004)))
    assert "assumes one effect" not in estimate(at_once, options)


@pytest.mark.parametrize("options", ["--categorical unit", "--controls unit,x"])
def test_a_cluster_that_is_a_control_is_absorbed_at_any_size(estimate, options):
    rng, unit = np.random.default_rng(0), np.arange(7500) // 3
    effects, (x, u, v) = rng.normal(size=2500)[unit], rng.normal(size=(3, 7500))
    table = pd.DataFrame({"y": (effects + v) / 2 + effects + x + u, "d": effects + v, "x": x})
    within = table - table.groupby(unit).transform("mean")
    table["unit"] = unit
    (found,) = estimate(table, f"{OLS} --cluster unit {options} --json")
    assert found["estimate"] == pytest.approx(smf.ols("y ~ d + x", within).fit().params.d)
    assert "clusters of 'unit' are absorbed" in found["notes"][0]


def test_clusters_that_were_treated_as_a_whole_are_not_absorbed(estimate):
    table = staggered().assign(d=lambda rows: rows.unit % 2)
    (found,) = estimate(table, f"{OLS} --cluster unit --categorical unit --json")
    assert found["estimate"] == pytest.approx(smf.ols("y ~ d + x + year", table).fit().params.d)
    assert "neither absorbed nor a control" in found["notes"][0]
    assert "never varies within a level of 'unit'" in estimate(table, "--absorb unit", status=1)


def test_absorbed_effects_that_reproduce_the_treatment_are_named(estimate):
    table = staggered().assign(d=lambda rows: rows.unit % 7 + rows.year**2 % 11)
    assert "follows from 'unit', 'year'." in estimate(table, "--absorb unit,year", status=1)
    table["d"] += table.x
    assert "follows from 'x', 'unit', 'year'." in estimate(table, "--absorb unit,year", status=1)


def test_two_groups_before_and_after(estimate):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(200, 2)), columns=["group", "after"])
    table["d"] = table.group * table.after
    table["y"] = table.sum(axis=1) + rng.normal(size=200)
    assert "--absorb group,after" in estimate(table, status=1)
    expected = smf.ols("y ~ group * after", table).fit().params["group:after"]
    for options in ("--absorb group,after", "--categorical group,after", OLS):
        assert estimate(table, f"{options} --json")[0]["estimate"] == pytest.approx(expected)


def test_rows_numbered_in_the_order_of_their_treatment(estimate):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.integers(4, size=400), "d": rng.integers(2, size=400)})
    table = table.assign(y=table.d + rng.normal(size=400)).sort_values(["site", "d"])
    table["id"] = range(400)
    assert re.search("follows from 'id'.*exclude it", estimate(table, status=1))


def test_rows_without_a_cluster_are_dropped_when_asked(estimate):
    table = staggered().assign(unit=lambda rows: rows.unit.mask(rows.index < 2))
    assert "--missing drop" in estimate(table, f"{OLS} --cluster unit", status=1)
    text = estimate(table, f"{OLS} --cluster unit --missing drop")
    assert "398 used; 2 dropped for a missing value Missing unit: 2" in text


def test_calibrate_keeps_the_effects_as_dummies(estimate):
    staggered().to_csv("table.csv", index=False)
    options = "--outcome y --treatment d --categorical unit,year --cluster unit --theta 1"
    assert main(["calibrate", "table.csv", *options.split()]) == 0
    assert coded_table.read(Path("calibrated.npz")).p == 1 + 40 + 10


def test_a_well_predicted_binary_treatment_stays_near_least_squares(estimate):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(80, 8))).add_prefix("x")
    table["d"] = 1 * (2 * table.x0 + table.x1 + rng.normal(size=80) > 0)
    table["y"] = table.d + table.x0 + rng.normal(size=80)
    plus, ols = estimate(table, "--method dsl-plus,naive-ols --repeats 2 --json")
    assert plus["estimate"] == pytest.approx(ols["estimate"], abs=ols["se"])
    assert plus["se"] < 1.5 * ols["se"]
