"""Reading the three files that a sweep collects, into the form that the whole report uses.

study.json describes the study, replications.parquet has a row for each estimate or failure, and
weights.parquet has the learners' stacking weights. Files collected by release 0.1.0 lack some
entries and columns. Those are filled in here, so that no other module needs to know.
"""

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

from dmlsweep.core.estimands import THETA
from dmlsweep.core.estimate import DEFAULT_LEVEL, critical_value
from dmlsweep.core.key import LEVEL_COLUMNS, NO_SCORE
from dmlsweep.errors import InputError
from dmlsweep.report import files
from dmlsweep.report.keys import DEFAULT_KEY, KEYS, RUN, TARGET, assign_cells, has_default_target

_STATUSES = ["ok", "failed", "infeasible"]
# A confidence set is [ci_lower, ci_upper], less the open interval (gap_lower, gap_upper) if any.
_CONFIDENCE_SET = ["ci_lower", "ci_upper", "gap_lower", "gap_upper"]
_TEXT_COLUMNS = [*KEYS, "status", "error", "learner_failures", "warnings"]
# `theta` holds the true value, whatever the estimand.
_NUMBER_COLUMNS = ["replication", "theta", "estimate", "se", "seconds", *_CONFIDENCE_SET]
# If the tables of release 0.1.0 have a column of one of these names, it is a design's parameter.
_ADDED_SINCE_FIRST_RELEASE = [*TARGET, "warnings", *_CONFIDENCE_SET]
# An extra is a further number that an estimator returns. This prefix keeps its column apart from
# ours, whatever it is called.
EXTRA = "extra:"


class Draws(NamedTuple):
    """One cell's R usable replications, as (R,) arrays in ascending order of `deviation`."""

    replication: np.ndarray
    # The error θ̂ − θ, or θ̂ itself where θ is unknown.
    deviation: np.ndarray
    # Whether trimming drops the replication.
    dropped: np.ndarray


@dataclass(frozen=True)
class CollectedTables:
    """A study's results. `rows` has one row for each replication of each cell.

    `cells` has one row for each value of KEYS, and `rows["cell"]` indexes it. Besides the fields of
    its entry in study.json, a cell has:

    run      a number shared by the cells of one estimator in one scenario, which share their fits
    contest  a number shared by the cells with the same scenario, estimand, arm and group, which
             are ranked against each other
    series   the estimator's name, followed by the score if it has several
    target   the estimand, arm and group as text; empty if the whole study estimates θ alone
    """

    study: dict[str, Any]
    cells: pd.DataFrame
    rows: pd.DataFrame
    weights: pd.DataFrame

    @property
    def level(self) -> float:
        """The confidence level of the estimators' intervals."""
        return self.study["level"]

    @cached_property
    def partial_notice(self) -> str:
        """The notice that marks the output of an unfinished sweep, or else empty text."""
        if not self.study["partial"]:
            return ""
        done = self.rows.groupby("run")["replication"].nunique().sum()
        planned = sum(run["planned"] for run in self.study["cells"])
        return f"Partial results: {done * 100 // planned}% of the planned replications"

    @cached_property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """The design's parameters, by scenario."""
        return {entry["scenario"]: entry["parameters"] for entry in self.study["scenarios"]}

    @cached_property
    def labels(self) -> dict[str, str]:
        """The name to display for each series whose entry in `estimators:` has a label.

        The label replaces the estimator's name. Where several estimators share it, it replaces only
        the entry's name (`family`), so that the varied options still tell them apart.
        """
        cells = self.cells.dropna(subset="label").drop_duplicates("series")
        uses = Counter(cells.drop_duplicates("estimator")["label"])
        labels = {}
        for cell in cells.itertuples():
            replaced = cell.family if uses[cell.label] > 1 else cell.estimator
            labels[cell.series] = cell.label + cell.series.removeprefix(replaced)
        return labels

    @cached_property
    def _cells_by_scenario(self) -> dict[Any, Any]:
        return self.cells.groupby("scenario").indices

    def cells_of(self, scenario: str) -> np.ndarray:
        """Return the indices of a scenario's cells."""
        return self._cells_by_scenario.get(scenario, np.array([], int))

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The rows that have an estimate, sorted by cell and then by `deviation` (see `Draws`).

        `dropped` marks the ⌊trim · R⌋ lowest and the ⌊trim · R⌋ highest of a cell's R rows.
        """
        columns = ["cell", *_NUMBER_COLUMNS, *(EXTRA + name for name in self.study["extras"])]
        rows = self.rows.loc[self.rows["status"] == "ok", columns]
        # Where a design does not know its effect, the spread of the estimates is still of use.
        truth_unknown = rows["theta"].isna().groupby(rows["cell"]).transform("any")
        rows["theta"] = rows["theta"].mask(truth_unknown)
        rows["deviation"] = rows["estimate"] - rows["theta"].fillna(0)
        rows = rows.iloc[np.lexsort((rows["deviation"], rows["cell"]))].reset_index(drop=True)
        by_cell = rows.groupby("cell")["deviation"]
        rank = by_cell.cumcount()
        count = by_cell.transform("size")
        rows["dropped"] = np.minimum(rank, count - 1 - rank) < np.floor(self.study["trim"] * count)
        return rows

    @cached_property
    def _cell_starts(self) -> list[int]:
        return np.searchsorted(self.usable["cell"], np.arange(len(self.cells) + 1)).tolist()

    @cached_property
    def _draw_columns(self) -> list[np.ndarray]:
        return [self.usable[name].to_numpy() for name in Draws._fields]

    def span(self, cell: int) -> slice:
        """Return the positions of a cell's rows in `usable`."""
        return slice(self._cell_starts[cell], self._cell_starts[cell + 1])

    def draws(self, cell: int) -> Draws:
        span = self.span(cell)
        return Draws(*(column[span] for column in self._draw_columns))


def load(folder: Path) -> CollectedTables:
    """Read the collected files in `<results>/<name>`."""
    files.require_sources(folder)
    study = json.loads((folder / "study.json").read_text(encoding="utf-8"))
    is_first_release = "level" not in study
    study = {"level": DEFAULT_LEVEL, "extras": [], "varied": []} | study
    study["cells"] = [_first_release_defaults(run) | run for run in study["cells"]]

    rows = _read_rows(folder / "replications.parquet", study["extras"], is_first_release)
    runs = pd.MultiIndex.from_frame(pd.DataFrame(study["cells"], columns=RUN))
    rows["run"] = runs.get_indexer(pd.MultiIndex.from_frame(rows[RUN]))
    if (rows["run"] < 0).any():
        raise InputError(f"{folder}: replications.parquet has cells that study.json does not list")

    cells, rows = assign_cells(study["cells"], rows)
    designs = {entry["scenario"]: entry["design"] for entry in study["scenarios"]}
    cells = cells.assign(
        target=_target_names(cells),
        design=cells["scenario"].map(designs),
        series=_series_names(cells),
    )
    weights = pd.read_parquet(folder / "weights.parquet")
    return CollectedTables(study, cells, rows.drop(columns=KEYS), weights)


def _series_names(cells: pd.DataFrame) -> pd.Series:
    has_several = cells.groupby(["estimator", "estimand"])["score"].transform("nunique") > 1
    return cells["estimator"].mask(has_several, cells["estimator"] + " (" + cells["score"] + ")")


def _target_names(cells: pd.DataFrame) -> list[str]:
    """Name each cell's target, as in "ate, arm=b, group=young"."""
    targets = list(cells[TARGET].itertuples(index=False))
    if all(map(has_default_target, targets)):
        return [""] * len(targets)
    names = []
    for target in targets:
        parts = [target.estimand]
        for column in LEVEL_COLUMNS:
            if level := getattr(target, column):
                parts.append(f"{column}={level}")
        names.append(", ".join(parts))
    return names


def _read_rows(path: Path, extras: list[str], is_first_release: bool) -> pd.DataFrame:
    """Read replications.parquet. An estimate that is not finite counts as a failure."""
    absent = _ADDED_SINCE_FIRST_RELEASE if is_first_release else []
    texts = [name for name in _TEXT_COLUMNS if name not in absent]
    numbers = [name for name in _NUMBER_COLUMNS if name not in absent] + extras
    rows = pq.read_table(path, columns=texts + numbers, read_dictionary=texts).to_pandas()
    rows = rows.astype(dict.fromkeys(numbers, float) | {"replication": int})
    rows = rows.rename(columns={name: EXTRA + name for name in extras})
    rows["status"] = rows["status"].astype("category").cat.set_categories(_STATUSES)
    rows.loc[(rows["status"] == "ok") & ~np.isfinite(rows["estimate"]), "status"] = "failed"
    rows["se"] = rows["se"].where(np.isfinite(rows["se"]))
    if is_first_release:
        # That release stored no intervals. It meant normal ones, at the default level.
        half_width = critical_value(DEFAULT_LEVEL) * rows["se"]
        rows = rows.assign(**dict.fromkeys(absent, np.nan))
        rows["ci_lower"] = rows["estimate"] - half_width
        rows["ci_upper"] = rows["estimate"] + half_width
    for name in TARGET:
        default = getattr(DEFAULT_KEY, name)
        column = rows[name].astype("category")
        categories = list(dict.fromkeys([default, *column.cat.categories]))
        rows[name] = column.cat.set_categories(categories).fillna(default)
    return rows


def _first_release_defaults(run: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a run that release 0.1.0 did not record, with the values it implied."""
    is_plugin = ":" in run["method"]
    scores = [NO_SCORE] if is_plugin else run["options"].get("score", [NO_SCORE])
    return {
        "oracle": bool(re.search("oracle[^:]*$", run["method"])),
        "keys": [[score, THETA.name] for score in scores],
        "family": run["estimator"],
        "description": "",
        "label": None,
        "varied": {},
        "defaults_changed": {},
    }
