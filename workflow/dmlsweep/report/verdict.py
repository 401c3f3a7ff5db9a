"""Each estimator's standing among those with the same scenario, estimand, arm and group.

Such a set is a `contest`, and each estimator's row of the summary is a `cell`. It must first give
valid and useful intervals, and only then is it ranked by its RMSE. A cell gets the first of these
standings that applies:

    ORACLE       It uses knowledge that no real analysis has, so it is never ranked.
    UNJUDGED     It has no coverage to judge, or too few replications (`_can_be_judged`).
    UNDERCOVERS  P(X ≤ c) < 0.025 for X ~ Binomial(T, level), where c of its T attempts gave an
                 interval that covers. An attempt without an interval counts as a miss.
    WIDE         It covers, but with needlessly long intervals (`_has_wide_intervals`).
    BEST         It has the lowest MSE of the remaining cells (`_lowest_mse`).
    TIED         Its MSE is within Monte Carlo error of the lowest (`_is_tied`).
    BEHIND       Its MSE is higher than that.

No outlier is trimmed, and the tests are not corrected for their number. The thresholds are this
package's conventions. R is a cell's number of estimates, its `replications`, which leaves out
failed attempts. `measures` defines the other symbols.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtr, chdtri

from dmlsweep.core.estimate import critical_value
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.measures import Z95, lengths
from dmlsweep.report.paired import PairedDifference, mse_difference

ORACLE = "oracle"
UNJUDGED = "not judged"
UNDERCOVERS = "loses coverage"
WIDE = "wide intervals"
BEST = "lowest RMSE"
TIED = "within error"
BEHIND = "higher RMSE"
# The standings of an estimator that keeps its coverage without wide intervals.
SOUND = [BEST, TIED, BEHIND]

# One-sided, so a valid estimator fails the test of coverage in up to one scenario in 40.
_COVERAGE_TEST_SIZE = 0.025
# A shorter run is too noisy to be ranked against runs of this length.
_MIN_REPLICATIONS = 20
# Intervals are fair up to this multiple of the length that their estimator's RMSE calls for.
# Exact t intervals with two degrees of freedom are 1.95 times as long on average, and so pass.
FAIR_LENGTH_RATIO = 2
# Intervals are wide beyond this multiple of the shortest fair ones.
WIDE_LENGTH_RATIO = 1.5
# Lengths are capped at this quantile, so that a valid set may now and then be unbounded. A median
# would let nearly half of them be as long as the estimator likes.
_LENGTH_CAP_QUANTILE = 0.9
# One wild estimate raises the MSE by about one Monte Carlo SE, however large it is. So a tie also
# needs an RMSE within this multiple of the lowest.
_TIED_RMSE_RATIO = 2


def standings(results: CollectedTables, summary: pd.DataFrame) -> pd.DataFrame:
    """Return the untrimmed `summary` with these further columns.

    standing                            one of those above
    covered                             c / T, the coverage with failures counted as misses
    pairs, excess_mse, excess_mse_mcse  the cell's MSE minus that of the BEST, as in `paired`
    """
    covering = (summary["coverage"] * summary["intervals"]).round().fillna(0).astype(int)
    attempts = summary["replications"] + summary["failed"] + summary["infeasible"]
    # `bdtr` is the binomial distribution function.
    keeps_coverage = bdtr(covering, attempts, results.level) >= _COVERAGE_TEST_SIZE
    judged = _can_be_judged(summary, attempts)
    wide = _has_wide_intervals(results, summary, judged & keeps_coverage & ~summary["oracle"])
    standing = np.select(
        [summary["oracle"], ~judged, ~keeps_coverage, wide],
        [ORACLE, UNJUDGED, UNDERCOVERS, WIDE],
        default=BEHIND,
    ).astype(object)

    counts = summary["replications"].to_numpy()
    mse = summary["mse"].to_numpy()
    excess = [PairedDifference()] * len(summary)
    for contest in summary.groupby("contest").indices.values():
        # An MSE that overflows is blank, and is never the lowest.
        cells = contest[np.isfinite(mse[contest])]
        candidates = cells[standing[cells] == BEHIND]
        if len(candidates) == 0:
            continue
        best = _lowest_mse(results, candidates, counts)
        standing[best] = BEST
        for cell in cells[cells != best]:
            excess[cell] = mse_difference(results, cell, best)
            if standing[cell] == BEHIND and _is_tied(excess[cell], mse[best]):
                standing[cell] = TIED

    return summary.assign(
        standing=standing,
        covered=(covering / attempts).where(summary["coverage"].notna()),
        pairs=[difference.pairs for difference in excess],
        excess_mse=[difference.mean for difference in excess],
        excess_mse_mcse=[difference.mcse for difference in excess],
    )


def _can_be_judged(summary: pd.DataFrame, attempts: pd.Series) -> pd.Series:
    """Whether each cell has a coverage, R ≥ 2, and at least min(20, R*) attempts.

    R* is the largest R in its contest, oracles aside. So a study that is short throughout still
    gets verdicts.
    """
    counts = summary["replications"].mask(summary["oracle"], 0)
    needed = counts.groupby(summary["contest"]).transform("max").clip(2, _MIN_REPLICATIONS)
    return summary["coverage"].notna() & (summary["replications"] >= 2) & (attempts >= needed)


def _has_wide_intervals(
    results: CollectedTables, summary: pd.DataFrame, is_valid: pd.Series
) -> pd.Series:
    """Whether each cell's intervals are too long to be of use, beyond Monte Carlo error.

    Let L be the mean of a cell's capped lengths, and m = 1.96 · SD(capped lengths) / √R its margin
    of error. A normal interval at the study's level, with critical value q, needs the length

        N = 2q · RMSE · √(R / χ²(R; 0.025)).

    The root lifts the RMSE to its upper 97.5% confidence limit, for normal errors of mean zero;
    χ²(R; 0.025) is the lower 2.5% quantile with R degrees of freedom. A cell is

        fair  if it `is_valid` and L − m ≤ 2N;
        wide  if L − m > 1.5 · min(L + m) over its contest's fair cells, or if there are none.
    """
    usable = results.usable
    set_lengths = lengths(usable).dropna()
    cell = usable["cell"][set_lengths.index]
    cap = set_lengths.groupby(cell).quantile(_LENGTH_CAP_QUANTILE, interpolation="nearest")
    capped = set_lengths.clip(upper=cell.map(cap)).groupby(cell)
    length = capped.mean().mask(np.isinf(cap), np.inf).reindex(summary.index)
    margin = Z95 * capped.sem().reindex(summary.index).replace(np.inf, 0).fillna(0)

    count = summary["replications"]
    # The upper end of the RMSE's 95% interval, from R·MSE / σ² ~ χ²(R).
    # `chdtri` inverts the upper tail.
    rmse_upper_limit = summary["rmse"] * np.sqrt(count / chdtri(count, 0.975))
    needed_length = 2 * critical_value(results.level) * rmse_upper_limit
    is_fair = is_valid & (length - margin <= FAIR_LENGTH_RATIO * needed_length)
    shortest_fair = (length + margin).where(is_fair).groupby(summary["contest"]).transform("min")
    # Without a fair cell the minimum is NaN, and the comparison is false for all.
    return ~(length - margin <= WIDE_LENGTH_RATIO * shortest_fair)


def _lowest_mse(results: CollectedTables, candidates: np.ndarray, counts: np.ndarray) -> int:
    """Return the candidate cell with the lowest MSE. `counts` has the R of every cell.

    Starting from the longest run, each candidate challenges the best so far on the draws that both
    have. With equal counts this simply finds the lowest MSE. With unequal ones, a short run cannot
    win by having had easier draws.
    """
    best, *challengers = sorted(candidates, key=lambda cell: -counts[cell])
    for cell in challengers:
        if mse_difference(results, cell, best).mean < 0:
            best = cell
    return best


def _is_tied(excess: PairedDifference, lowest_mse: float) -> bool:
    """Whether a cell's MSE, which exceeds the lowest by `excess`, is within Monte Carlo error.

    It is not if a paired t test rejects equality (two-sided, at 5%). Nor is it if, on 20 pairs or
    more, excess > 3 · lowest MSE, which is over twice the RMSE.
    """
    if excess.is_significantly_positive:
        return False
    largest_excess = (_TIED_RMSE_RATIO**2 - 1) * lowest_mse
    return not (excess.pairs >= _MIN_REPLICATIONS and excess.mean > largest_excess)
