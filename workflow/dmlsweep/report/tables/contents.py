"""Which tables a report holds, and the columns and note of each table of results.

Other modules compute the numbers. `records` has the tables on how the study ran.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from dmlsweep.report import advice, paired, prefixes
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.collected import EXTRA
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import HEADINGS, mcse_of
from dmlsweep.report.papers import comparison
from dmlsweep.report.tables import compact, records
from dmlsweep.report.tables.table import CELL_HEADINGS, MCSE_NOTE, Table, cell_table

# The most sample sizes that fit across the overview.
_MOST_SAMPLE_SIZES = 6


def all_tables(analysis: Analysis) -> list[Table]:
    """Return the tables that have any rows, in the order in which their section shows them."""
    candidates = [
        *_answer_tables(analysis),
        _overview_table(analysis),
        *_measure_tables(analysis),
        *_paired_tables(analysis),
        *_replications_needed_table(analysis),
        *_extras_table(analysis),
        *_published_tables(analysis),
        *records.record_tables(analysis),
    ]
    tables = []
    for table in candidates:
        if len(table.frame) == 0:
            continue
        # A compact table has already named its scenarios and series.
        if not table.compact:
            table = replace(table, titles=analysis.titles, labels=analysis.results.labels)
        tables.append(table)
    return tables


def _headings(*measures: str) -> dict[str, str]:
    return {name: HEADINGS[name] for name in measures}


def _answer_tables(analysis: Analysis) -> Iterator[Table]:
    ranked = analysis.ranked
    yield cell_table(
        name="advice-fails",
        section="answer",
        title="Where the advice fails",
        note="The scenarios in which the advised estimator does badly, the worst first. "
        f"{MCSE_NOTE}",
        cells=advice.failings(ranked),
        headings={
            **CELL_HEADINGS,
            "fault": "What goes wrong",
            **_headings("bias", "rmse", "coverage"),
        },
    )
    yield Table(
        name="answer",
        section="answer",
        title="The best estimator in each scenario",
        note="The lowest RMSE among the estimators that keep their coverage without wide "
        "intervals. Those within Monte Carlo error of it, by paired differences, have their RMSE "
        f"in brackets. {MCSE_NOTE}",
        frame=advice.by_scenario(ranked),
        headings={
            **CELL_HEADINGS,
            "best": "Lowest RMSE",
            **_headings("rmse", "coverage", "length"),
            "within_error": "Within error",
            "higher_rmse": "Higher RMSE",
            "wide_intervals": "Wide intervals",
            "lose_coverage": "Lose coverage",
            "not_judged": "Not judged",
            "oracle_rmse": "Oracle's RMSE",
        },
    )
    yield Table(
        name="estimators",
        section="answer",
        title="Each estimator's record",
        note="Counts of scenarios, or of their arms and groups. Oracles are told what no real "
        "analysis knows, so they are never ranked.",
        frame=advice.by_estimator(ranked),
        headings={
            **CELL_HEADINGS,
            "judged": "Judged in",
            "keeps_coverage": "Keeps coverage",
            "sound": "Without wide intervals",
            "best_or_tied": "Lowest RMSE or within error",
            "best": "Lowest RMSE",
            "worst_coverage": "Worst coverage",
        },
    )


def _overview_table(analysis: Analysis) -> Table:
    """Where the whole study is one full grid with a few sample sizes, those are the columns."""
    for grid in analysis.grids:
        grid_size = math.prod(len(values) for values in grid.axes.values())
        is_whole_study = len(grid.scenarios) == grid_size == len(analysis.titles)
        if is_whole_study and 0 < len(grid.axes.get("n", [])) <= _MOST_SAMPLE_SIZES:
            return compact.compact_table(analysis.selection, ["rmse", "coverage"], against="n")
    return compact.compact_table(
        analysis.selection, ["bias", "rmse", "coverage", "length"], against=None
    )


def _measure_tables(analysis: Analysis) -> Iterator[Table]:
    summary = analysis.summary
    accuracy = ["bias", "median_bias", "sd", "rmse", "coverage"]
    # Without a true value there is no bias, and only the mean says where the estimates lie.
    if summary["bias"].isna().any():
        accuracy.insert(0, "mean")
    yield cell_table(
        name="accuracy",
        section="tables",
        title="Accuracy",
        note=f"On all replications. {MCSE_NOTE}",
        cells=analysis.ranked,
        headings={**CELL_HEADINGS, **_headings("replications", *accuracy), "standing": "Standing"},
    )
    inference = ["model_se", "model_se_error", "coverage", "be_coverage", "power", "length"]
    # Where no set is unbounded, these two say little.
    if (summary["unbounded"] > 0).any():
        inference += ["median_length", "unbounded"]
    yield cell_table(
        name="inference",
        section="tables",
        title=f"Standard errors and {100 * analysis.results.level:g}% intervals",
        note="On all replications that have a standard error, or an interval. Power is the share "
        f"of intervals that exclude zero. {MCSE_NOTE}",
        cells=summary,
        headings={**CELL_HEADINGS, **_headings(*inference)},
        csv_only=("rejection",),
    )
    trimmed = ["mean", "bias", "variance", "spread_lower", "spread_upper", "coverage"]
    yield cell_table(
        name="trimmed-summary",
        section="tables",
        title="Summary after trimming",
        note=f"{analysis.trimming_note} The spread is the mean ± 1.96 SD of the estimates across "
        "replications; it is not a confidence interval. Coverage uses all replications. "
        f"{MCSE_NOTE}",
        cells=analysis.trimmed,
        headings={**CELL_HEADINGS, **_headings("replications", *trimmed)},
    )


def _paired_tables(analysis: Analysis) -> Iterator[Table]:
    yield cell_table(
        name="paired-with-best",
        section="tables",
        title="Paired differences from the best",
        note=f"Each estimator's MSE less the leader's, on the draws that both have. {MCSE_NOTE}",
        cells=analysis.ranked[analysis.ranked["pairs"] >= 2],
        headings={
            **CELL_HEADINGS,
            "mse": "MSE",
            "pairs": "Pairs",
            "excess_mse": "Excess MSE",
            "standing": "Standing",
        },
    )
    yield cell_table(
        name="paired-with-oracle",
        section="tables",
        title="Paired differences from oracle-ols",
        note="The oracle is unbiased and sees the same draws, so the mean difference measures an "
        f"estimator's bias without the noise that they share. {MCSE_NOTE}",
        cells=paired.against_oracle(analysis.results, analysis.summary),
        headings={
            **CELL_HEADINGS,
            "pairs": "Pairs",
            "difference": "Mean difference",
            "excess_mse": "Excess MSE",
            "rmse_ratio": "RMSE over the oracle's",
        },
    )


def _replications_needed_table(analysis: Analysis) -> Iterator[Table]:
    if analysis.prefixes.empty:
        return
    yield Table(
        name="replications-needed",
        section="tables",
        title="How many replications suffice",
        note="From prefixes of the longest run. A measure has settled once it stays within "
        f"{prefixes.TOLERANCE:g} SD of its final value. The last column is the count that "
        "gives the bias a 95% Monte Carlo interval of ±0.01.",
        frame=prefixes.replications_needed(analysis.prefixes),
        headings={
            **CELL_HEADINGS,
            **_headings("replications", "sd"),
            "bias_settles": "Mean settles at",
            "median_bias_settles": "Median settles at",
            "for_one_hundredth": "Needed for ±0.01",
        },
    )


def _extras_table(analysis: Analysis) -> Iterator[Table]:
    summary = analysis.summary
    parts = [
        summary[[*KEYS, "target", "series"]].assign(
            extra=name, mean=summary[EXTRA + name], mean_mcse=summary[mcse_of(EXTRA + name)]
        )
        for name in analysis.results.study["extras"]
    ]
    if not parts:
        return
    yield Table(
        name="extras",
        section="tables",
        title="Extras",
        note="The further numbers that estimators return, on the replications with them. "
        f"{MCSE_NOTE}",
        frame=pd.concat(parts).dropna(subset="mean").sort_index(kind="stable"),
        headings={**CELL_HEADINGS, "extra": "Extra", "mean": "Mean"},
        measure_column="extra",
    )


def _published_tables(analysis: Analysis) -> Iterator[Table]:
    compared = analysis.published
    if compared.empty:
        return
    verdicts = compared["verdict"]
    tally = "; ".join(f"{verdict}: {count}" for verdict, count in verdicts.value_counts().items())
    agreeing = compared[verdicts == comparison.AGREES]
    uninformative = (~agreeing["tells_from_zero"].astype(bool)).sum()
    yield Table(
        name="published",
        section="published",
        title="Published and reproduced",
        note=f"{tally}. z is ours less theirs, over the combined Monte Carlo SE. A row agrees if "
        f"the bias and the SD are both within {comparison.BAND}; a smaller difference than the "
        f"detectable one would not show. In {uninformative} of the rows that agree, a bias of zero "
        "would have agreed as well.",
        # The rows that are left out come last.
        frame=compared.sort_values(
            "verdict", key=lambda verdict: verdict == comparison.LEFT_OUT, kind="stable"
        ),
        headings={
            **CELL_HEADINGS,
            "paper": "Paper",
            "table": "Table",
            "trimmed": "Trimmed",
            "verdict": "Verdict",
            "published_bias": "Their bias",
            "bias": "Our bias",
            "z": "z of bias",
            "bias_detectable": "Detectable in bias",
            "published_sd": "Their SD",
            "sd": "Our SD",
            "sd_z": "z of SD",
            "sd_detectable": "Detectable in SD",
            "published_rejection": "Their non-coverage",
            "rejection": "Our non-coverage",
            "reason": "Why left out",
        },
    )
    yield Table(
        name="published-dsl-plus",
        section="published",
        title="dsl-plus against the published dsl",
        note="Their bias is trimmed where the paper trims; ours never is. z is our absolute bias "
        f"less theirs, over the combined Monte Carlo SE, and counts beyond ±{comparison.BAND}.",
        frame=comparison.compare_dsl_plus(analysis.results, analysis.summary),
        headings={
            **CELL_HEADINGS,
            "replications": "Replications",
            "published_score": "Their score",
            "published_bias": "Their bias",
            "bias": "Our bias",
            "z": "z",
            "bias_detectable": "Detectable",
            "published_sd": "Their SD",
            "sd": "Our SD",
            "verdict": "Verdict",
        },
    )
    yield Table(
        name="published-weights",
        section="published",
        title="Published and reproduced learner weights",
        note="Mean stacking weights. The paper gives no spread for them, so there is no z.",
        frame=comparison.compare_weights(analysis.results, analysis.summary),
        headings={
            "scenario": "Scenario",
            "estimator": "Estimator",
            "nuisance": "Nuisance",
            "learner": "Learner",
            "published_weight": "Theirs",
            "weight": "Ours",
            "reason": "Why not comparable",
        },
    )
