"""The measures and their Monte Carlo SEs, against rsimsum, SciPy and simulation."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmlsweep.errors import InputError
from dmlsweep.report import write_summary

REFERENCE = Path(__file__).with_name("reference")
RSIMSUM = {
    "bias": "bias",
    "empse": "sd",
    "mse": "mse",
    "modelse": "model_se",
    "relerror": "model_se_error",
    "cover": "coverage",
    "becover": "be_coverage",
    "power": "power",
}


@pytest.fixture
def summary_of(make_results):
    def summarise(cells, trimmed=False, **settings):
        folder = make_results(estimators=cells, draw=lambda _, name, *__: cells[name], **settings)
        write_summary(folder)
        summary = pd.read_parquet(folder / "summary.parquet")
        return summary[summary["trimmed"] == trimmed].set_index("estimator")

    return summarise


@pytest.mark.parametrize("failures", [0, 7])
def test_measures_equal_those_of_rsimsum_whatever_else_failed(summary_of, failures):
    failed = pd.DataFrame({"status": ["failed"] * failures}, dtype=str)
    cells = {
        name: pd.concat([rows[["estimate", "se"]].assign(status="ok"), failed]).to_dict("list")
        for name, rows in pd.read_csv(REFERENCE / "measures_input.csv").groupby("estimator")
    }
    summary = summary_of(cells)
    for row in pd.read_csv(REFERENCE / "measures_rsimsum.csv").itertuples():
        ours = summary.loc[row.estimator, [RSIMSUM[row.stat], f"{RSIMSUM[row.stat]}_mcse"]]
        assert list(ours) == pytest.approx([row.est, row.mcse], rel=1e-10), row
    assert list(summary["failed"]) == [failures] * 2
    assert list(summary["replications"]) == [60, 60]


def test_trimming_follows_scipy_with_unequal_counts(summary_of):
    rng = np.random.default_rng(0)
    cells = {f"r{n}": {"estimate": rng.standard_t(2, n), "se": 1.0} for n in (99, 100, 299, 504)}
    raw = summary_of(cells)
    trimmed = summary_of(cells, trimmed=True)
    assert list(trimmed["dropped"]) == [0, 2, 4, 10]
    for name, cell in cells.items():
        kept = stats.trimboth(cell["estimate"], 0.01)
        assert trimmed.loc[name, "replications"] == len(kept)
        assert trimmed.loc[name, "mean"] == pytest.approx(stats.trim_mean(cell["estimate"], 0.01))
        assert trimmed.loc[name, "variance"] == pytest.approx(kept.var(ddof=1))
        assert raw.loc[name, "median_bias"] == pytest.approx(np.median(cell["estimate"]) - 0.5)
    intervals = ["coverage", "rejection", "power", "model_se_error", "be_coverage"]
    pd.testing.assert_frame_equal(raw[intervals], trimmed[intervals])


@pytest.mark.parametrize("trimmed", [False, True])
def test_monte_carlo_errors_match_the_spread_across_studies(summary_of, trimmed):
    rng = np.random.default_rng(3)
    cells = {str(i): {"estimate": rng.normal(0.6, 0.2, 200), "se": 0.2} for i in range(400)}
    summary = summary_of(cells, trimmed, trim=0.1)
    names = ["bias", "median_bias"]
    if not trimmed:
        names += ["variance", "rmse", "rejection"]
    for name in names:
        assert summary[f"{name}_mcse"].mean() == pytest.approx(summary[name].std(), rel=0.1), name


def test_cells_with_one_estimate_or_none(summary_of):
    summary = summary_of(
        {
            "one": {"estimate": [0.7], "se": 0.05},
            "infeasible": {"estimate": [np.nan] * 3, "status": "infeasible"},
            "waiting": {"estimate": []},
            "overflow": {"estimate": [0.4, np.inf, 0.6], "se": [1, 1, np.nan]},
        }
    )
    one = summary.loc["one"]
    assert [one["bias"], one["rmse"], one["coverage"]] == pytest.approx([0.2, 0.2, 0])
    assert one[["sd", *(name for name in summary if name.endswith("_mcse"))]].isna().all()
    counts = summary[["replications", "failed", "infeasible"]].to_numpy().tolist()
    assert counts == [[1, 0, 0], [0, 0, 3], [0, 0, 0], [2, 1, 0]]
    assert summary.loc[["infeasible", "waiting"], ["bias", "coverage"]].isna().all(axis=None)
    assert summary.loc["overflow", "coverage"] == 1


def test_an_effect_that_varies_or_is_unknown(summary_of):
    theta = np.arange(50.0)
    summary = summary_of(
        {
            "varies": {"theta": theta, "estimate": theta + 0.25, "se": 1.0},
            "unknown": {"theta": np.nan, "estimate": theta, "se": 1.0},
        }
    )
    assert list(summary.loc["varies", ["bias", "sd", "coverage"]]) == [0.25, 0, 1]
    assert summary.loc["unknown", ["bias", "rmse", "coverage"]].isna().all()
    assert summary.loc["unknown", "sd"] == pytest.approx(theta.std(ddof=1))


def test_coverage_power_and_length_come_from_the_stored_interval(summary_of):
    samples = np.random.default_rng(5).normal(0.5, 1, (4000, 5))
    tests = stats.ttest_1samp(samples, 0, axis=1)
    lower, upper = tests.confidence_interval(0.9)
    exact = {"estimate": samples.mean(axis=1), "ci_lower": lower, "ci_upper": upper}
    normal = {"estimate": exact["estimate"], "se": stats.sem(samples, axis=1)}
    summary = summary_of({"exact": exact, "normal": normal}, level=0.9)
    row = summary.loc["exact"]
    assert row["coverage"] == np.mean(stats.ttest_1samp(samples, 0.5, axis=1).pvalue >= 0.1)
    assert (
        summary.loc["normal", "coverage"] + 0.05 < row["coverage"] == pytest.approx(0.9, abs=0.015)
    )
    assert row["power"] == np.mean(tests.pvalue < 0.1)
    expected = [np.mean(upper - lower), stats.sem(upper - lower), np.median(upper - lower), 0]
    measures = ["length", "length_mcse", "median_length", "unbounded"]
    assert list(row[measures]) == pytest.approx(expected)
    assert np.isnan(row["model_se"])


def test_unbounded_sets_and_two_rays(summary_of):
    columns = {
        "ci_lower": [0.2, 0.6, -1, -np.inf, -np.inf],
        "gap_lower": [np.nan, np.nan, np.nan, -1, -1],
        "gap_upper": [np.nan, np.nan, np.nan, 1, 0.2],
        "ci_upper": [1, 1, 1, np.inf, np.inf],
    }
    row = summary_of({"rays": {"estimate": [0.7] * 5} | columns}).loc["rays"]
    measures = ["coverage", "power", "unbounded", "length", "median_length"]
    assert list(row[measures]) == [0.6, 0.8, 0.4, np.inf, 2]
    assert np.isnan(row["length_mcse"])


def test_an_estimator_without_intervals_keeps_its_accuracy(summary_of):
    row = summary_of({"point": {"estimate": [0.4, 0.8]}}).loc["point"]
    assert [row["bias"], row["intervals"]] == pytest.approx([0.1, 0])
    assert row[["coverage", "power", "length", "unbounded", "model_se"]].isna().all()


def test_extras_and_varied_options_become_columns(make_results):
    steps = np.array([1, 2, np.nan, 6])
    extras = {"steps": steps, "bias": 7.0, "steps_mcse": 9.0}
    folder = make_results(
        estimators=[{"method": "a", "vary": {"folds": [2, 5]}}, "b"],
        draw=lambda _, name, *__: {"estimate": [0.5] * 4} | (extras if name != "b" else {}),
    )
    write_summary(folder)
    summary = pd.read_parquet(folder / "summary.parquet").query("not trimmed")
    np.testing.assert_array_equal(summary["folds"], [2, 5, np.nan])
    measures = ["steps", "steps_mcse", "bias", "extra_bias", "extra_steps_mcse"]
    expected = [3, stats.sem([1, 2, 6]), 0, 7, 9]
    assert list(summary.iloc[0][measures]) == pytest.approx(expected)
    assert np.isnan(summary.iloc[2]["steps"])


def test_tables_of_the_first_release_give_the_same_summary(make_results):
    listed = [{"method": "dsl", "score": ["s", "t"]}, "oracle-ols"]
    summaries = []
    for first_release in (True, False):
        write_summary(folder := make_results(estimators=listed, first_release=first_release))
        summaries.append(pd.read_parquet(folder / "summary.parquet"))
    pd.testing.assert_frame_equal(*summaries)
    assert summaries[0]["coverage"].between(0.9, 1).all()


def test_parameters_keep_their_values_and_never_shadow_a_measure(make_results):
    grids = [{"design": "a.py:f", "sd": 7, "k": 1}, {"design": "b.py:f", "k": "=1+1", "-x": -2}]
    folder = make_results(grids=grids, estimators=["@a"])
    write_summary(folder)
    summary = pd.read_parquet(folder / "summary.parquet")
    assert summary["parameter_sd"][0] == 7
    assert summary["sd"].max() < 1
    assert list(summary["k"]) == ["1", "1", "=1+1", "=1+1"]
    last = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))[-1]
    assert (last["estimator"], last["k"], float(last["'-x"])) == ("'@a", "'=1+1", -2)


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"study\.json does not exist"):
        write_summary(tmp_path)
