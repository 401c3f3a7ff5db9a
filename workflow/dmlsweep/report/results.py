"""The three files that a sweep collects, as the rest of this package sees them."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from dmlsweep.errors import InputError

KEYS = ["scenario", "estimator", "score"]
_TEXT = [*KEYS, "status", "error", "learner_failures"]
_NUMBERS = ["replication", "theta", "estimate", "se", "seconds"]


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

    def of(self, cell: int) -> pd.DataFrame:
        """One cell's usable rows."""
        start, stop = np.searchsorted(self.usable["cell"].to_numpy(), [cell, cell + 1])
        return self.usable.iloc[start:stop]


def load(folder: Path) -> Results:
    for name in ("study.json", "replications.parquet", "weights.parquet"):
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} does not exist; run the sweep first")
    study = json.loads((folder / "study.json").read_text(encoding="utf-8"))
    rows = pq.read_table(
        folder / "replications.parquet", columns=_TEXT + _NUMBERS, read_dictionary=_TEXT
    ).to_pandas()
    rows = rows.astype(dict.fromkeys(_NUMBERS, float) | {"replication": int})
    statuses = pd.CategoricalDtype(["ok", "failed", "infeasible"])
    rows["status"] = rows["status"].astype("category").cat.set_categories(statuses.categories)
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
    cells["oracle"] = cells["method"].str.contains("oracle") & ~cells["method"].str.contains(":")
    several = cells.groupby("estimator")["score"].transform("nunique") > 1
    cells["label"] = cells["estimator"].mask(
        several, cells["estimator"] + " (" + cells["score"] + ")"
    )
    return cells


def _scores(cell: dict[str, Any], found: list[str]) -> list[str]:
    # A plug-in's options are its own, whatever they are called.
    planned = ["none"] if ":" in cell["method"] else cell["options"].get("score", ["none"])
    return [*planned, *(score for score in found if score not in planned)]
