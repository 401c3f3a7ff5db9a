"""Our results beside the papers', matched by design, parameters, method and options."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep import designs, estimators
from dmlsweep.report.collected import Results
from dmlsweep.report.measures import summarise
from dmlsweep.report.scenarios import describe

AGREES, CLOSER, DIFFERS, LEFT_OUT = "agrees", "closer to the truth", "differs", "left out"
BAND = 3
PAPERS_TRIM = 0.01


@dataclass(frozen=True)
class Paper:
    """An estimator must have the `stated` options, and the defaults for all but the `free`."""

    name: str
    file: str
    free: frozenset[str]
    stated: dict[str, Any] = field(default_factory=dict)


_FREE = frozenset({"score", "settings", "variance"})
_UNSTATED = _FREE | {"penalty", "c", "gamma", "folds", "pooling", "trees", "columns"}
ALANAZI = Paper("Alanazi (2022)", "alanazi2022", _FREE, {"folds": 2, "pooling": "average"})
PAPERS = [
    ALANAZI,
    Paper("Belloni et al. (2011)", "belloni2011", _UNSTATED),
    Paper("Raina (2024)", "raina2024", _UNSTATED),
]
FAULTS = {
    "superseded": "the paper trims this cell, so its trimmed row is compared",
    "wrong-n": "the paper's figures for n=500 are those of n=100",
    "wrong-design": "this table's simple-ols is far from what its stated design gives",
    "biased-oracle": "the published bias is far from zero, though this oracle is unbiased",
    "empty-selection": "the published row equals simple-ols: its lasso selected nothing",
    "near-empty": "in the thesis's other tables this estimator selected nothing, so it is in doubt",
    "swapped": "the table seems to swap dml-rf and dml-lasso",
    "repeated": "the row repeats that of the panel without interactions",
}
# Under `settings: tuned`, these use learners that are not the papers'.
_TUNED = {"dsl", "selected-dsl", "dml-lasso", "dml-xgboost"}
_COLUMNS = [
    *("paper", "table", "scenario", "method", "expand", "score", "trimmed", "estimator", "label"),
    *("published_replications", "replications", "published_bias", "bias", "bias_mcse", "z"),
    *("published_sd", "sd", "sd_mcse", "sd_z"),
    *("published_rejection", "rejection", "rejection_mcse", "rejection_z"),
    *("tuned", "closer", "verdict", "reason"),
]


def _rows(file: str, results: Results) -> Iterator[tuple[dict[str, Any], str]]:
    """Each row of a paper whose scenario the study has, with that scenario."""
    table = pd.read_csv(Path(__file__).with_name("papers") / f"{file}.csv")
    ours = [
        entry for entry in results.study["scenarios"] if entry["design"] in set(table["design"])
    ]
    resolved = {
        (
            entry["design"],
            *designs.built_in_design(entry["design"], entry["parameters"]).parameters.items(),
        ): entry
        for entry in ours
    }
    for record in table.to_dict("records"):
        row = {name: value for name, value in record.items() if pd.notna(value)}
        given = {name: row[name] for name in ("n", "p", "treatment") if name in row}
        if entry := resolved.get(
            (row["design"], *designs.built_in_design(row["design"], given).parameters.items())
        ):
            yield row, entry["scenario"]


def _matches(paper: Paper, row: dict[str, Any], cells: list[Any]) -> tuple[list[Any], str]:
    """The cells that run what a published row ran, or the reason why there is none."""
    method = row["method"]
    cells = [cell for cell in cells if cell.method == method]
    if not cells:
        return [], "the study does not run this method"
    wanted = (
        estimators.built_in_method(method, {}).options
        | paper.stated
        | {"expand": row.get("expand", "none")}
    )
    free = set(paper.free)
    if method == "selected-dsl":
        free |= {"outcome_learners", "treatment_learners"}
    if method == "simple-ols" or cells[0].oracle:
        free.add("expand")  # These never look at the controls.

    def lacking(cell: Any) -> dict[str, Any]:
        given = {name: value for name, value in cell.options.items() if name not in free}
        score = row.get("score", "partialling-out")
        return {
            name: wanted[name] for name in given if wanted.get(name, given[name]) != given[name]
        } | ({} if cell.score in (score, "none") else {"score": score})

    if matching := [cell for cell in cells if not lacking(cell)]:
        return matching, ""
    return [], f"the study does not run it with {describe(min(map(lacking, cells), key=len))}"


def _cells(results: Results, summary: pd.DataFrame, scenario: str) -> list[Any]:
    return list(summary.iloc[results.cells_of(scenario)].itertuples())


def compare(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """One row per published row and matching cell; `reason` says why any is left out."""
    found = [(paper, *match) for paper in PAPERS for match in _rows(paper.file, results)]
    versions = {False: summary}
    if any(row.get("trimmed") for _, row, _ in found):
        versions[True] = summarise(
            replace(results, study=results.study | {"trim": PAPERS_TRIM}), True
        )
    cells = {
        (scenario, trimmed): _cells(results, versions[trimmed], scenario)
        for scenario, trimmed in {
            (scenario, row.get("trimmed", False)) for _, row, scenario in found
        }
    }
    records = []
    for paper, row, scenario in found:
        trimmed = row.get("trimmed", False)
        theirs = {"paper": paper.name, "table": row["table"], "scenario": scenario}
        theirs |= {"method": row["method"], "expand": row.get("expand", "none")}
        theirs |= {"score": row.get("score"), "trimmed": trimmed, "label": row["method"]}
        theirs |= {
            f"published_{name}": row.get(name, np.nan)
            for name in ("replications", "bias", "sd", "rejection")
        }
        matching, reason = _matches(paper, row, cells[scenario, trimmed])
        if reason := FAULTS.get(row.get("fault", ""), reason):
            records.append(theirs | {"verdict": LEFT_OUT, "reason": reason})
        else:
            records.extend(theirs | _beside(row, cell) for cell in matching)
    return pd.DataFrame(records, columns=_COLUMNS)


def _beside(row: dict[str, Any], cell: Any) -> dict[str, Any]:
    ours = {name: getattr(cell, name) for name in ("estimator", "score", "label", "replications")}
    if cell.replications < 2 or not np.isfinite(cell.bias + cell.bias_mcse):
        return ours | {"verdict": LEFT_OUT, "reason": "the study has too few usable estimates"}
    count, sd = row["replications"], row.get("sd", cell.sd)
    theirs = row.get("rejection", np.nan)
    # Pooled, so that a rate of exactly 0 or 1 on one side does not make the error vanish.
    rate = (theirs * count + cell.rejection * cell.replications) / (count + cell.replications)
    errors = {
        "bias": np.hypot(sd / np.sqrt(count), cell.bias_mcse),
        "sd": np.hypot(sd / np.sqrt(2 * (count - 1)), cell.sd_mcse),
        "rejection": np.sqrt(rate * (1 - rate) * (1 / count + 1 / cell.replications)),
    }
    for name, error in errors.items():
        gap = getattr(cell, name) - row.get(name, np.nan)
        ours |= {name: getattr(cell, name), f"{name}_mcse": getattr(cell, f"{name}_mcse")}
        ours["z" if name == "bias" else f"{name}_z"] = gap / error if gap else 0.0
    tuned = cell.method in _TUNED and cell.options.get("settings") == "tuned"
    closer = abs(cell.bias) < abs(row["bias"])
    verdict = AGREES if abs(ours["z"]) <= BAND else CLOSER if tuned and closer else DIFFERS
    return ours | {"tuned": tuned, "closer": closer, "verdict": verdict}


def improvement(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """The bias of `dsl-plus`, never trimmed, beside the published bias of `dsl`."""
    records = []
    for row, scenario in _rows(ALANAZI.file, results):
        if row["method"] != "dsl" or "fault" in row:
            continue
        for cell in _cells(results, summary, scenario):
            if cell.method != "dsl-plus" or cell.replications < 2:
                continue
            error = np.hypot(row["sd"] / np.sqrt(row["replications"]), cell.bias_mcse)
            z = (abs(cell.bias) - abs(row["bias"])) / error
            kept = ("scenario", "estimator", "label", "replications", "bias", "bias_mcse", "sd")
            records.append(
                {name: getattr(cell, name) for name in kept}
                | {f"published_{name}": row[name] for name in ("table", "score", "trimmed")}
                | {"published_bias": row["bias"], "published_sd": row["sd"], "z": z}
                | {
                    "verdict": "less biased"
                    if z < -2
                    else "more biased"
                    if z > 2
                    else "within error"
                }
            )
    return pd.DataFrame(records)


def weights(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """The mean stacking weights of `dsl` beside the dissertation's."""
    ours = {
        (entry.scenario, entry.estimator, entry.nuisance, entry.learner): entry.weight
        for entry in results.weights.itertuples()
    }
    records = []
    for row, scenario in _rows("alanazi2022_weights", results):
        cells, _ = _matches(ALANAZI, row | {"method": "dsl"}, _cells(results, summary, scenario))
        for cell in cells:
            for learner in ("lasso", "glm", "knn", "forest", "boosting"):
                key = (scenario, cell.estimator, row["nuisance"], learner)
                if key in ours:
                    reason = FAULTS.get(row.get("fault", ""), "")
                    records.append((*key, row["table"], row[learner], ours[key], reason))
    names = ["scenario", "estimator", "nuisance", "learner", "table", "published_weight", "weight"]
    return pd.DataFrame(records, columns=[*names, "reason"])
