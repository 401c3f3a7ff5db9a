"""Which estimator to use for each estimand, and the scenarios in which that advice fails.

`verdict` ranks the estimators within one contest: a scenario, estimand, arm and group. This module
tallies those standings, which every function takes as the frame `ranked`. The advised estimator is
the one that most often keeps its coverage without wide intervals. A tie goes to the one that is
more often best or within error of the best, and then to the one that is more often best.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from dmlsweep.report.keys import TARGET
from dmlsweep.report.measures import with_mcses
from dmlsweep.report.paired import exceeds_monte_carlo_error
from dmlsweep.report.verdict import BEHIND, BEST, ORACLE, SOUND, TIED, UNDERCOVERS, UNJUDGED, WIDE

# A bias matters from this share of the true effect,
_LARGE_BIAS_OVER_EFFECT = 0.1
# unless it is below this share of the estimates' SD, and so is lost in their spread.
_NEGLIGIBLE_BIAS_OVER_SD = 0.1
# Whatever the effect, a bias matters from this share of the SD, as it then costs coverage.
_LARGE_BIAS_OVER_SD = 0.5
# A smaller multiple of the lowest RMSE may be significant, but is no reason to change estimator.
_LARGE_RMSE_RATIO = 1.25


def by_scenario(ranked: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each contest: its best estimator, and the others by their standing."""
    contests: dict[int, list[Any]] = defaultdict(list)
    for cell in ranked.itertuples():
        contests[cell.contest].append(cell)
    return pd.DataFrame(_contest_row(cells) for cells in contests.values())


def _contest_row(cells: list[Any]) -> dict[str, Any]:
    def with_standing(standing: str) -> list[Any]:
        matching = [cell for cell in cells if cell.standing == standing]
        return sorted(matching, key=lambda cell: cell.rmse)

    def names(standing: str) -> str:
        return ", ".join(cell.series for cell in with_standing(standing))

    row = {name: getattr(cells[0], name) for name in ["scenario", *TARGET, "target"]}
    best = with_standing(BEST)
    for name in [*with_mcses("rmse", "coverage", "length"), "replications"]:
        row[name] = getattr(best[0], name) if best else np.nan
    if best:
        row["best"] = best[0].series
    elif with_standing(WIDE):
        row["best"] = "none keeps its coverage without wide intervals"
    elif undercovering := with_standing(UNDERCOVERS):
        nearest = max(undercovering, key=lambda cell: cell.covered)
        row["best"] = f"none keeps its coverage; {nearest.series} has {nearest.covered:.0%}"
    else:
        row["best"] = "none can be judged"
    return row | {
        "within_error": ", ".join(f"{c.series} [{c.rmse:.3g}]" for c in with_standing(TIED)),
        "higher_rmse": names(BEHIND),
        "wide_intervals": names(WIDE),
        "lose_coverage": names(UNDERCOVERS),
        "not_judged": names(UNJUDGED),
        # `fmin` ignores NaN, unless there is nothing else.
        "oracle_rmse": np.fmin.reduce([np.nan, *(cell.rmse for cell in with_standing(ORACLE))]),
    }


def by_estimator(ranked: pd.DataFrame) -> pd.DataFrame:
    """Count each estimator's standings, by estimand. Within each, the advised one comes first."""
    cells = ranked[~ranked["oracle"]]
    standing = cells["standing"]
    keys = [cells["estimand"], cells["series"]]
    indicators = pd.DataFrame(
        {
            "judged": standing != UNJUDGED,
            "keeps_coverage": standing.isin([*SOUND, WIDE]),
            "sound": standing.isin(SOUND),
            "best_or_tied": standing.isin([BEST, TIED]),
            "best": standing == BEST,
        }
    )
    tally = indicators.groupby(keys, sort=False).sum()
    tally["worst_coverage"] = cells["covered"].groupby(keys).min()
    tally = tally.sort_values(["sound", "best_or_tied", "best"], ascending=False, kind="stable")
    tally = tally.reset_index()
    tally["target"] = tally["estimand"] if ranked["target"].ne("").any() else ""
    estimand_order = pd.Index(ranked["estimand"].unique()).get_indexer(tally["estimand"])
    return tally.iloc[estimand_order.argsort(kind="stable")]


def advised_cells(ranked: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of the estimator that is advised for their estimand."""
    tally = by_estimator(ranked)
    advised = tally[tally["sound"] > 0].drop_duplicates("estimand")
    return ranked.merge(advised[["estimand", "series"]])


def failings(ranked: pd.DataFrame) -> pd.DataFrame:
    """Return the cells in which the advised estimator does badly, each with its `fault` in words.

    The worst come first: those without a SOUND standing, and then by the size of the bias relative
    to the true effect (or to the SD, where the effect is zero).
    """
    cells = advised_cells(ranked)
    best = {cell.contest: cell for cell in ranked[ranked["standing"] == BEST].itertuples()}
    scale = cells["theta"].where(cells["theta"] != 0, cells["sd"])
    cells = cells.assign(
        fault=["; ".join(_faults(cell, best.get(cell.contest))) for cell in cells.itertuples()],
        sound=cells["standing"].isin(SOUND),
        relative_bias=(cells["bias"] / scale).abs(),
    )
    failing = cells[cells["fault"] != ""]
    return failing.sort_values(["sound", "relative_bias"], ascending=[True, False], kind="stable")


def is_significantly_biased(cell: Any) -> bool:
    """Whether a two-sided t test at 5% rejects a bias of zero."""
    return exceeds_monte_carlo_error(abs(cell.bias), cell.bias_mcse, cell.replications)


def _faults(cell: Any, best: Any | None) -> list[str]:
    """Describe what is wrong in a cell. `best` is the best cell of its contest, if there is one."""
    faults = []
    missing = cell.failed + cell.infeasible
    if missing:
        if cell.standing not in SOUND:
            attempts = missing + cell.replications
            faults.append(f"no estimate in {missing:,} of {attempts:,} replications")
    elif cell.replications > 1 and np.isfinite(cell.coverage) and np.isnan(cell.rmse):
        faults.append("an estimate too large to square")

    if cell.standing == UNDERCOVERS:
        faults.append(f"coverage {cell.covered:.0%}")
    elif cell.standing == WIDE and cell.unbounded:
        faults.append(f"{cell.unbounded:.0%} of its intervals are unbounded")
    elif cell.standing == WIDE:
        faults.append(WIDE)

    if is_significantly_biased(cell):
        size = abs(cell.bias)
        effect = abs(cell.theta)
        is_large_for_effect = effect > 0 and size >= _LARGE_BIAS_OVER_EFFECT * effect
        if is_large_for_effect and size >= _NEGLIGIBLE_BIAS_OVER_SD * cell.sd:
            faults.append(f"bias {cell.bias:.2g}, {size / effect:.0%} of the effect")
        elif cell.sd > 0 and size >= _LARGE_BIAS_OVER_SD * cell.sd:
            faults.append(f"bias {cell.bias:.2g}, {size / cell.sd:.1f} times its SD")

    if cell.standing == BEHIND and best is not None:
        is_far_behind = best.rmse > 0 and cell.rmse >= _LARGE_RMSE_RATIO * best.rmse
        if is_far_behind:
            faults.append(f"RMSE {cell.rmse / best.rmse:.2g} times that of {best.series}")
    return faults
