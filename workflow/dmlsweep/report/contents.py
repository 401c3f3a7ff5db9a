"""The tables that a report holds."""

import json
from collections.abc import Iterator

import pandas as pd

from dmlsweep.report import prefixes, published, verdict
from dmlsweep.report.analysis import Analysis
from dmlsweep.report.collected import KEYS, Results
from dmlsweep.report.scenarios import describe
from dmlsweep.report.tables import Table

_CELL = {"scenario": "Scenario", "label": "Estimator"}
_COUNTED = _CELL | {"replications": "Replications"}
_MCSE = "Monte Carlo SEs are in parentheses."


def tables(analysis: Analysis) -> list[Table]:
    makers = (_answer, _measures, _published, _weights, _failures, _time, _study)
    return [table for make in makers for table in make(analysis) if len(table.frame)]


def _of_cells(
    name: str, section: str, title: str, note: str, cells: pd.DataFrame, headings: dict[str, str]
) -> Table:
    """A table that keeps the keys of `cells`, the columns shown and their Monte Carlo SEs."""
    wanted = [*KEYS, *(column + end for column in headings for end in ("", "_mcse"))]
    frame = cells[[column for column in dict.fromkeys(wanted) if column in cells]]
    return Table(name, section, title, note, frame, headings)


def _answer(analysis: Analysis) -> Iterator[Table]:
    ranked = analysis.ranked
    yield Table(
        "answer",
        "answer",
        "The best estimator in each scenario",
        "The lowest RMSE among the estimators that keep their coverage. Those within Monte Carlo "
        f"error of it, by paired differences, have their RMSE in brackets. {_MCSE}",
        verdict.by_scenario(ranked),
        {"scenario": "Scenario", "best": "Lowest RMSE", "rmse": "RMSE", "coverage": "Coverage"}
        | {"within_error": "Within error", "higher_rmse": "Higher RMSE"}
        | {"lose_coverage": "Lose coverage", "not_judged": "Not judged"}
        | {"oracle_rmse": "Oracle's RMSE"},
    )
    yield Table(
        "estimators",
        "answer",
        "Each estimator's record",
        "Counts of scenarios. Oracles are told the true terms, so they are never ranked.",
        verdict.by_estimator(ranked),
        {"label": "Estimator", "judged": "Judged in", "keeps_coverage": "Keeps coverage"}
        | {"best_or_tied": "Lowest RMSE or within error", "best": "Lowest RMSE"}
        | {"worst_coverage": "Worst coverage"},
    )


def _measures(analysis: Analysis) -> Iterator[Table]:
    summary = analysis.summary
    yield _of_cells(
        "accuracy",
        "tables",
        "Accuracy",
        f"On all replications. {_MCSE}",
        analysis.ranked,
        _COUNTED
        | {"bias": "Bias", "median_bias": "Median bias", "sd": "SD", "rmse": "RMSE"}
        | {"coverage": "Coverage", "standing": "Standing"},
    )
    yield _of_cells(
        "inference",
        "tables",
        "Standard errors and 95% intervals",
        f"On all replications that have a standard error. {_MCSE}",
        summary,
        _CELL
        | {"model_se": "Model SE", "model_se_error": "Its error (%)", "coverage": "Coverage"}
        | {"be_coverage": "Bias-eliminated", "rejection": "Rejection", "power": "Power"},
    )
    yield _of_cells(
        "trimmed-summary",
        "tables",
        "Summary after trimming",
        f"{analysis.trimming} The spread is the mean ± 1.96 SD of the estimates across "
        f"replications; it is not a confidence interval. Coverage uses all replications. {_MCSE}",
        analysis.trimmed,
        _COUNTED
        | {"mean": "Mean", "bias": "Bias", "variance": "Variance"}
        | {"spread_lower": "Spread from", "spread_upper": "Spread to", "coverage": "Coverage"},
    )
    yield _of_cells(
        "paired-with-best",
        "tables",
        "Paired differences from the best",
        f"Each estimator's MSE less the leader's, on the draws that both have. {_MCSE}",
        analysis.ranked[analysis.ranked["pairs"] >= 2],
        _CELL
        | {"mse": "MSE", "pairs": "Pairs", "excess_mse": "Excess MSE", "standing": "Standing"},
    )
    yield _of_cells(
        "paired-with-oracle",
        "tables",
        "Paired differences from oracle-ols",
        "The oracle is unbiased and sees the same draws, so the mean difference measures an "
        f"estimator's bias without the noise that they share. {_MCSE}",
        verdict.against_oracle(analysis.results, summary),
        _CELL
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


def _published(analysis: Analysis) -> Iterator[Table]:
    compared = analysis.published
    if compared.empty:
        return
    counts = compared["verdict"].value_counts()
    yield Table(
        "published",
        "published",
        "Published and reproduced",
        "; ".join(f"{kind.capitalize()}: {count}" for kind, count in counts.items())
        + ". z is our bias less theirs, over the combined Monte Carlo SE. A row agrees within "
        f"{published.BAND}; beyond that, tuned learners may be closer to the truth.",
        compared.sort_values("verdict", key=lambda v: v == published.LEFT_OUT, kind="stable"),
        {"paper": "Paper", "table": "Table"}
        | _CELL
        | {"trimmed": "Trimmed", "published_bias": "Their bias", "bias": "Our bias", "z": "z"}
        | {"verdict": "Verdict", "published_sd": "Their SD", "sd": "Our SD"}
        | {"published_rejection": "Their rejection", "rejection": "Our rejection"}
        | {"reason": "Why left out"},
    )
    yield Table(
        "published-dsl-plus",
        "published",
        "dsl-plus against the published dsl",
        "Their bias is trimmed where the paper trims; ours never is. z is our absolute bias less "
        "theirs, over the combined Monte Carlo SE, and counts beyond ±2.",
        published.improvement(analysis.results, analysis.summary),
        _COUNTED
        | {"published_score": "Their score", "published_bias": "Their bias", "bias": "Our bias"}
        | {"z": "z", "published_sd": "Their SD", "sd": "Our SD", "verdict": "Verdict"},
    )
    yield Table(
        "published-weights",
        "published",
        "Published and reproduced learner weights",
        "Mean stacking weights. The paper gives no spread for them, so there is no z.",
        published.weights(analysis.results, analysis.summary),
        {"scenario": "Scenario", "estimator": "Estimator", "nuisance": "Nuisance"}
        | {"learner": "Learner", "published_weight": "Theirs", "weight": "Ours"}
        | {"reason": "Why not comparable"},
    )


def _weights(analysis: Analysis) -> Iterator[Table]:
    weights = analysis.results.weights
    if weights.empty:
        return
    keys = ["scenario", "estimator", "nuisance"]
    # A lone learner always has weight 1.
    weights = weights[weights.groupby(keys)["learner"].transform("size") > 1]
    order = weights.groupby(keys, sort=False)["fits"].max()
    learners = list(dict.fromkeys(weights["learner"]))
    headings = {"scenario": "Scenario", "estimator": "Estimator", "nuisance": "Nuisance"}
    for name, column, title, note in (
        ("weights", "weight", "Learner weights", "The mean weight of each learner in the stack."),
        (
            "best-learners",
            "best_count",
            "Best learners",
            "The fits in which each learner was best.",
        ),
    ):
        wide = weights.pivot(index=keys, columns="learner", values=column)
        wide = wide.reindex(index=order.index, columns=learners).add_suffix(f"_{column}")
        yield Table(
            name,
            "weights",
            title,
            note,
            wide.assign(fits=order).reset_index(),
            headings | dict(zip(wide.columns, learners, strict=True)) | {"fits": "Fits"},
        )


def _failures(analysis: Analysis) -> Iterator[Table]:
    results = analysis.results
    rows = results.rows
    unfinished = rows[rows["status"] != "ok"]
    message = unfinished["error"].astype(object).fillna("no finite estimate")
    failed_learners = rows[rows["learner_failures"].notna()]
    both = pd.concat(
        [
            unfinished.assign(kind=unfinished["status"].astype(str), message=message),
            failed_learners.assign(kind="learner", message=failed_learners["learner_failures"]),
        ]
    ).astype({"message": str})
    # Messages often hold a number that differs each time, so one stands for the rest.
    grouped = both.sort_values("replication").groupby(["cell", "kind"])
    failures = grouped.agg(
        count=("replication", "size"),
        first=("replication", "first"),
        message=("message", "first"),
        messages=("message", "nunique"),
    )
    yield _of_cells(
        "failures",
        "failures",
        "Failures",
        "Failed and infeasible replications give no estimate. Where only a learner failed, it got "
        "weight 0 and the estimate counts. replications.parquet has every message.",
        _with_keys(results, failures),
        _CELL
        | {"kind": "Kind", "count": "Count", "first": "First replication"}
        | {"message": "Its message", "messages": "Distinct messages"},
    )
    dropped = results.usable[results.usable["dropped"]].groupby("cell")["estimate"]
    extremes = dropped.agg(count="size", lowest="min", highest="max")
    extremes = extremes.assign(sd=analysis.summary["sd"], trimmed_sd=analysis.trimmed["sd"])
    yield _of_cells(
        "trimmed-values",
        "failures",
        "Trimmed values",
        analysis.trimming,
        _with_keys(results, extremes.dropna(subset="count")),
        _CELL
        | {"count": "Dropped", "lowest": "Lowest estimate", "highest": "Highest estimate"}
        | {"sd": "SD before", "trimmed_sd": "SD after"},
    )


def _with_keys(results: Results, by_cell: pd.DataFrame) -> pd.DataFrame:
    return by_cell.reset_index().join(results.cells[[*KEYS, "label"]], on="cell")


def _time(analysis: Analysis) -> Iterator[Table]:
    # One fit gives all of an estimator's scores.
    cells = analysis.summary.drop_duplicates(["scenario", "estimator"]).dropna(subset="seconds")
    spent = analysis.results.rows.groupby("cell")["seconds"].agg(fits="size", total="sum")
    cells = cells.join(spent)
    table = cells.groupby("estimator", sort=False).agg(
        fits=("fits", "sum"),
        fastest=("seconds", "min"),
        slowest=("seconds", "max"),
        total=("total", "sum"),
    )
    yield Table(
        "time",
        "time",
        "CPU seconds per estimator",
        "The fastest and slowest are a scenario's median for one fit. summary.csv has the rest.",
        table.assign(share=100 * table["total"] / table["total"].sum()).reset_index(),
        {"estimator": "Estimator", "fits": "Fits", "fastest": "Fastest", "slowest": "Slowest"}
        | {"total": "Total", "share": "Share (%)"},
    )


def _study(analysis: Analysis) -> Iterator[Table]:
    study = analysis.results.study
    planned = analysis.summary.groupby("scenario")["planned"].max()
    scenarios = pd.DataFrame(study["scenarios"]).join(planned, on="scenario")
    yield Table(
        "scenarios",
        "study",
        "Scenarios",
        "With every default filled in.",
        scenarios.assign(parameters=scenarios["parameters"].map(describe)),
        {"scenario": "Scenario", "design": "Design", "parameters": "Parameters"}
        | {"planned": "Planned replications"},
    )
    cells = analysis.results.cells[["estimator", "method", "options"]]
    options = cells["options"].map(lambda given: json.dumps(given, ensure_ascii=False))
    yield Table(
        "methods",
        "study",
        "Estimators",
        "With every default filled in.",
        cells.assign(options=options).drop_duplicates(),
        {"estimator": "Estimator", "method": "Method", "options": "Options"},
    )
    versions = [(package, ", ".join(found)) for package, found in study["versions"].items()]
    yield Table(
        "versions",
        "study",
        "Versions",
        "As recorded in the result files.",
        pd.DataFrame(versions, columns=["package", "versions"]),
        {"package": "Package", "versions": "Versions"},
    )
