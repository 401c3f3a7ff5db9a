import numpy as np
import pytest
from scipy import stats

from dmlsweep import designs, estimators
from dmlsweep.report import published

NOISE = stats.norm.ppf((np.arange(200) + 0.5) / 200)


def estimator(name, method, **options):
    return {"name": name, "method": method} | estimators.built_in_method(method, options).options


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
    assert rows.loc["dsl", "verdict"] == published.AGREES
    assert "folds=2, pooling=average" in rows.loc["dml-rf", "reason"]
    assert rows.loc["selected-dsl", "reason"] == "the study does not run this method"


@pytest.mark.parametrize("change", [{"theta": 1}, {"n": 501}, {"noise_distribution": "laplace"}])
def test_another_scenario_matches_nothing(study, change):
    assert study([estimator("dsl", "dsl")], NOISE, **change).published.empty


def test_we_trim_where_the_paper_trims_whatever_the_study_does(study):
    errors = np.r_[0.027 + 0.1 * NOISE[:-1], 138]
    rows = study([estimator("dsl", "dsl")], errors, n=100, p=100, trim=0).published
    raw, trimmed = rows[rows["method"] == "dsl"].itertuples()
    assert "trims" in raw.reason
    assert trimmed.bias == pytest.approx(stats.trim_mean(errors, 0.01))


def test_only_tuned_learners_are_credited_with_being_closer(study):
    listed = [estimator(settings, "dsl", settings=settings) for settings in ("tuned", "published")]
    rows = study(listed, 0.1 * NOISE, n=500, p=1000, treatment="binary").published
    verdicts = rows.dropna(subset="z").set_index("estimator")["verdict"].to_dict()
    assert verdicts == {"tuned": published.CLOSER, "published": published.DIFFERS}


def test_faulty_rows_are_listed_with_their_reason(study):
    rows = study([estimator("dsl", "dsl")], NOISE, n=500, p=10000).published
    assert set(rows["reason"]) == {published.FAULTS["wrong-n"]}
    assert len(rows) == 4


def test_expansions_match_their_own_panel(study):
    listed = [estimator("ds", "double-selection", expand="squares"), estimator("o", "oracle-ols")]
    rows = study(listed, 0.1 * NOISE, design="raina2024").published.dropna(subset="z")
    assert list(rows.loc[rows["estimator"] == "ds", "published_sd"]) == [0.0866]
    assert list(rows.loc[rows["estimator"] == "o", "table"]) == [4, 4, 4]


def test_dsl_plus_is_set_beside_the_published_dsl(study):
    analysis = study(["dsl-plus"], 0.1 * NOISE, n=500, p=1000, treatment="binary")
    rows = published.improvement(analysis.results, analysis.summary)
    assert list(rows["published_bias"]) == [-0.077, -0.0805]
    assert set(rows["verdict"]) == {"less biased"}
