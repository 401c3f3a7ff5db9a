"""Which estimates each estimator owes in each scenario, and the rows of those that it did not give.

A replication that fails cannot say which estimands, arms and groups it would have given, so the
store lists it under the planned keys. Here it comes to count against every key that the
estimator has.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

RUN = ["scenario", "estimator"]
# What is estimated. No arm, or no group, is the empty text.
TARGET = ["estimand", "arm", "group"]
KEYS = [*RUN, "score", *TARGET]
LEFT_OUT = "it gave no estimate of this, where another estimator did"

Key = tuple[str, ...]


def arrange(planned: list[dict[str, Any]], rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A cell for each key of each of the `planned` runs, and the rows with their `cell`.

    `rows["run"]` points into `planned`.
    """
    succeeded = (rows["status"] == "ok").groupby([rows["run"], rows["replication"]])
    any_ok = succeeded.transform("any")
    named = (rows["arm"] != "") | (rows["group"] != "")
    found = rows.groupby(["run", *KEYS[2:]], observed=True, sort=False).ngroup().to_numpy()
    _, first = np.unique(found, return_index=True)
    keys = list(rows[["run", *KEYS[2:]]].iloc[first].itertuples(index=False, name=None))
    known = np.bincount(found, any_ok | named, len(keys)) > 0
    owed = _owed(planned, [key for key, real in zip(keys, known, strict=True) if real])
    place = {key: cell for cell, key in enumerate(owed)}
    rows["cell"] = np.array([place.get(key, -1) for key in keys], int)[found]
    cells = pd.DataFrame(owed, columns=["run", *KEYS[2:]])
    cells = cells.join(pd.DataFrame(planned), on="run")
    cells["contest"] = cells.groupby(["scenario", *TARGET], sort=False).ngroup()
    return cells, _completed(cells, rows, any_ok)


def _owed(planned: list[dict[str, Any]], given: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """(run, score, estimand, arm, group) of every cell, in the study's order."""
    by_run: dict[int, list[Key]] = defaultdict(list)
    by_estimator: dict[str, dict[Key, None]] = defaultdict(dict)
    parts: dict[Key, dict[Key, None]] = defaultdict(dict)
    for run, score, estimand, *part in sorted(given):
        by_run[run].append((score, estimand, *part))
        by_estimator[planned[run]["estimator"]][score, estimand] = None
        parts[planned[run]["scenario"], estimand][tuple(part)] = None
    owed = []
    for run, entry in enumerate(planned):
        order = {tuple(pair): i for i, pair in enumerate(entry["keys"])}
        # With no estimate here, it owes what it gives elsewhere, for its rivals' arms and groups.
        keys = by_run[run] or [
            (score, estimand, *part)
            for score, estimand in by_estimator[entry["estimator"]] or order
            for part in parts.get((entry["scenario"], estimand), [("", "")])
        ]
        owed += [(run, *key) for key in sorted(keys, key=lambda k: order.get(k[:2], len(order)))]
    return owed


def _completed(cells: pd.DataFrame, rows: pd.DataFrame, any_ok: pd.Series) -> pd.DataFrame:
    """`rows` without the stand-ins for unknown keys, and with a row for each estimate not given."""
    placed = rows["cell"].to_numpy() >= 0
    attempts = rows.groupby("run")["replication"].nunique().reindex(cells["run"], fill_value=0)
    short = cells[np.bincount(rows["cell"][placed], minlength=len(cells)) < attempts.to_numpy()]
    kept = rows if placed.all() else rows[placed]
    if short.empty:
        return kept
    attempt = rows[["run", "replication", "status", "error", "seconds"]].assign(any_ok=any_ok)
    attempt = attempt[attempt["run"].isin(short["run"])].drop_duplicates(["run", "replication"])
    owed = attempt.merge(short[["run", "contest"]].reset_index(names="cell"), on="run")
    owed = owed[~_among(owed, kept[kept["cell"].isin(short.index)], "cell")]
    ok = kept.loc[kept["status"] == "ok", ["cell", "replication"]].join(cells["contest"], on="cell")
    # A group that a draw lacks is missing for everyone, and nobody's failure.
    owed = owed[~owed["any_ok"] | _among(owed, ok[ok["contest"].isin(short["contest"])], "contest")]
    left_out = owed.pop("any_ok")
    owed["status"] = owed["status"].mask(left_out, "infeasible")
    owed["error"] = owed["error"].astype(object).mask(left_out, LEFT_OUT)
    return pd.concat([kept, owed.drop(columns="contest")], ignore_index=True)


def _among(these: pd.DataFrame, those: pd.DataFrame, column: str) -> np.ndarray:
    here, there = (pd.MultiIndex.from_frame(f[[column, "replication"]]) for f in (these, those))
    return here.isin(there)
