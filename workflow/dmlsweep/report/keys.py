"""Which estimates each estimator should give in each scenario, and rows for those that it did not.

A *run* is one estimator in one scenario. Each of its replications gives an estimate for one or more
keys (`core.key.Key`), and a *cell* of the report is one key of one run.

A replication that fails cannot say which estimands, arms and groups it would have given, so the
store lists it under placeholder keys from the plan. Here it is counted against every key of its
run. Otherwise an estimator could look better by failing on the hard draws.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.core.key import KEY_COLUMNS, LEVEL_COLUMNS, TARGET_COLUMNS, Key

# These are lists because pandas takes a tuple for the name of one column.
RUN = ["scenario", "estimator"]
TARGET = list(TARGET_COLUMNS)
KEYS = [*RUN, *KEY_COLUMNS]
# The report writes "no arm" and "no group" as empty text, since `groupby` drops missing values.
_NO_LEVELS = dict.fromkeys(LEVEL_COLUMNS, "")
DEFAULT_KEY = Key()._replace(**_NO_LEVELS)
_OMITTED = "it gave no estimate of this, where another estimator did"


def has_default_target(cell: Any) -> bool:
    """Whether a cell estimates θ, for all rows and without arms."""
    return tuple(getattr(cell, name) for name in TARGET_COLUMNS) == DEFAULT_KEY.target


def assign_cells(
    runs: list[dict[str, Any]], rows: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the study's cells, and the completed rows with the index of each one's `cell`.

    `runs` are the entries that study.json lists under "cells", and `rows["run"]` indexes them.
    """
    is_ok = rows["status"] == "ok"
    any_ok = is_ok.groupby([rows["run"], rows["replication"]]).transform("any")
    columns = ["run", *KEY_COLUMNS]
    codes = rows.groupby(columns, observed=True, sort=False).ngroup().to_numpy()
    _, first_rows = np.unique(codes, return_index=True)
    distinct = rows[columns].iloc[first_rows].itertuples(index=False)
    stored = [(run, Key(*key)) for run, *key in distinct]

    # A key is no placeholder if it names an arm or a group, or comes from a fit with an estimate.
    has_level = (rows[list(LEVEL_COLUMNS)] != "").any(axis=1)
    is_real = np.bincount(codes, any_ok | has_level, len(stored)) > 0
    expected = _expected_keys(runs, [stored[code] for code in np.flatnonzero(is_real)])

    cell_index = {pair: cell for cell, pair in enumerate(expected)}
    rows["cell"] = np.array([cell_index.get(pair, -1) for pair in stored], int)[codes]
    cells = pd.DataFrame([(run, *key) for run, key in expected], columns=columns)
    cells = cells.join(pd.DataFrame(runs), on="run")
    cells["contest"] = cells.groupby(["scenario", *TARGET], sort=False).ngroup()
    return cells, _complete_rows(cells, rows, any_ok)


def _expected_keys(
    runs: list[dict[str, Any]], observed: list[tuple[int, Key]]
) -> list[tuple[int, Key]]:
    """List the run and key of every cell, in the study's order.

    A run has the keys that were observed for it. If there are none, it has the scores and estimands
    of its estimator in other scenarios, or else the planned ones, each with the arms and groups
    that other estimators gave in this scenario.
    """
    keys_by_run: dict[int, list[Key]] = defaultdict(list)
    # The inner dicts are sets that keep their order. A pair is a score and an estimand.
    pairs_by_estimator: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
    levels_by_estimand: dict[tuple[str, str], dict[tuple[str, ...], None]] = defaultdict(dict)
    for index, key in sorted(observed):
        run = runs[index]
        levels = tuple(getattr(key, name) for name in LEVEL_COLUMNS)
        keys_by_run[index].append(key)
        pairs_by_estimator[run["estimator"]][key.score, key.estimand] = None
        levels_by_estimand[run["scenario"], key.estimand][levels] = None

    expected = []
    for index, run in enumerate(runs):
        planned_order = {(score, estimand): i for i, (score, estimand) in enumerate(run["keys"])}
        keys = keys_by_run[index]
        if not keys:
            for score, estimand in pairs_by_estimator[run["estimator"]] or planned_order:
                overall = DEFAULT_KEY._replace(score=score, estimand=estimand)
                all_levels = levels_by_estimand[run["scenario"], estimand]
                if not all_levels:
                    keys.append(overall)
                for levels in all_levels:
                    keys.append(overall._replace(**dict(zip(LEVEL_COLUMNS, levels, strict=True))))
        keys.sort(key=lambda key: planned_order.get((key.score, key.estimand), len(planned_order)))
        expected += [(index, key) for key in keys]
    return expected


def _complete_rows(cells: pd.DataFrame, rows: pd.DataFrame, any_ok: pd.Series) -> pd.DataFrame:
    """Drop the rows of placeholder keys, and add a row for each estimate that is missing.

    `any_ok` says, for each row, whether its replication gave an estimate for any key.
    """
    has_cell = rows["cell"].to_numpy() >= 0
    kept = rows if has_cell.all() else rows[has_cell]
    attempted = rows.groupby("run")["replication"].nunique().reindex(cells["run"], fill_value=0)
    incomplete = cells[np.bincount(kept["cell"], minlength=len(cells)) < attempted.to_numpy()]
    if incomplete.empty:
        return kept

    fits = rows[["run", "replication", "status", "error", "seconds"]].assign(any_ok=any_ok)
    fits = fits[fits["run"].isin(incomplete["run"])].drop_duplicates(["run", "replication"])
    missing = fits.merge(incomplete[["run", "contest"]].reset_index(names="cell"), on="run")
    missing = missing[~_occurs_in(missing, kept[kept["cell"].isin(incomplete.index)], "cell")]

    # A group that a draw lacks is missing for every estimator, and counts against none.
    estimates = kept.loc[kept["status"] == "ok", ["cell", "replication"]]
    estimates = estimates.join(cells["contest"], on="cell")
    estimates = estimates[estimates["contest"].isin(incomplete["contest"])]
    missing = missing[~missing["any_ok"] | _occurs_in(missing, estimates, "contest")]

    omitted = missing.pop("any_ok")
    missing["status"] = missing["status"].mask(omitted, "infeasible")
    missing["error"] = missing["error"].astype(object).mask(omitted, _OMITTED)
    return pd.concat([kept, missing.drop(columns="contest")], ignore_index=True)


def _occurs_in(rows: pd.DataFrame, others: pd.DataFrame, column: str) -> np.ndarray:
    """Whether, for each of `rows`, one of `others` has the same replication and `column`."""
    columns = [column, "replication"]
    return pd.MultiIndex.from_frame(rows[columns]).isin(pd.MultiIndex.from_frame(others[columns]))
