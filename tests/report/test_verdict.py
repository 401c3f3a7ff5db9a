import numpy as np
import pytest
from scipy import stats

from dmlsweep.report import prefixes, verdict

COUNT = 400
NOISE = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(COUNT) + 0.5) / COUNT))


def cell(errors, se=1.0, **columns):
    return {"estimate": 0.5 + errors, "se": se} | columns


@pytest.fixture
def judge(analyse):
    return lambda cells: analyse(estimators=cells, draw=lambda _, name, *__: cells[name])


def standings(analysis):
    return dict(zip(analysis.ranked["label"], analysis.ranked["standing"], strict=True))


def test_the_best_keeps_its_coverage_and_is_no_oracle(judge):
    analysis = judge(
        {
            "oracle-ols": cell(0.5 * NOISE),
            "overconfident": cell(0.8 * NOISE, se=0.4),
            # 2% worse on every draw: clear in pairs, though far inside either RMSE's own error.
            "slightly-worse": cell(1.02 * NOISE),
            "good": cell(NOISE),
            "as-good": cell(1.02 * NOISE[::-1]),
            "once-wild": cell(np.r_[138, NOISE[1:]]),
        }
    )
    assert standings(analysis) == {
        "oracle-ols": verdict.LIMIT,
        "overconfident": verdict.UNDERCOVERS,
        "slightly-worse": verdict.BEHIND,
        "good": verdict.BEST,
        "as-good": verdict.TIED,
        "once-wild": verdict.BEHIND,
    }
    text = " ".join(verdict.headline(analysis.ranked))
    assert text.startswith("good has the lowest RMSE")
    assert "lead over as-good is within" in text
    assert "oracle" not in text
    assert not verdict.caution(analysis.ranked)


def test_failing_on_the_hard_draws_wins_nothing(judge):
    hard = np.abs(NOISE) > 1
    shirker = cell(np.where(hard, np.nan, NOISE), status=np.where(hard, "failed", "ok"))
    found = standings(judge({"shirker": shirker, "honest": cell(NOISE)}))
    assert found == {"shirker": verdict.UNDERCOVERS, "honest": verdict.BEST}


def test_a_short_run_of_easy_draws_wins_nothing(judge):
    easy_first = NOISE[np.argsort(np.abs(NOISE))]
    cells = {"two": cell(NOISE[:2] / 99), "short": cell(2 * easy_first[:30])}
    found = standings(judge(cells | {"long": cell(easy_first)}))
    assert found == {"two": verdict.UNJUDGED, "short": verdict.BEHIND, "long": verdict.BEST}


def test_nothing_is_recommended_without_grounds(judge):
    for cells, expected in (
        ({"a": cell(NOISE + 2), "oracle-ols": cell(NOISE)}, "none is recommended"),
        ({"a": cell(NOISE[:1])}, "No estimator can be judged"),
        ({"a": cell(NOISE, se=np.nan)}, "No estimator can be judged"),
    ):
        assert expected in verdict.headline(judge(cells).ranked)[0]
    assert "as few as 8" in verdict.caution(judge({"a": cell(NOISE[:8])}).ranked)


def test_differences_from_the_oracle_are_those_of_a_paired_t_test(judge):
    ours = (NOISE + 0.02 + 0.1 * NOISE[::-1])[:300]
    analysis = judge({"a": cell(ours), "oracle-ols": cell(NOISE)})
    (row,) = verdict.against_oracle(analysis.results, analysis.summary).itertuples()
    assert row.pairs == 300
    expected = stats.ttest_rel(ours, NOISE[:300]).statistic
    assert row.difference / row.difference_mcse == pytest.approx(expected)
    expected = stats.ttest_rel(ours**2, NOISE[:300] ** 2).statistic
    assert row.excess_mse / row.excess_mse_mcse == pytest.approx(expected)


def test_prefixes_are_the_first_replications(judge):
    errors = NOISE / 100 + (np.arange(COUNT) < 10)
    run = judge({"a": cell(errors)}).prefixes
    assert list(run["first"]) == [10, 20, 30, 50, 100, 200, 300, 400]
    assert list(run["bias"]) == pytest.approx([errors[:size].mean() for size in run["first"]])
    # The mean is 10 / R and the SD 0.156, so only from 300 is it within 0.0156 of 10 / 400.
    (row,) = prefixes.sufficient(run).itertuples()
    assert (row.bias_settles, row.median_bias_settles) == (300, 30)
