"""summary.parquet and summary.csv."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from dmlsweep.core.files import of_one_type, replacing
from dmlsweep.report import files
from dmlsweep.report.collected import EXTRA, CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import mcse_of, summarise
from dmlsweep.report.tables.table import as_csv

FORMAT = 2


def write(results: CollectedTables, folder: Path) -> None:
    both = pd.concat([summarise(results, trimmed) for trimmed in (False, True)])
    both = both.sort_index(kind="stable").reset_index(drop=True)
    keys = both[KEYS[2:]].mask(both[KEYS[2:]] == "")
    measures = both.loc[:, "theta":"seconds"].assign(planned=both["planned"])
    taken = {*KEYS, "design", *measures}
    given = [results.parameters[scenario] for scenario in both["scenario"]]
    parameters = _columns(given, "parameter_", taken, leave="theta")
    options = _columns(list(both["varied"]), "option_", taken)
    extras: dict[str, pd.Series] = {}
    for name in results.study["extras"]:
        free = _claim(name, "extra_", taken, ("", "_mcse"))
        extras |= {free: both[EXTRA + name], f"{free}_mcse": both[mcse_of(EXTRA + name)]}
    parts = [both[["scenario", "design"]], parameters, both[["estimator"]], options, keys, measures]
    table = pd.concat([*parts, pd.DataFrame(extras)], axis=1)
    table.attrs = {"format": FORMAT, "partial": results.study["partial"], "level": results.level}
    files.write_summary(folder, table.to_parquet(index=False))
    with replacing(folder / "summary.csv") as path:
        path.write_bytes(as_csv(table))


def _columns(
    given: list[dict[str, Any]], prefix: str, taken: set[str], leave: str = ""
) -> pd.DataFrame:
    names = dict.fromkeys(name for values in given for name in values if name != leave)
    return pd.DataFrame(
        {
            _claim(name, prefix, taken): of_one_type([values.get(name) for values in given])
            for name in names
        }
    )


def _claim(name: str, prefix: str, taken: set[str], endings: Iterable[str] = ("",)) -> str:
    """`name`, with `prefix` if another column has it. From now on it is taken."""
    while any(name + end in taken for end in endings):
        name = prefix + name
    taken.update(name + end for end in endings)
    return name
