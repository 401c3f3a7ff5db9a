"""How many replications suffice. A shorter run is a prefix of a longer one, so one run tells."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import Z95, summarise

SHORTEST_RUN = 200
# A bias of a tenth of the SD costs a 95% interval a tenth of a point of coverage.
TOLERANCE = 0.1


def longest_run(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """The measures on the first `first` replications of the scenario that has the most."""
    longest = summary.loc[summary["replications"].idxmax()]
    if longest["replications"] < SHORTEST_RUN:
        return pd.DataFrame()
    cells = summary.loc[results.cells_of(longest["scenario"])]
    cells = cells.index[
        (cells["contest"] == longest["contest"])
        & (cells["replications"] * 2 >= longest["replications"])
    ]
    rows = results.rows[results.rows["cell"].isin(cells)]
    rows = rows.assign(cell=cells.get_indexer(rows["cell"]))
    part = replace(results, cells=results.cells.loc[cells].reset_index(drop=True))
    total = rows["replication"].max() + 1
    sizes = [step * 10**power for power in range(1, 9) for step in (1, 2, 3, 5)]
    return pd.concat(
        [
            summarise(replace(part, rows=rows[rows["replication"] < size]), False).assign(
                first=size
            )
            for size in [*(size for size in sizes if size < total), total]
        ],
        ignore_index=True,
    )


def sufficient(prefixes: pd.DataFrame) -> pd.DataFrame:
    """For each estimator, the prefix from which the bias stays near its final value."""
    records = []
    for _, run in prefixes.groupby("series", sort=False):
        last = run.iloc[-1]
        record = last[[*KEYS, "target", "series", "replications", "sd"]].to_dict()
        for measure in ("bias", "median_bias"):
            near = (run[measure] - last[measure]).abs() <= TOLERANCE * last["sd"]
            record[f"{measure}_settles"] = run["first"][near[::-1].cummin()[::-1]].min()
        # The count at which the 95% Monte Carlo interval of the bias is ±0.01.
        record["for_one_hundredth"] = np.ceil((Z95 * last["sd"] / 0.01) ** 2)
        records.append(record)
    return pd.DataFrame(records)
