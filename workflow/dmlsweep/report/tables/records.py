"""The tables that record how a study ran: its learners, failures, times and settings."""

import json
from collections.abc import Iterator

import pandas as pd

from dmlsweep.report.analysis import Analysis
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.scenarios import describe
from dmlsweep.report.tables.table import CELL_HEADINGS, Table, cell_table

# The columns that identify one stack of learners.
_STACK_HEADINGS = {"scenario": "Scenario", "estimator": "Estimator", "nuisance": "Nuisance"}


def record_tables(analysis: Analysis) -> list[Table]:
    return [
        *_learner_tables(analysis.results.weights),
        _failures_table(analysis.results),
        _trimmed_values_table(analysis),
        _time_table(analysis),
        *_study_tables(analysis),
    ]


def _learner_tables(weights: pd.DataFrame) -> list[Table]:
    """Both tables have a row for each stack, and a column for each learner."""
    if weights.empty:
        return []
    keys = list(_STACK_HEADINGS)
    # A lone learner always has weight 1.
    weights = weights[weights.groupby(keys)["learner"].transform("size") > 1]
    fits = weights.groupby(keys, sort=False)["fits"].max()
    learners = list(dict.fromkeys(weights["learner"]))

    def by_learner(column: str, name: str, title: str, note: str) -> Table:
        wide = weights.pivot(index=keys, columns="learner", values=column)
        wide = wide.reindex(index=fits.index, columns=learners).add_suffix(f"_{column}")
        learner_headings = dict(zip(wide.columns, learners, strict=True))
        return Table(
            name=name,
            section="weights",
            title=title,
            note=note,
            frame=wide.assign(fits=fits).reset_index(),
            headings={**_STACK_HEADINGS, **learner_headings, "fits": "Fits"},
        )

    return [
        by_learner(
            "weight",
            name="weights",
            title="Learner weights",
            note="The mean weight of each learner in the stack.",
        ),
        by_learner(
            "best_count",
            name="best-learners",
            title="Best learners",
            note="The fits in which each learner was best.",
        ),
    ]


def _failures_table(results: CollectedTables) -> Table:
    rows = results.rows
    unfinished = rows[rows["status"] != "ok"]
    message = unfinished["error"].astype(object).fillna("no finite estimate")
    parts = [unfinished.assign(kind=unfinished["status"].astype(str), message=message)]
    for kind, column in (("learner", "learner_failures"), ("warning", "warnings")):
        affected = rows[rows[column].notna()]
        parts.append(affected.assign(kind=kind, message=affected[column].astype(object)))
    events = pd.concat(parts).astype({"message": str}).sort_values("replication")
    # Messages often hold a number that differs each time, so the first stands for all.
    failures = events.groupby(["cell", "kind"]).agg(
        count=("replication", "size"),
        first=("replication", "first"),
        message=("message", "first"),
        messages=("message", "nunique"),
    )
    return cell_table(
        name="failures",
        section="failures",
        title="Failures and warnings",
        note="Failed and infeasible replications give no estimate. Where only a learner failed, "
        "it got weight 0 and the estimate counts, as it does after a warning. "
        "replications.parquet has every message.",
        cells=_with_keys(results, failures),
        headings={
            **CELL_HEADINGS,
            "kind": "Kind",
            "count": "Count",
            "first": "First replication",
            "message": "Its message",
            "messages": "Distinct messages",
        },
    )


def _trimmed_values_table(analysis: Analysis) -> Table:
    usable = analysis.results.usable
    dropped = usable[usable["dropped"]].groupby("cell")["estimate"]
    extremes = dropped.agg(count="size", lowest="min", highest="max")
    extremes = extremes.assign(sd=analysis.summary["sd"], trimmed_sd=analysis.trimmed["sd"])
    return cell_table(
        name="trimmed-values",
        section="failures",
        title="Trimmed values",
        note=analysis.trimming_note,
        cells=_with_keys(analysis.results, extremes.dropna(subset="count")),
        headings={
            **CELL_HEADINGS,
            "count": "Dropped",
            "lowest": "Lowest estimate",
            "highest": "Highest estimate",
            "sd": "SD before",
            "trimmed_sd": "SD after",
        },
    )


def _with_keys(results: CollectedTables, by_cell: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that name a cell to a frame whose index holds `cell`."""
    return by_cell.reset_index().join(results.cells[[*KEYS, "target", "series"]], on="cell")


def _time_table(analysis: Analysis) -> Table:
    # One fit gives all of a run's keys, so its time counts once.
    fits = analysis.results.rows.drop_duplicates(["run", "replication"])
    runs = fits.groupby("run")["seconds"].agg(fits="size", total="sum", median="median").dropna()
    runs = runs.join(analysis.summary.groupby("run")["estimator"].first())
    times = runs.groupby("estimator", sort=False).agg(
        fits=("fits", "sum"),
        fastest=("median", "min"),
        slowest=("median", "max"),
        total=("total", "sum"),
    )
    return Table(
        name="time",
        section="time",
        title="CPU seconds per estimator",
        note="The fastest and slowest are a scenario's median for one fit. summary.csv has the "
        "rest.",
        frame=times.assign(share=100 * times["total"] / times["total"].sum()).reset_index(),
        headings={
            "estimator": "Estimator",
            "fits": "Fits",
            "fastest": "Fastest",
            "slowest": "Slowest",
            "total": "Total",
            "share": "Share (%)",
        },
    )


def _study_tables(analysis: Analysis) -> Iterator[Table]:
    study = analysis.results.study
    planned = analysis.summary.groupby("scenario")["planned"].max()
    scenarios = pd.DataFrame(study["scenarios"]).join(planned, on="scenario")
    yield Table(
        name="scenarios",
        section="study",
        title="Scenarios",
        note="With every default filled in.",
        frame=scenarios.assign(parameters=scenarios["parameters"].map(describe)),
        headings={
            "scenario": "Scenario",
            "design": "Design",
            "parameters": "Parameters",
            "planned": "Planned replications",
        },
    )
    cells = analysis.results.cells.drop_duplicates("estimator")
    as_json = cells["options"].map(lambda options: json.dumps(options, ensure_ascii=False))
    yield Table(
        name="methods",
        section="study",
        title="Estimators",
        note="With every default filled in.",
        frame=cells[["estimator", "method", "description", "oracle"]].assign(options=as_json),
        headings={
            "estimator": "Estimator",
            "method": "Method",
            "oracle": "Oracle",
            "options": "Options",
        },
    )
    packages = [(package, ", ".join(versions)) for package, versions in study["versions"].items()]
    yield Table(
        name="versions",
        section="study",
        title="Versions",
        note="As recorded in the result files.",
        frame=pd.DataFrame(packages, columns=["package", "versions"]),
        headings={"package": "Package", "versions": "Versions"},
    )
