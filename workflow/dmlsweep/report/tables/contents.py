"""The tables that a report holds."""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from dmlsweep.report import advice, prefixes, verdict
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.collected import EXTRA
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import HEADINGS, mcse_of
from dmlsweep.report.papers import comparison
from dmlsweep.report.tables import compact, records
from dmlsweep.report.tables.table import CELL, Table, of_cells

_COUNTED = CELL | {"replications": "Replications"}
_MCSE = "Monte Carlo SEs are in parentheses."
# The most values of a parameter that the overview spreads over its columns.
_SPREAD = 6


def tables(analysis: Analysis) -> list[Table]:
    makers = (_answer, _overview, _measures, _extras, _published, *records.MAKERS)
    titles, labels = analysis.titles, analysis.results.labels
    made = (table for make in makers for table in make(analysis) if len(table.frame))
    return [one if one.compact else replace(one, titles=titles, labels=labels) for one in made]


def _headings(*measures: str) -> dict[str, str]:
    return {name: HEADINGS[name] for name in measures}


def _answer(analysis: Analysis) -> Iterator[Table]:
    ranked = analysis.ranked
    yield of_cells(
        "advice-fails",
        "answer",
        "Where the advice fails",
        f"The scenarios in which the advised estimator does badly, the worst first. {_MCSE}",
        advice.failings(ranked),
        CELL | {"fault": "What goes wrong"} | _headings("bias", "rmse", "coverage"),
    )
    yield Table(
        "answer",
        "answer",
        "The best estimator in each scenario",
        "The lowest RMSE among the estimators that keep their coverage without wide intervals. "
        "Those within Monte Carlo error of it, by paired differences, have their RMSE in "
        f"brackets. {_MCSE}",
        advice.by_scenario(ranked),
        CELL
        | {"best": "Lowest RMSE", **_headings("rmse", "coverage", "length")}
        | {"within_error": "Within error", "higher_rmse": "Higher RMSE"}
        | {"wide_intervals": "Wide intervals", "lose_coverage": "Lose coverage"}
        | {"not_judged": "Not judged", "oracle_rmse": "Oracle's RMSE"},
    )
    yield Table(
        "estimators",
        "answer",
        "Each estimator's record",
        "Counts of scenarios, or of their arms and groups. Oracles are told what no real analysis "
        "knows, so they are never ranked.",
        advice.by_estimator(ranked),
        CELL
        | {"judged": "Judged in", "keeps_coverage": "Keeps coverage"}
        | {"sound": "Without wide intervals", "best_or_tied": "Lowest RMSE or within error"}
        | {"best": "Lowest RMSE", "worst_coverage": "Worst coverage"},
    )


def _overview(analysis: Analysis) -> Iterator[Table]:
    """As `dmlsweep.report.table` gives it. Where the study is one grid, n goes across."""
    against, measures = None, ["bias", "rmse", "coverage", "length"]
    for family in analysis.families:
        whole = (
            len(family.scenarios)
            == len(analysis.titles)
            == math.prod(map(len, family.axes.values()))
        )
        if whole and 0 < len(family.axes.get("n", [])) <= _SPREAD:
            against, measures = "n", ["rmse", "coverage"]
    yield compact.table(analysis.selection, measures, against)


def _measures(analysis: Analysis) -> Iterator[Table]:
    summary = analysis.summary
    yield of_cells(
        "accuracy",
        "tables",
        "Accuracy",
        f"On all replications. {_MCSE}",
        analysis.ranked,
        _COUNTED
        | _headings(*["mean"] * bool(summary["bias"].isna().any()), "bias", "median_bias", "sd")
        | _headings("rmse", "coverage")
        | {"standing": "Standing"},
    )
    # Where no set is unbounded, these two say little.
    unbounded = ["median_length", "unbounded"] * bool((summary["unbounded"] > 0).any())
    yield of_cells(
        "inference",
        "tables",
        f"Standard errors and {100 * analysis.results.level:g}% intervals",
        "On all replications that have a standard error, or an interval. Power is the share of "
        f"intervals that exclude zero. {_MCSE}",
        summary,
        CELL
        | _headings("model_se", "model_se_error", "coverage", "be_coverage", "power", "length")
        | _headings(*unbounded),
        also=("rejection",),
    )
    yield of_cells(
        "trimmed-summary",
        "tables",
        "Summary after trimming",
        f"{analysis.trimming} The spread is the mean ± 1.96 SD of the estimates across "
        f"replications; it is not a confidence interval. Coverage uses all replications. {_MCSE}",
        analysis.trimmed,
        _COUNTED
        | _headings("mean", "bias", "variance", "spread_lower", "spread_upper", "coverage"),
    )
    yield of_cells(
        "paired-with-best",
        "tables",
        "Paired differences from the best",
        f"Each estimator's MSE less the leader's, on the draws that both have. {_MCSE}",
        analysis.ranked[analysis.ranked["pairs"] >= 2],
        CELL | {"mse": "MSE", "pairs": "Pairs", "excess_mse": "Excess MSE", "standing": "Standing"},
    )
    yield of_cells(
        "paired-with-oracle",
        "tables",
        "Paired differences from oracle-ols",
        "The oracle is unbiased and sees the same draws, so the mean difference measures an "
        f"estimator's bias without the noise that they share. {_MCSE}",
        verdict.against_oracle(analysis.results, summary),
        CELL
        | {"pairs": "Pairs", "difference": "Mean difference", "excess_mse": "Excess MSE"}
        | {"rmse_ratio": "RMSE over the oracle's"},
    )
    if len(analysis.prefixes):
        yield Table(
            "replications-needed",
            "tables",
            "How many replications suffice",
            "From prefixes of the longest run. A measure has settled once it stays within "
            f"{prefixes.TOLERANCE:g} SD of its final value. The last column is the count that "
            "gives the bias a 95% Monte Carlo interval of ±0.01.",
            prefixes.sufficient(analysis.prefixes),
            _COUNTED
            | {"sd": "SD", "bias_settles": "Mean settles at"}
            | {"median_bias_settles": "Median settles at", "for_one_hundredth": "Needed for ±0.01"},
        )


def _extras(analysis: Analysis) -> Iterator[Table]:
    summary = analysis.summary
    parts = [
        summary[[*KEYS, "target", "series"]].assign(
            extra=name, mean=summary[EXTRA + name], mean_mcse=summary[mcse_of(EXTRA + name)]
        )
        for name in analysis.results.study["extras"]
    ]
    if parts:
        yield Table(
            "extras",
            "tables",
            "Extras",
            f"The further numbers that estimators return, on the replications with them. {_MCSE}",
            pd.concat(parts).dropna(subset="mean").sort_index(kind="stable"),
            CELL | {"extra": "Extra", "mean": "Mean"},
            units="extra",
        )


def _published(analysis: Analysis) -> Iterator[Table]:
    compared = analysis.published
    if compared.empty:
        return
    counts, agreeing = compared["verdict"].value_counts(), compared["verdict"] == comparison.AGREES
    yield Table(
        "published",
        "published",
        "Published and reproduced",
        "; ".join(f"{kind}: {count}" for kind, count in counts.items())
        + ". z is ours less theirs, over the combined Monte Carlo SE. A row agrees if the bias and "
        f"the SD are both within {comparison.BAND}; a smaller difference than the detectable one "
        f"would not show. In {(~compared.loc[agreeing, 'tells_from_zero'].astype(bool)).sum()} of "
        "the rows that agree, a bias of zero would have agreed as well.",
        compared.sort_values("verdict", key=lambda v: v == comparison.LEFT_OUT, kind="stable"),
        CELL
        | {"paper": "Paper", "table": "Table", "trimmed": "Trimmed", "verdict": "Verdict"}
        | {"published_bias": "Their bias", "bias": "Our bias", "z": "z of bias"}
        | {"bias_detectable": "Detectable in bias", "published_sd": "Their SD", "sd": "Our SD"}
        | {"sd_z": "z of SD", "sd_detectable": "Detectable in SD"}
        | {"published_rejection": "Their non-coverage", "rejection": "Our non-coverage"}
        | {"reason": "Why left out"},
    )
    yield Table(
        "published-dsl-plus",
        "published",
        "dsl-plus against the published dsl",
        "Their bias is trimmed where the paper trims; ours never is. z is our absolute bias less "
        f"theirs, over the combined Monte Carlo SE, and counts beyond ±{comparison.BAND}.",
        comparison.improvement(analysis.results, analysis.summary),
        _COUNTED
        | {"published_score": "Their score", "published_bias": "Their bias", "bias": "Our bias"}
        | {"z": "z", "bias_detectable": "Detectable", "published_sd": "Their SD", "sd": "Our SD"}
        | {"verdict": "Verdict"},
    )
    yield Table(
        "published-weights",
        "published",
        "Published and reproduced learner weights",
        "Mean stacking weights. The paper gives no spread for them, so there is no z.",
        comparison.weights(analysis.results, analysis.summary),
        {"scenario": "Scenario", "estimator": "Estimator", "nuisance": "Nuisance"}
        | {"learner": "Learner", "published_weight": "Theirs", "weight": "Ours"}
        | {"reason": "Why not comparable"},
    )
