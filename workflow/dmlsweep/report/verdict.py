"""Each estimator's standing among its rivals. They see the same draws, so are compared in pairs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, chdtri, stdtrit

from dmlsweep.core.estimate import critical_value
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS
from dmlsweep.report.measures import Z95, lengths

# With fewer replications than this, an estimator is not ranked against ones that have as many.
FEWEST = 20
# Intervals are fair up to the first multiple of the length that their estimator's errors call for,
# as exact t intervals are from two degrees of freedom. They are wide beyond the second multiple of
# the shortest fair ones, or if none are fair.
OVER_NEED, OVER_RIVAL = 2, 1.5
BEST, TIED, BEHIND = "lowest RMSE", "within error", "higher RMSE"
WIDE, UNDERCOVERS, UNJUDGED, LIMIT = "wide intervals", "loses coverage", "not judged", "oracle"
SOUND = [BEST, TIED, BEHIND]


class Difference(NamedTuple):
    pairs: int = 0
    mean: float = np.nan
    mcse: float = np.nan

    @property
    def clearly_positive(self) -> bool:
        return bool(self.mean > stdtrit(self.pairs - 1, 0.975) * self.mcse)


def paired(results: CollectedTables, cell: int, other: int, power: int) -> Difference:
    """The mean of (θ̂ − θ)^power in `cell` less that in `other`, on the draws that both have."""
    first, second = results.draws(cell), results.draws(other)
    _, here, there = np.intersect1d(
        first.replication, second.replication, assume_unique=True, return_indices=True
    )
    if len(here) < 2:
        return Difference(len(here))
    gaps = first.deviation[here] ** power - second.deviation[there] ** power
    return Difference(len(gaps), gaps.mean(), gaps.std(ddof=1) / np.sqrt(len(gaps)))


def standings(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """`summary` with each cell's standing in its contest, and its distance from the leader."""
    covered = (summary["coverage"] * summary["intervals"]).round().fillna(0).astype(int)
    # A replication that gives no interval has not covered the effect.
    tried = summary["replications"] + summary["failed"] + summary["infeasible"]
    keeps = bdtr(covered, tried, results.level) >= 0.025
    rivals = summary["replications"].mask(summary["oracle"], 0)
    needed = rivals.groupby(summary["contest"]).transform("max").clip(2, FEWEST)
    judged = (summary["replications"] >= 2) & (tried >= needed) & summary["coverage"].notna()
    wide = _wide(results, summary, judged & keeps & ~summary["oracle"])
    standing = np.select(
        [summary["oracle"], ~judged, ~keeps, wide], [LIMIT, UNJUDGED, UNDERCOVERS, WIDE], BEHIND
    ).astype(object)
    gaps = [Difference()] * len(summary)
    counts, mse = summary["replications"].to_numpy(), summary["mse"].to_numpy()
    for cells in summary.groupby("contest").indices.values():
        candidates = sorted(cells[standing[cells] == BEHIND], key=lambda cell: -counts[cell])
        # An MSE that overflows is blank, and is never the lowest.
        candidates = [cell for cell in candidates if np.isfinite(mse[cell])]
        if not candidates:
            continue
        # With equal counts this finds the lowest RMSE. With unequal ones, a short run has to
        # win on the draws that it shares, and cannot win by having had easier ones.
        leader = candidates[0]
        for cell in candidates[1:]:
            if paired(results, cell, leader, 2).mean < 0:
                leader = cell
        for cell in cells[(cells != leader) & np.isfinite(mse[cells])]:
            gaps[cell] = paired(results, cell, leader, 2)
            # One wild estimate gives t = 1 however large it is, but twice the RMSE is no tie.
            wild = gaps[cell].pairs >= FEWEST and gaps[cell].mean > 3 * mse[leader]
            if standing[cell] == BEHIND and not (gaps[cell].clearly_positive or wild):
                standing[cell] = TIED
        standing[leader] = BEST
    pairs, gap, mcse = zip(*gaps, strict=True)
    return summary.assign(
        standing=standing,
        covered=(covered / tried).where(summary["coverage"].notna()),
        pairs=pairs,
        excess_mse=gap,
        excess_mse_mcse=mcse,
    )


def _wide(results: CollectedTables, summary: pd.DataFrame, valid: pd.Series) -> pd.Series:
    """Whether each cell's intervals are too long to be of use, beyond Monte Carlo error."""
    usable = results.usable
    each = lengths(usable).dropna()
    cell = usable["cell"][each.index]
    # The longest tenth are capped, so that an honest set may now and then be unbounded. A median
    # would let nearly half of them be as long as the estimator likes.
    cap = each.groupby(cell).quantile(0.9, interpolation="nearest")
    capped = each.clip(upper=cell.map(cap)).groupby(cell)
    length = capped.mean().mask(np.isinf(cap), np.inf).reindex(summary.index)
    margin = Z95 * capped.sem().reindex(summary.index).replace(np.inf, 0).fillna(0)
    count = summary["replications"]
    largest_rmse = summary["rmse"] * np.sqrt(count / chdtri(count, 0.975))
    need = 2 * critical_value(results.level) * largest_rmse
    fair = valid & (length - margin <= OVER_NEED * need)
    shortest = (length + margin).where(fair).groupby(summary["contest"]).transform("min")
    return ~(length - margin <= OVER_RIVAL * shortest)


def against_oracle(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Each cell less `oracle-ols`, draw by draw. The noise that they share cancels."""
    oracles = summary[summary["method"] == "oracle-ols"].drop_duplicates("contest")
    contests, records = summary.groupby("contest").indices, []
    for oracle, contest, rmse in oracles[["contest", "rmse"]].itertuples():
        for cell in set(contests[contest]) - {oracle}:
            bias, mse = (paired(results, cell, oracle, power) for power in (1, 2))
            # Without a truth there is no RMSE, and the squares are not errors.
            excess = mse[1:] if np.isfinite(rmse) else (np.nan, np.nan)
            records.append((cell, *bias, *excess, rmse))
    names = ["pairs", "difference", "difference_mcse", "excess_mse", "excess_mse_mcse", "limit"]
    table = pd.DataFrame(records, columns=["cell", *names]).set_index("cell").sort_index()
    table = summary[[*KEYS, "target", "series", "rmse"]].join(table, how="inner")
    table["rmse_ratio"] = table["rmse"] / table.pop("limit")
    return table[table["pairs"] >= 2].replace([np.inf, -np.inf], np.nan)
