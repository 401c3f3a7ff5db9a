"""The three files that a sweep collects, as the rest of this package sees them."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from dmlsweep.core.estimate import DEFAULT_LEVEL, critical_value
from dmlsweep.errors import InputError
from dmlsweep.report import files
from dmlsweep.report.keys import KEYS, RUN, TARGET, arrange

_TEXT = [*KEYS, "status", "error", "learner_failures", "warnings"]
_STATUSES = ["ok", "failed", "infeasible"]
INTERVAL = ["ci_lower", "ci_upper", "gap_lower", "gap_upper"]
_NUMBERS = ["replication", "theta", "estimate", "se", "seconds", *INTERVAL]
# Keeps an extra apart from our own columns, whatever it is called.
EXTRA = "extra:"


class Draws(NamedTuple):
    """One cell's usable replications, in the order of their deviation θ̂ − θ."""

    replication: np.ndarray
    deviation: np.ndarray
    dropped: np.ndarray


@dataclass(frozen=True)
class CollectedTables:
    """`cells` has a row for each value of KEYS, and `rows["cell"]` points into it.

    A cell's `series` names its estimator and, if need be, its score. Its `target` names its
    estimand, arm and group, unless the whole study estimates θ alone. Cells of one `contest` have
    the same scenario and target. Those of one `run` come from the same fits.
    """

    study: dict[str, Any]
    cells: pd.DataFrame
    rows: pd.DataFrame
    weights: pd.DataFrame

    @property
    def level(self) -> float:
        return self.study["level"]

    @cached_property
    def partial(self) -> str:
        """What the page, the figures and the LaTeX tables say of an unfinished sweep."""
        if not self.study["partial"]:
            return ""
        done = self.rows.groupby("run")["replication"].nunique().sum()
        planned = sum(run["planned"] for run in self.study["cells"])
        return f"Partial results: {done * 100 // planned}% of the planned replications"

    @cached_property
    def parameters(self) -> dict[str, dict[str, Any]]:
        return {entry["scenario"]: entry["parameters"] for entry in self.study["scenarios"]}

    @cached_property
    def labels(self) -> dict[str, str]:
        """By series, for those whose entry has a label: that, and what tells its series apart."""
        cells = self.cells.dropna(subset="label").drop_duplicates("series")
        uses = Counter(cells.drop_duplicates("estimator")["label"])
        return {
            cell.series: cell.label
            + cell.series.removeprefix(cell.family if uses[cell.label] > 1 else cell.estimator)
            for cell in cells.itertuples()
        }

    @cached_property
    def _by_scenario(self) -> dict[Any, Any]:
        return self.cells.groupby("scenario").indices

    def cells_of(self, scenario: str) -> np.ndarray:
        return self._by_scenario.get(scenario, np.array([], int))

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The rows with an estimate, by cell and then by `deviation`, with the trimmed marked."""
        columns = ["cell", *_NUMBERS, *(EXTRA + name for name in self.study["extras"])]
        rows = self.rows.loc[self.rows["status"] == "ok", columns]
        # Where a design does not know its effect, the spread of the estimates is still of use.
        unknown = rows["theta"].isna().groupby(rows["cell"]).transform("any")
        rows["theta"] = rows["theta"].mask(unknown)
        rows["deviation"] = rows["estimate"] - rows["theta"].fillna(0)
        rows = rows.iloc[np.lexsort((rows["deviation"], rows["cell"]))].reset_index(drop=True)
        by_cell = rows.groupby("cell")["deviation"]
        rank, count = by_cell.cumcount(), by_cell.transform("size")
        rows["dropped"] = np.minimum(rank, count - 1 - rank) < np.floor(self.study["trim"] * count)
        return rows

    @cached_property
    def _starts(self) -> list[int]:
        return np.searchsorted(self.usable["cell"], np.arange(len(self.cells) + 1)).tolist()

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.usable[name].to_numpy() for name in Draws._fields]

    def span(self, cell: int) -> slice:
        """Where a cell lies in `usable`."""
        return slice(self._starts[cell], self._starts[cell + 1])

    def draws(self, cell: int) -> Draws:
        span = self.span(cell)
        return Draws(*(column[span] for column in self._columns))


def load(folder: Path) -> CollectedTables:
    files.require_sources(folder)
    study = json.loads((folder / "study.json").read_text(encoding="utf-8"))
    has_intervals = "level" in study
    study = {"level": DEFAULT_LEVEL, "extras": [], "varied": []} | study
    study["cells"] = [_defaults(run) | run for run in study["cells"]]
    rows = _rows(folder / "replications.parquet", study["extras"], has_intervals)
    runs = pd.MultiIndex.from_tuples(
        [(run["scenario"], run["estimator"]) for run in study["cells"]]
    )
    rows["run"] = runs.get_indexer(pd.MultiIndex.from_frame(rows[RUN]))
    if (rows["run"] < 0).any():
        raise InputError(f"{folder}: replications.parquet has cells that study.json does not list")
    cells, rows = arrange(study["cells"], rows)
    designs = {entry["scenario"]: entry["design"] for entry in study["scenarios"]}
    several = cells.groupby(["estimator", "estimand"])["score"].transform("nunique") > 1
    plain = (cells[TARGET] == ["theta", "", ""]).all(axis=None)
    cells = cells.assign(
        target="" if plain else [_target(*key) for key in cells[TARGET].itertuples(index=False)],
        design=cells["scenario"].map(designs),
        series=cells["estimator"].mask(several, cells["estimator"] + " (" + cells["score"] + ")"),
    )
    weights = pd.read_parquet(folder / "weights.parquet")
    return CollectedTables(study, cells, rows.drop(columns=KEYS), weights)


def _target(estimand: str, arm: str, group: str) -> str:
    return estimand + f", arm={arm}" * bool(arm) + f", group={group}" * bool(group)


def _defaults(run: dict[str, Any]) -> dict[str, Any]:
    """What release 0.1.0 meant, which did not record these."""
    plug_in = ":" in run["method"]
    scores = ["none"] if plug_in else run["options"].get("score", ["none"])
    return {
        "oracle": bool(re.search("oracle[^:]*$", run["method"])),
        "keys": [[score, "theta"] for score in scores],
        "family": run["estimator"],
        "description": "",
        "label": None,
        "varied": {},
        "defaults_changed": {},
    }


def _rows(path: Path, extras: list[str], has_intervals: bool) -> pd.DataFrame:
    # In the tables of release 0.1.0, a column of one of these names is a design's parameter.
    absent = [] if has_intervals else ["estimand", "arm", "group", "warnings", *INTERVAL]
    text, numbers = ([name for name in names if name not in absent] for names in (_TEXT, _NUMBERS))
    rows = pq.read_table(path, columns=text + numbers + extras, read_dictionary=text).to_pandas()
    rows = rows.astype(dict.fromkeys(numbers + extras, float) | {"replication": int})
    rows = rows.rename(columns={name: EXTRA + name for name in extras})
    rows["status"] = rows["status"].astype("category").cat.set_categories(_STATUSES)
    rows.loc[(rows["status"] == "ok") & ~np.isfinite(rows["estimate"]), "status"] = "failed"
    rows["se"] = rows["se"].where(np.isfinite(rows["se"]))
    if not has_intervals:
        reach = critical_value(DEFAULT_LEVEL) * rows["se"]
        rows = rows.assign(**dict.fromkeys(absent, np.nan))
        rows = rows.assign(ci_lower=rows["estimate"] - reach, ci_upper=rows["estimate"] + reach)
    for name, blank in (("estimand", "theta"), ("arm", ""), ("group", "")):
        column = rows[name].astype("category")
        names = list(dict.fromkeys([blank, *column.cat.categories]))
        rows[name] = column.cat.set_categories(names).fillna(blank)
    return rows
