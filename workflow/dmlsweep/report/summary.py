"""Writing summary.parquet and summary.csv: every measure of every cell, untrimmed and trimmed.

Parameters, varied options and extras each get a column. Users name those, so one that clashes with
another column gets the prefix `parameter_`, `option_` or `extra_`.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from dmlsweep.core.files import of_one_type, replacing
from dmlsweep.core.key import KEY_COLUMNS
from dmlsweep.report import files
from dmlsweep.report.collected import EXTRA, CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import mcse_of, summarise
from dmlsweep.report.spreadsheet import as_csv

# The version of the columns' layout, which summary.parquet records.
FORMAT = 2


def write(results: CollectedTables, folder: Path) -> None:
    table = _summary_table(results)
    table.attrs = {"format": FORMAT, "partial": results.study["partial"], "level": results.level}
    files.write_summary(folder, table.to_parquet(index=False))
    with replacing(folder / "summary.csv") as path:
        path.write_bytes(as_csv(table))


def _summary_table(results: CollectedTables) -> pd.DataFrame:
    """Return two rows for each cell, the untrimmed one first."""
    cells = pd.concat([summarise(results, trimmed=False), summarise(results, trimmed=True)])
    cells = cells.sort_index(kind="stable").reset_index(drop=True)
    keys = cells[list(KEY_COLUMNS)]
    measures = cells.loc[:, "theta":"seconds"].assign(planned=cells["planned"])

    taken = {*KEYS, "design", *measures}
    by_row = [results.parameters[scenario] for scenario in cells["scenario"]]
    # The measures already have a column `theta`, the true effect.
    parameters = _setting_columns(by_row, "parameter_", taken, skip="theta")
    options = _setting_columns(list(cells["varied"]), "option_", taken)
    extras: dict[str, pd.Series] = {}
    for name in results.study["extras"]:
        column = _reserve_name(name, "extra_", taken, suffixes=("", "_mcse"))
        extras[column] = cells[EXTRA + name]
        extras[f"{column}_mcse"] = cells[mcse_of(EXTRA + name)]

    parts = [
        cells[["scenario", "design"]],
        parameters,
        cells[["estimator"]],
        options,
        keys.mask(keys == ""),
        measures,
        pd.DataFrame(extras),
    ]
    return pd.concat(parts, axis=1)


def _setting_columns(
    rows: list[dict[str, Any]], prefix: str, taken: set[str], skip: str | None = None
) -> pd.DataFrame:
    """Make a column of each parameter or option that any of `rows` has."""
    columns = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
        if name != skip:
            column = _reserve_name(name, prefix, taken)
            columns[column] = of_one_type([row.get(name) for row in rows])
    return pd.DataFrame(columns)


def _reserve_name(name: str, prefix: str, taken: set[str], suffixes: Iterable[str] = ("",)) -> str:
    """Put `prefix` before `name` until it is free with every suffix, and add those to `taken`."""
    while any(name + suffix in taken for suffix in suffixes):
        name = prefix + name
    taken.update(name + suffix for suffix in suffixes)
    return name
