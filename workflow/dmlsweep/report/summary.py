"""summary.parquet and summary.csv."""

from pathlib import Path

import pandas as pd

from dmlsweep.core.output import of_one_type, replacing
from dmlsweep.report.collected import Results
from dmlsweep.report.files import write_csv
from dmlsweep.report.measures import summarise

FORMAT = 1


def write(results: Results, folder: Path) -> None:
    both = pd.concat([summarise(results, trimmed) for trimmed in (False, True)])
    both = both.sort_index(kind="stable").reset_index(drop=True)
    keys = ["scenario", "design", "estimator", "score"]
    measures = both.loc[:, "theta":].assign(planned=both["planned"])
    parameters = _parameter_columns(results, taken={*keys, *measures})
    table = pd.concat(
        [both[keys[:2]].join(parameters, on="scenario"), both[keys[2:]], measures], axis=1
    )
    table.attrs = {"format": FORMAT, "partial": results.study["partial"]}
    with replacing(folder / "summary.parquet") as path:
        table.to_parquet(path, index=False)
    with replacing(folder / "summary.csv") as path:
        write_csv(table, path)


def _parameter_columns(results: Results, taken: set[str]) -> pd.DataFrame:
    scenarios = results.parameters
    names = dict.fromkeys(name for given in scenarios.values() for name in given if name != "theta")
    columns = {
        f"parameter_{name}" if name in taken else name: of_one_type(
            [given.get(name) for given in scenarios.values()]
        )
        for name in names
    }
    return pd.DataFrame(columns, index=list(scenarios))
