"""Differences between two estimators, draw by draw.

All estimators of a scenario see the same data sets (common random numbers), so their errors
e = θ̂ − θ are correlated. A paired difference cancels the noise that they share. On the m
replications in which both estimators, a and b, have an estimate:

    dᵢ = eᵢ(a)ᵏ − eᵢ(b)ᵏ,    difference = mean(d),    Monte Carlo SE = SD(d) / √m.

With k = 1 this is the difference in bias, and with k = 2 the difference in MSE.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.keys import KEYS


class PairedDifference(NamedTuple):
    pairs: int = 0
    mean: float = np.nan
    mcse: float = np.nan

    @property
    def is_significantly_positive(self) -> bool:
        return exceeds_monte_carlo_error(self.mean, self.mcse, self.pairs)


def exceeds_monte_carlo_error(mean: float, mcse: float, count: int) -> bool:
    """Whether mean / MCSE exceeds the 97.5% quantile of t with count − 1 degrees of freedom."""
    return bool(mean > stdtrit(count - 1, 0.975) * mcse)


def bias_difference(results: CollectedTables, cell: int, other: int) -> PairedDifference:
    """Return the bias of `cell` minus that of `other`."""
    return _difference(results, cell, other, exponent=1)


def mse_difference(results: CollectedTables, cell: int, other: int) -> PairedDifference:
    """Return the MSE of `cell` minus that of `other`."""
    return _difference(results, cell, other, exponent=2)


def _difference(results: CollectedTables, cell: int, other: int, exponent: int) -> PairedDifference:
    a = results.draws(cell)
    b = results.draws(other)
    shared, in_a, in_b = np.intersect1d(
        a.replication, b.replication, assume_unique=True, return_indices=True
    )
    pairs = len(shared)
    if pairs < 2:
        return PairedDifference(pairs)
    d = a.deviation[in_a] ** exponent - b.deviation[in_b] ** exponent
    return PairedDifference(pairs, d.mean(), d.std(ddof=1) / np.sqrt(pairs))


def against_oracle(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Compare each cell with that of `oracle-ols` for the same scenario and target.

    The oracle is unbiased, so `difference` estimates the cell's bias, usually more precisely than
    its mean error does.
    """
    oracles = summary[summary["method"] == "oracle-ols"].drop_duplicates("contest")
    cells_by_contest = summary.groupby("contest").indices
    records = []
    for oracle, contest, oracle_rmse in oracles[["contest", "rmse"]].itertuples():
        for cell in set(cells_by_contest[contest]) - {oracle}:
            bias = bias_difference(results, cell, oracle)
            # Without a true value there is no RMSE, and the squared deviations are not errors.
            has_truth = np.isfinite(oracle_rmse)
            mse = mse_difference(results, cell, oracle) if has_truth else PairedDifference()
            records.append((cell, *bias, mse.mean, mse.mcse, oracle_rmse))
    names = ["pairs", "difference", "difference_mcse", "excess_mse", "excess_mse_mcse"]
    table = pd.DataFrame(records, columns=["cell", *names, "oracle_rmse"])
    table = table.set_index("cell").sort_index()
    table = summary[[*KEYS, "target", "series", "rmse"]].join(table, how="inner")
    table["rmse_ratio"] = table["rmse"] / table.pop("oracle_rmse")
    return table[table["pairs"] >= 2].replace([np.inf, -np.inf], np.nan)
