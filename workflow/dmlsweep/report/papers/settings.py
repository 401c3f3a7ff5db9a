"""What the papers ran and found. Their settings are stated here, whatever our defaults become."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.scenarios import describe

# For each option, the values that agree with a paper. None leaves it to the learner.
Stated = dict[str, list[Any]]

# A row of a paper's table replaces n, p and the treatment.
_DESIGNS: dict[str, dict[str, Any]] = {
    "alanazi2022": {"theta": 0.5},
    "belloni2011": {"n": 100, "theta": 1},
    "raina2024": {"n": 200, "noise": 15, "strength": 1, "theta": 1, "unobserved": 0}
    | {"confounders": 4, "outcome_only": 1, "treatment_only": 1},
}
SUPER_LEARNER = ["lasso", "glm", "knn", "forest", "boosting"]
_LEARNERS = {
    "dsl": SUPER_LEARNER,
    "selected-dsl": SUPER_LEARNER,
    "dml-rf": ["random-forest"],
    "naive-ml": ["random-forest"],
    "dml-lasso": ["lasso"],
    "dml-rlasso": ["post-lasso"],
    "dml-xgboost": ["xgboost"],
    "dml-oracle-ols": ["ols"],
}
_PLAIN: Stated = {"repeats": [1], "stacking": ["nested"], "search": [False]}
_NUISANCE_LEARNERS = ("outcome_learners", "treatment_learners")
FAULTS = {
    "superseded": "the paper also gives this cell trimmed, and that row stands for it",
    "wrong-n": "the paper's figures for n=500 closely resemble its own for n=100",
    "wrong-design": "this table's simple-ols is far from what its stated design gives",
    "biased-oracle": "the published bias is far from zero, though this oracle is unbiased",
    "empty-selection": "the published row equals simple-ols: its lasso selected nothing",
    "swapped": "the table seems to swap dml-rf and dml-lasso",
    "repeated": "the row repeats that of the panel without interactions",
}


@dataclass(frozen=True)
class Paper:
    """An estimator must have the `stated` options, and may change only the `free` ones besides."""

    name: str
    file: str
    free: frozenset[str]
    stated: Stated


# The score and the estimand are matched by the cell's own.
_FREE = frozenset({"score", "estimand", "settings", "variance"})
_UNSTATED = _FREE | {"penalty", "c", "gamma", "folds", "pooling", "trees", "columns"}
ALANAZI = Paper(
    "Alanazi (2022)",
    "alanazi2022",
    _FREE,
    _PLAIN | {"folds": [2], "pooling": ["average"], "trees": [None, 500], "columns": [None]},
)
PAPERS = [
    ALANAZI,
    Paper("Belloni et al. (2011)", "belloni2011", _UNSTATED, _PLAIN),
    Paper("Raina (2024)", "raina2024", _UNSTATED, _PLAIN),
]


def rows(file: str, results: CollectedTables) -> Iterator[tuple[dict[str, Any], str]]:
    """Each row of a paper whose scenario the study has, with that scenario."""
    table = pd.read_csv(Path(__file__).with_name("transcribed") / f"{file}.csv")
    found: dict[str, list[str]] = {}
    for record in table.to_dict("records"):
        row = {name: value for name, value in record.items() if pd.notna(value)}
        stated = _DESIGNS[row["design"]] | {"noise_distribution": "normal"}
        stated |= {name: row[name] for name in ("n", "p", "treatment") if name in row}
        key = f"{row['design']} {stated}"
        if key not in found:
            ours = (s for s in results.study["scenarios"] if s["design"] == row["design"])
            found[key] = [entry["scenario"] for entry in ours if _same_scenario(entry, stated)]
        for scenario in found[key]:
            yield row, scenario


def _same_scenario(entry: Mapping[str, Any], stated: Mapping[str, Any]) -> bool:
    """Of a parameter that the paper lacks, a scenario's name tells whether it was set."""
    return all(
        value == stated[name] if name in stated else f" {name}=" not in entry["scenario"]
        for name, value in entry["parameters"].items()
    )


def matches(paper: Paper, row: Mapping[str, Any], cells: list[Any]) -> tuple[list[Any], str]:
    """The cells that run what a published row ran, or the reason why there is none."""
    cells = [cell for cell in cells if cell.method == row["method"]]
    if not cells:
        return [], "the study does not run this method on this scenario"
    lacks = [_lacking(paper, row, cell) for cell in cells]
    if matching := [cell for cell, lack in zip(cells, lacks, strict=True) if not lack]:
        return matching, ""
    return [], f"the study does not run it with {describe(min(lacks, key=len))}"


def _lacking(paper: Paper, row: Mapping[str, Any], cell: Any) -> dict[str, Any]:
    """The paper's settings that `cell` departs from."""
    stated = paper.stated | {name: [None] for name in _NUISANCE_LEARNERS}
    stated |= {"expand": [row.get("expand", "none")], "learners": [_LEARNERS.get(cell.method)]}
    free = set(paper.free)
    if cell.method == "naive-ml":
        stated["treatment_learners"] = [["zero"]]
    if cell.method == "selected-dsl":
        free |= set(_NUISANCE_LEARNERS)
    if cell.method == "simple-ols" or cell.oracle:
        free.add("expand")  # These never look at the controls.
    lacking = {
        name: stated[name][-1] if name in stated and stated[name] != [None] else "its default"
        for name, value in cell.options.items()
        if name not in free
        and (value not in stated[name] if name in stated else name in cell.defaults_changed)
    }
    if (cell.estimand, cell.arm, cell.group) != ("theta", "", ""):
        return lacking | {"estimand": "theta"}
    score = row.get("score", "partialling-out")
    return lacking | ({} if cell.score in (score, "none") else {"score": score})
