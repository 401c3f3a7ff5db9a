"""The tables that record how a study ran: its learners, failures, times and settings."""

import json
from collections.abc import Iterator

import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.scenarios import describe
from dmlsweep.report.tables.table import CELL, Table, of_cells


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
    parts = [unfinished.assign(kind=unfinished["status"].astype(str), message=message)]
    for kind, column in (("learner", "learner_failures"), ("warning", "warnings")):
        noted = rows[rows[column].notna()]
        parts.append(noted.assign(kind=kind, message=noted[column].astype(object)))
    both = pd.concat(parts).astype({"message": str})
    # Messages often hold a number that differs each time, so one stands for the rest.
    grouped = both.sort_values("replication").groupby(["cell", "kind"])
    failures = grouped.agg(
        count=("replication", "size"),
        first=("replication", "first"),
        message=("message", "first"),
        messages=("message", "nunique"),
    )
    yield of_cells(
        "failures",
        "failures",
        "Failures and warnings",
        "Failed and infeasible replications give no estimate. Where only a learner failed, it got "
        "weight 0 and the estimate counts, as it does after a warning. replications.parquet has "
        "every message.",
        _with_keys(results, failures),
        CELL
        | {"kind": "Kind", "count": "Count", "first": "First replication"}
        | {"message": "Its message", "messages": "Distinct messages"},
    )
    dropped = results.usable[results.usable["dropped"]].groupby("cell")["estimate"]
    extremes = dropped.agg(count="size", lowest="min", highest="max")
    extremes = extremes.assign(sd=analysis.summary["sd"], trimmed_sd=analysis.trimmed["sd"])
    yield of_cells(
        "trimmed-values",
        "failures",
        "Trimmed values",
        analysis.trimming,
        _with_keys(results, extremes.dropna(subset="count")),
        CELL
        | {"count": "Dropped", "lowest": "Lowest estimate", "highest": "Highest estimate"}
        | {"sd": "SD before", "trimmed_sd": "SD after"},
    )


def _with_keys(results: CollectedTables, by_cell: pd.DataFrame) -> pd.DataFrame:
    return by_cell.reset_index().join(results.cells[[*KEYS, "target", "series"]], on="cell")


def _time(analysis: Analysis) -> Iterator[Table]:
    # One fit gives all of an estimator's keys.
    fits = analysis.results.rows.drop_duplicates(["run", "replication"]).groupby("run")["seconds"]
    spent = fits.agg(fits="size", total="sum", seconds="median").dropna()
    cells = spent.join(analysis.summary.groupby("run")["estimator"].first())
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
    cells = analysis.results.cells.drop_duplicates("estimator")
    options = cells["options"].map(lambda given: json.dumps(given, ensure_ascii=False))
    yield Table(
        "methods",
        "study",
        "Estimators",
        "With every default filled in.",
        cells[["estimator", "method", "description", "oracle"]].assign(options=options),
        {"estimator": "Estimator", "method": "Method", "oracle": "Oracle", "options": "Options"},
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


MAKERS = (_weights, _failures, _time, _study)
