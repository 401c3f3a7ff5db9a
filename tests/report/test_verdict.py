"""Standings, the advice that follows from them, and paired differences."""

import numpy as np
import pytest
from scipy import stats

from dmlsweep.report import headline, paired, prefixes, verdict

COUNT = 400
NOISE = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(COUNT) + 0.5) / COUNT))


def cell(errors, se=1.0, **columns):
    return {"estimate": 0.5 + errors, "se": se} | columns


@pytest.fixture
def judge(analyse):
    def run(cells, **settings):
        settings = {"estimators": cells} | settings
        return analyse(draw=lambda _, name, *__: cells[name], **settings)

    return run


def sentences(analysis, estimand="theta"):
    return headline.sentences_by_estimand(analysis.ranked, analysis.titles)[estimand]


def standings(analysis):
    return dict(zip(analysis.ranked["series"], analysis.ranked["standing"], strict=True))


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
        "oracle-ols": verdict.ORACLE,
        "overconfident": verdict.UNDERCOVERS,
        "slightly-worse": verdict.BEHIND,
        "good": verdict.BEST,
        "as-good": verdict.TIED,
        "once-wild": verdict.BEHIND,
    }
    text = " ".join(sentences(analysis))
    assert text.startswith("good has the lowest RMSE")
    assert "lead over as-good is within" in text
    assert "oracle" not in text
    assert not headline.caution(analysis.ranked)


@pytest.mark.parametrize(
    "se",
    [1000.0, np.where(np.arange(COUNT) % 5, 0.9, 1000), 1.7],
    ids=["always-huge", "huge-in-a-fifth", "inflated-past-another"],
)
def test_long_intervals_win_nothing(judge, se):
    analysis = judge({"padded": cell(0.9 * NOISE, se=se), "honest": cell(NOISE)})
    assert standings(analysis) == {"padded": verdict.WIDE, "honest": verdict.BEST}
    assert sentences(analysis)[0].startswith("honest has")
    assert "Wide intervals set aside padded." in sentences(analysis)


@pytest.mark.parametrize("count", [3, COUNT])
def test_long_intervals_do_not_win_even_if_nothing_else_covers(judge, count):
    cells = {"padded": cell(NOISE[:count], se=1000.0), "short": cell(NOISE[:count] + 9)}
    assert "none is recommended" in sentences(judge(cells))[0]


def test_a_better_estimate_with_the_same_interval_is_not_set_aside(judge):
    standing = standings(judge({"modest": cell(NOISE / 5), "plain": cell(NOISE)}))
    assert standing == {"modest": verdict.BEST, "plain": verdict.BEHIND}


def test_honest_intervals_are_not_called_wide(judge):
    samples = np.random.default_rng(1).normal(0.5, 1, (COUNT, 4))
    lower, upper = stats.ttest_1samp(samples, 0, axis=1).confidence_interval()
    exact = {"estimate": samples.mean(axis=1), "ci_lower": lower, "ci_upper": upper}
    assert standings(judge({"t": exact})) == {"t": verdict.BEST}
    half_width = np.where(np.arange(COUNT) % 25, 1.96, np.inf)
    robust = cell(NOISE, ci_lower=0.5 + NOISE - half_width, ci_upper=0.5 + NOISE + half_width)
    standing = standings(judge({"seldom-unbounded": robust, "wald": cell(1.01 * NOISE)}))
    assert standing["seldom-unbounded"] == verdict.BEST


def test_coverage_is_judged_at_the_studys_level(judge):
    analysis = judge({"a": cell(NOISE), "b": cell(NOISE, se=0.8)}, level=0.8)
    assert standings(analysis) == {"a": verdict.BEST, "b": verdict.UNDERCOVERS}


def test_an_oracle_is_declared_and_not_guessed_from_its_name(judge):
    listed = ["f.py:oracle_free", {"method": "f.py:informed", "oracle": True}]
    cells = {"f.py:oracle_free": cell(NOISE), "f.py:informed": cell(NOISE / 2)}
    assert list(standings(judge(cells, estimators=listed)).values()) == [
        verdict.BEST,
        verdict.ORACLE,
    ]


def test_the_advice_names_where_it_fails(analyse):
    def draw(parameters, name, *_):
        bias, se = {1: (0, 0.4), 2: (-0.116, 0.4), 3: (0, 0.2), 4: (0.01, 0.4)}[parameters["p"]]
        return cell(0.4 * NOISE + bias + 2 * (name == "b"), se=se)

    analysis = analyse(grids=[{"design": "d", "p": [1, 2, 3, 4]}], estimators="ab", draw=draw)
    assert "largest bias of a is -0.12, 23% of the effect, at p=2." in sentences(analysis)[-1]
    assert sentences(analysis)[-2] == (
        "The advice to use a fails in 2 scenarios: "
        "p=3 (coverage 68%); p=2 (bias -0.12, 23% of the effect)."
    )


def test_an_estimate_too_large_to_square_is_never_the_best(judge):
    with np.errstate(all="ignore"):
        analysis = judge({"huge": cell(np.r_[1e308, NOISE[1:]]), "plain": cell(NOISE)})
    assert standings(analysis) == {"huge": verdict.BEHIND, "plain": verdict.BEST}


def test_an_accurate_estimator_without_intervals_is_mentioned(judge):
    analysis = judge({"point": cell(NOISE / 2, se=np.nan), "plain": cell(NOISE)})
    assert standings(analysis) == {"point": verdict.UNJUDGED, "plain": verdict.BEST}
    assert sentences(analysis)[-1].startswith("point gives no interval")


def test_each_estimand_has_its_own_winner_and_one_without_a_truth_has_none(judge):
    def both(ate, att):
        errors = {"ate": ate * NOISE, "att": att * NOISE}
        unknown = cell(NOISE, estimand="other", theta=np.nan)
        return [*(cell(e, se=e.std(), estimand=name) for name, e in errors.items()), unknown]

    analysis = judge({"a": both(1, 0.2), "b": both(1.2, 0.15)})
    assert sentences(analysis, "ate")[0].startswith("a has")
    assert sentences(analysis, "att")[0].startswith("b has")
    assert sentences(analysis, "other")[0].startswith("No estimator can be judged")


def test_failing_on_the_hard_draws_wins_nothing(judge):
    hard = np.abs(NOISE) > 1
    shirker = cell(np.where(hard, np.nan, NOISE), status=np.where(hard, "failed", "ok"))
    standing = standings(judge({"shirker": shirker, "honest": cell(NOISE)}))
    assert standing == {"shirker": verdict.UNDERCOVERS, "honest": verdict.BEST}


def test_a_short_run_of_easy_draws_wins_nothing(judge):
    easy_first = NOISE[np.argsort(np.abs(NOISE))]
    cells = {"two": cell(NOISE[:2] / 99), "short": cell(2 * easy_first[:30])}
    standing = standings(judge(cells | {"long": cell(easy_first)}))
    assert standing == {"two": verdict.UNJUDGED, "short": verdict.BEHIND, "long": verdict.BEST}


def test_nothing_is_recommended_without_grounds(judge):
    for cells, expected in (
        ({"a": cell(NOISE + 2), "oracle-ols": cell(NOISE)}, "none is recommended"),
        ({"a": cell(NOISE[:1])}, "No estimator can be judged"),
        ({"a": cell(NOISE, se=np.nan)}, "No estimator can be judged"),
    ):
        assert expected in sentences(judge(cells))[0]
    assert "as few as 8" in headline.caution(judge({"a": cell(NOISE[:8])}).ranked)


def test_differences_from_the_oracle_are_those_of_a_paired_t_test(judge):
    ours = (NOISE + 0.02 + 0.1 * NOISE[::-1])[:300]
    analysis = judge({"a": cell(ours), "oracle-ols": cell(NOISE)})
    (row,) = paired.against_oracle(analysis.results, analysis.summary).itertuples()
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
    (row,) = prefixes.replications_needed(run).itertuples()
    assert (row.bias_settles, row.median_bias_settles) == (300, 30)


def test_the_headline_does_not_count_scenarios_that_an_estimator_never_ran_in(judge):
    design = {"design": "mine.py:make"}
    grids = [design | {"n": [1, 2], "estimators": ["a"]}, design | {"n": 3, "estimators": ["b"]}]
    analysis = judge({"a": cell(NOISE), "b": cell(NOISE)}, grids=grids)
    assert "2 of the 2 scenarios in which it was judged, out of 3" in sentences(analysis)[0]
