"""Matching a study's cells with published rows, and the tests of their differences."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmlsweep import designs
from dmlsweep.estimators import registry
from dmlsweep.report.papers import comparison
from dmlsweep.report.papers import settings as papers

NOISE = stats.norm.ppf((np.arange(200) + 0.5) / 200)


def estimator(name, method, **options):
    return {"name": name, "method": method} | registry.built_in_method(method, options).options


@pytest.fixture
def study(analyse):
    def run(listed, errors, design="alanazi2022", trim=0.01, **parameters):
        return analyse(
            grids=[{"design": design} | designs.built_in_design(design, parameters).parameters],
            estimators=listed,
            draw=lambda *_: {"estimate": 0.5 + errors, "se": 0.1},
            trim=trim,
        )

    return run


def test_rows_match_by_method_and_options_and_not_by_name(study):
    listed = [
        estimator("mine", "dsl"),
        estimator("dsl", "dml-rf"),
        estimator("linear", "dsl", learners=["glm"]),
        estimator("other-score", "dsl", score="instrumented"),
    ]
    errors = 0.01 + 0.05 * NOISE
    rows = study(listed, errors, n=500, p=100).published.set_index("method")
    assert rows.loc["dsl", "estimator"] == "mine"
    # Table 8 of the dissertation: bias 0.0055 and SD 0.0452 in 504 replications.
    expected = (0.01 - 0.0055) / np.hypot(0.0452 / np.sqrt(504), stats.sem(errors))
    assert rows.loc["dsl", "z"] == pytest.approx(expected)
    assert rows.loc["dsl", "verdict"] == comparison.AGREES
    assert "folds=2, pooling=average" in rows.loc["dml-rf", "reason"]
    assert (
        rows.loc["selected-dsl", "reason"] == "the study does not run this method on this scenario"
    )


@pytest.mark.parametrize("change", [{"theta": 1}, {"n": 501}, {"noise_distribution": "laplace"}])
def test_another_scenario_matches_nothing(study, change):
    assert study([estimator("dsl", "dsl")], NOISE, **change).published.empty


def test_a_parameter_that_the_paper_lacks_must_not_be_set(study):
    analysis = study([estimator("dsl", "dsl")], NOISE)
    (entry,) = analysis.results.study["scenarios"]
    later = entry | {"parameters": entry["parameters"] | {"later": 1}}
    for scenario, matches in ((entry["scenario"], True), (entry["scenario"] + " later=1", False)):
        changed = analysis.results.study | {"scenarios": [later | {"scenario": scenario}]}
        results = replace(analysis.results, study=changed)
        assert any(papers.published_rows("alanazi2022", results)) == matches


def test_an_option_that_the_paper_lacks_must_not_be_changed(study):
    listed = [
        estimator("default", "dsl") | {"later": 1},
        estimator("changed", "dsl") | {"later": 2, "defaults_changed": {"later": 2}},
        estimator("naive", "naive-ml"),
    ]
    compared = study(listed, NOISE, n=500, p=20).published.dropna(subset="z")
    assert sorted(compared["estimator"]) == ["default", "naive"]


def test_the_right_mean_with_the_wrong_spread_does_not_agree(study):
    errors = 0.0055 + 0.06 * NOISE
    (row,) = (
        study([estimator("dsl", "dsl")], errors, n=500, p=100)
        .published.dropna(subset="z")
        .itertuples()
    )
    assert row.verdict == comparison.SD_DIFFERS
    p_value = stats.f.sf(errors.var(ddof=1) / 0.0452**2, 199, 503)
    assert row.sd_z == pytest.approx(stats.norm.isf(p_value))
    assert stats.f.sf((1 + row.sd_detectable / 0.0452) ** 2, 199, 503) == pytest.approx(
        stats.norm.sf(3)
    )
    assert not row.tells_from_zero


@pytest.mark.parametrize("share, verdict", [(0.99, comparison.AGREES), (1.01, comparison.DIFFERS)])
def test_the_detectable_difference_is_where_the_verdict_turns(study, share, verdict):
    def row(shift):
        rows = study([estimator("dsl", "dsl")], 0.0055 + shift + 0.045 * NOISE, n=500, p=100)
        return rows.published.dropna(subset="z").iloc[0]

    assert row(share * row(0)["bias_detectable"])["verdict"] == verdict


def test_rainas_rlasso_rows_are_compared(study):
    listed = [estimator(e, "dml-rlasso", expand=e) for e in ("squares", "interactions", "both")]
    rows = study(listed, 0.1 * NOISE, design="raina2024").published.dropna(subset="z")
    assert sorted(rows["published_bias"]) == [0.1979, 0.2445, 0.2525]


def test_we_trim_where_the_paper_trims_whatever_the_study_does(study):
    errors = np.r_[0.027 + 0.1 * NOISE[:-1], 138]
    rows = study([estimator("dsl", "dsl")], errors, n=100, p=100, trim=0).published
    raw, trimmed = rows[rows["method"] == "dsl"].itertuples()
    assert "trimmed" in raw.reason
    assert trimmed.bias == pytest.approx(stats.trim_mean(errors, 0.01))


def test_only_tuned_learners_are_credited_with_being_closer(study):
    listed = [estimator(settings, "dsl", settings=settings) for settings in ("tuned", "published")]
    rows = study(listed, 0.1 * NOISE, n=500, p=1000, treatment="binary").published
    verdicts = rows.dropna(subset="z").set_index("estimator")["verdict"].to_dict()
    assert verdicts == {"tuned": comparison.CLOSER, "published": comparison.DIFFERS}


def test_faulty_rows_are_listed_with_their_reason(study):
    rows = study([estimator("dsl", "dsl")], NOISE, n=500, p=10000).published
    assert set(rows["reason"]) == {papers.FAULTS["wrong-n"]}
    assert len(rows) == 4


def test_expansions_match_their_own_panel(study):
    listed = [estimator("ds", "double-selection", expand="squares"), estimator("o", "oracle-ols")]
    rows = study(listed, 0.1 * NOISE, design="raina2024").published.dropna(subset="z")
    assert list(rows.loc[rows["estimator"] == "ds", "published_sd"]) == [0.0866]
    assert list(rows.loc[rows["estimator"] == "o", "table"]) == [4, 4, 4]


def test_dsl_plus_is_compared_with_the_published_dsl(study):
    analysis = study(["dsl-plus"], 0.1 * NOISE, n=500, p=1000, treatment="binary")
    rows = comparison.compare_dsl_plus(analysis.results, analysis.summary)
    assert list(rows["published_bias"]) == [-0.077, -0.0805]
    assert set(rows["verdict"]) == {"less biased"}
    analysis = study(["dsl-plus"], 0.1 * NOISE - 0.058, n=500, p=1000, treatment="binary")
    rows = comparison.compare_dsl_plus(analysis.results, analysis.summary)
    assert rows["z"].between(-3, -2).all()
    assert set(rows["verdict"]) == {"within error"}


def test_the_counts_in_the_manual_follow_from_the_recorded_run():
    docs = Path(__file__).parents[3] / "docs"
    keys = ["treatment", "n", "p", "method", "score"]
    ours = pd.read_csv(docs / "alanazi2022-summary.csv").rename(columns={"estimator": "method"})
    ours = ours.set_index(keys).sort_index()
    theirs = pd.read_csv(Path(papers.__file__).with_name("transcribed") / "alanazi2022.csv")
    statistics = []
    for row in theirs[theirs["fault"].isna() & theirs["sd"].notna()].to_dict("records"):
        cell = ours.loc[tuple(row[key] for key in keys)].copy()
        if row["trimmed"] and cell["replications"] >= 100:
            cell["sd"] *= stats.truncnorm.std(*stats.norm.ppf([0.01, 0.99]))
        statistics.append(comparison.differences(row, cell))
    statistics = pd.DataFrame(statistics)
    means, sds = ((statistics[z].abs() <= comparison.BAND).sum() for z in ("z", "sd_z"))
    text = " ".join((docs / "reproduction.md").read_text(encoding="utf-8").split())
    assert (
        f"Of the {len(statistics)} usable published rows, {means} means and {sds} SDs agree" in text
    )
    assert f"{statistics['tells_from_zero'].sum()} comparisons" in text
