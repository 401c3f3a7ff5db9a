"""How many replications suffice.

A replication's data depend only on its number, so a shorter run is a prefix of a longer one. The
measures on the first 10, 20, 30, 50, ... replications thus show what shorter runs would have given.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import Z95, summarise

# A shorter run's final values are too noisy to compare its prefixes with.
_MIN_REPLICATIONS = 200
# In SDs. A bias of a tenth of the SD costs a 95% interval a tenth of a point of coverage.
TOLERANCE = 0.1


def summarise_prefixes(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Return the measures of each prefix, with its length in the column `first`.

    The cells are that with the most estimates, and the others of its contest that have at least
    half as many. The frame is empty if no run is long enough.
    """
    longest = summary.loc[summary["replications"].idxmax()]
    if longest["replications"] < _MIN_REPLICATIONS:
        return pd.DataFrame()
    in_contest = summary["contest"] == longest["contest"]
    cells = summary.index[in_contest & (2 * summary["replications"] >= longest["replications"])]
    rows = results.rows[results.rows["cell"].isin(cells)]
    rows = rows.assign(cell=cells.get_indexer(rows["cell"]))
    subset = replace(results, cells=results.cells.loc[cells].reset_index(drop=True))
    summaries = []
    for length in _prefix_lengths(rows["replication"].max() + 1):
        prefix = replace(subset, rows=rows[rows["replication"] < length])
        summaries.append(summarise(prefix, trimmed=False).assign(first=length))
    return pd.concat(summaries, ignore_index=True)


def _prefix_lengths(total: int) -> list[int]:
    """List 10, 20, 30, 50, 100, 200, ... up to and including `total`."""
    lengths = []
    decade = 10
    while decade < total:
        lengths += [step * decade for step in (1, 2, 3, 5) if step * decade < total]
        decade *= 10
    return [*lengths, total]


def replications_needed(prefixes: pd.DataFrame) -> pd.DataFrame:
    """Return, for each estimator, the numbers of replications that its bias needs.

    bias_settles, median_bias_settles   the shortest prefix from which the measure stays within
                                        TOLERANCE · SD of its final value
    for_one_hundredth                   ⌈(1.96 · SD / 0.01)²⌉, at which the bias has a 95% Monte
                                        Carlo interval of ±0.01
    """
    records = []
    for _, run in prefixes.groupby("series", sort=False):
        final = run.iloc[-1]
        record = final[[*KEYS, "target", "series", "replications", "sd"]].to_dict()
        for measure in ("bias", "median_bias"):
            is_near = (run[measure] - final[measure]).abs() <= TOLERANCE * final["sd"]
            stays_near = is_near[::-1].cummin()[::-1]
            record[f"{measure}_settles"] = run["first"][stays_near].min()
        record["for_one_hundredth"] = np.ceil((Z95 * final["sd"] / 0.01) ** 2)
        records.append(record)
    return pd.DataFrame(records)
