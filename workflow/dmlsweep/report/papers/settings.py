"""What the papers ran, and which of a study's scenarios and cells ran the same.

A published row is matched by its design, parameters, method and options, and never by the name that
a study gives its estimator. The papers' settings are stated here in full, so that a change to our
defaults cannot make something else count as a reproduction.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dmlsweep.core.key import NO_SCORE
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import DEFAULT_KEY, has_default_target
from dmlsweep.report.scenarios import describe

# For each option, the values that agree with a paper. None leaves the choice to the learner.
AcceptedValues = dict[str, list[Any]]

# Each design's published parameters. A row of a paper's table sets n, p and the treatment.
_DESIGN_PARAMETERS: dict[str, dict[str, Any]] = {
    "alanazi2022": {"theta": 0.5},
    "belloni2011": {"n": 100, "theta": 1},
    "raina2024": {
        "n": 200,
        "noise": 15,
        "strength": 1,
        "theta": 1,
        "unobserved": 0,
        "confounders": 4,
        "outcome_only": 1,
        "treatment_only": 1,
    },
}
SUPER_LEARNER = ["lasso", "glm", "knn", "forest", "boosting"]
_LEARNERS_BY_METHOD = {
    "dsl": SUPER_LEARNER,
    "selected-dsl": SUPER_LEARNER,
    "dml-rf": ["random-forest"],
    "naive-ml": ["random-forest"],
    "dml-lasso": ["lasso"],
    "dml-rlasso": ["post-lasso"],
    "dml-xgboost": ["xgboost"],
    "dml-oracle-ols": ["ols"],
}
_NUISANCE_LEARNERS = ("outcome_learners", "treatment_learners")
# Why a published row cannot be compared, by the code in its column `fault`.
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
    """To match a paper, an estimator must leave at its default any option that is not listed."""

    name: str
    # The name of its CSV file in transcribed/.
    file: str
    # The options that may have any value.
    free: frozenset[str]
    stated: AcceptedValues


_STATED_BY_ALL: AcceptedValues = {"repeats": [1], "stacking": ["nested"], "search": [False]}
# An estimator may have several scores and estimands, so those are matched for each cell.
_ALWAYS_FREE = frozenset({"score", "estimand", "settings", "variance"})
# Belloni et al. and Raina leave these partly open.
_UNSTATED = frozenset({"penalty", "c", "gamma", "folds", "pooling", "trees", "columns"})
ALANAZI = Paper(
    name="Alanazi (2022)",
    file="alanazi2022",
    free=_ALWAYS_FREE,
    stated={
        **_STATED_BY_ALL,
        "folds": [2],
        "pooling": ["average"],
        "trees": [None, 500],
        "columns": [None],
    },
)
PAPERS = [
    ALANAZI,
    Paper("Belloni et al. (2011)", "belloni2011", _ALWAYS_FREE | _UNSTATED, _STATED_BY_ALL),
    Paper("Raina (2024)", "raina2024", _ALWAYS_FREE | _UNSTATED, _STATED_BY_ALL),
]


def published_rows(file: str, results: CollectedTables) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each row of a transcribed file, without its blanks, with each scenario that matches."""
    table = pd.read_csv(Path(__file__).with_name("transcribed") / f"{file}.csv")
    # Many rows share a scenario, and a study may have thousands to search.
    matches: dict[str, list[str]] = {}
    for record in table.to_dict("records"):
        row = {name: value for name, value in record.items() if pd.notna(value)}
        design = row["design"]
        parameters = _DESIGN_PARAMETERS[design] | {"noise_distribution": "normal"}
        parameters |= {name: row[name] for name in ("n", "p", "treatment") if name in row}
        key = f"{design} {parameters}"
        if key not in matches:
            matches[key] = [
                entry["scenario"]
                for entry in results.study["scenarios"]
                if entry["design"] == design and _has_parameters(entry, parameters)
            ]
        for scenario in matches[key]:
            yield row, scenario


def _has_parameters(entry: Mapping[str, Any], published: Mapping[str, Any]) -> bool:
    """Whether a scenario has the published parameters, and sets no others."""
    for name, value in entry["parameters"].items():
        if name in published:
            if value != published[name]:
                return False
        # Its parameters include the defaults, so only its name shows which were set.
        elif f" {name}=" in entry["scenario"]:
            return False
    return True


def matching_cells(paper: Paper, row: Mapping[str, Any], cells: list[Any]) -> tuple[list[Any], str]:
    """Return the cells that run what a published row ran, and the reason if there are none."""
    cells = [cell for cell in cells if cell.method == row["method"]]
    if not cells:
        return [], "the study does not run this method on this scenario"
    unmet = [_unmet_settings(paper, row, cell) for cell in cells]
    matching = [cell for cell, settings in zip(cells, unmet, strict=True) if not settings]
    if matching:
        return matching, ""
    return [], f"the study does not run it with {describe(min(unmet, key=len))}"


def _unmet_settings(paper: Paper, row: Mapping[str, Any], cell: Any) -> dict[str, Any]:
    """Return the paper's value of each setting in which `cell` departs from it."""
    stated = paper.stated | {name: [None] for name in _NUISANCE_LEARNERS}
    stated["expand"] = [row.get("expand", "none")]
    stated["learners"] = [_LEARNERS_BY_METHOD.get(cell.method)]
    free = set(paper.free)
    if cell.method == "naive-ml":
        stated["treatment_learners"] = [["zero"]]
    if cell.method == "selected-dsl":
        free.update(_NUISANCE_LEARNERS)
    if cell.method == "simple-ols" or cell.oracle:
        free.add("expand")  # These never look at the controls.

    unmet = {}
    for name, value in cell.options.items():
        if name in free:
            continue
        if name in stated:
            if value not in stated[name]:
                unmet[name] = "its default" if stated[name] == [None] else stated[name][-1]
        elif name in cell.defaults_changed:
            unmet[name] = "its default"

    score = row.get("score", "partialling-out")
    if not has_default_target(cell):
        unmet["estimand"] = DEFAULT_KEY.estimand
    elif cell.score not in (score, NO_SCORE):
        unmet["score"] = score
    return unmet
