"""The three files that a sweep collects, as the rest of this package sees them."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from dmlsweep.errors import InputError

KEYS = ["scenario", "estimator", "score"]
_TEXT = [*KEYS, "status", "error", "learner_failures"]
_STATUSES = ["ok", "failed", "infeasible"]
_NUMBERS = ["replication", "theta", "estimate", "se", "seconds"]


class Draws(NamedTuple):
    """One cell's usable replications, in the order of their deviation θ̂ − θ."""

    replication: np.ndarray
    deviation: np.ndarray
    se: np.ndarray
    dropped: np.ndarray


@dataclass(frozen=True)
class Results:
    """`cells` has a row per scenario, estimator and score; `rows["cell"]` points into it."""

    study: dict[str, Any]
    cells: pd.DataFrame
    rows: pd.DataFrame
    weights: pd.DataFrame

    @cached_property
    def parameters(self) -> dict[str, dict[str, Any]]:
        return {entry["scenario"]: entry["parameters"] for entry in self.study["scenarios"]}

    @cached_property
    def _by_scenario(self) -> dict[Any, Any]:
        return self.cells.groupby("scenario").indices

    def cells_of(self, scenario: str) -> np.ndarray:
        return self._by_scenario.get(scenario, np.array([], int))

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The rows with an estimate, by cell and then by `deviation`, with the trimmed marked."""
        rows = self.rows.loc[self.rows["status"] == "ok", ["cell", *_NUMBERS]]
        # Where a design does not know its effect, the spread of the estimates is still of use.
        rows["deviation"] = rows["estimate"] - rows["theta"].fillna(0)
        rows = rows.iloc[np.lexsort((rows["deviation"], rows["cell"]))].reset_index(drop=True)
        by_cell = rows.groupby("cell")["deviation"]
        rank, count = by_cell.cumcount(), by_cell.transform("size")
        rows["dropped"] = np.minimum(rank, count - 1 - rank) < np.floor(self.study["trim"] * count)
        return rows

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return {name: self.usable[name].to_numpy() for name in ("cell", *Draws._fields)}

    def draws(self, cell: int) -> Draws:
        start, stop = np.searchsorted(self._columns["cell"], [cell, cell + 1])
        return Draws(*(self._columns[name][start:stop] for name in Draws._fields))


def load(folder: Path) -> Results:
    for name in ("study.json", "replications.parquet", "weights.parquet"):
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} does not exist; run the sweep first")
    study = json.loads((folder / "study.json").read_text(encoding="utf-8"))
    rows = pq.read_table(
        folder / "replications.parquet", columns=_TEXT + _NUMBERS, read_dictionary=_TEXT
    ).to_pandas()
    rows = rows.astype(dict.fromkeys(_NUMBERS, float) | {"replication": int})
    rows["status"] = rows["status"].astype("category").cat.set_categories(_STATUSES)
    rows.loc[(rows["status"] == "ok") & ~np.isfinite(rows["estimate"]), "status"] = "failed"
    rows["se"] = rows["se"].where(np.isfinite(rows["se"]))
    cells = _cells(study, rows[KEYS].drop_duplicates())
    rows["cell"] = pd.MultiIndex.from_frame(cells[KEYS]).get_indexer(
        pd.MultiIndex.from_frame(rows[KEYS])
    )
    if (rows["cell"] < 0).any():
        raise InputError(f"{folder}: replications.parquet has cells that study.json does not list")
    return Results(study, cells, rows, pd.read_parquet(folder / "weights.parquet"))


def _cells(study: dict[str, Any], found: pd.DataFrame) -> pd.DataFrame:
    """Every planned cell in the study's order, also those that have no rows yet."""
    scores: dict[tuple[str, str], list[str]] = {}
    for scenario, estimator, score in found.itertuples(index=False):
        scores.setdefault((scenario, estimator), []).append(score)
    designs = {entry["scenario"]: entry["design"] for entry in study["scenarios"]}
    cells = pd.DataFrame(
        cell | {"score": score, "design": designs[cell["scenario"]]}
        for cell in study["cells"]
        for score in _scores(cell, scores.get((cell["scenario"], cell["estimator"]), []))
    )
    # Of a plug-in's "file.py:function", only the function says what it is.
    cells["oracle"] = cells["method"].str.contains("oracle[^:]*$")
    several = cells.groupby("estimator")["score"].transform("nunique") > 1
    cells["label"] = cells["estimator"].mask(
        several, cells["estimator"] + " (" + cells["score"] + ")"
    )
    return cells


def _scores(cell: dict[str, Any], found: list[str]) -> list[str]:
    # A plug-in's options are its own, whatever they are called.
    planned = ["none"] if ":" in cell["method"] else cell["options"].get("score", ["none"])
    return [*planned, *(score for score in found if score not in planned)]
