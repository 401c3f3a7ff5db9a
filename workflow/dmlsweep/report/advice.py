"""Which estimator to use for each estimand, and where that advice fails."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dmlsweep.report.keys import TARGET
from dmlsweep.report.verdict import BEHIND, BEST, LIMIT, SOUND, TIED, UNDERCOVERS, UNJUDGED, WIDE

# With fewer replications than this, only a gross loss of coverage shows.
ENOUGH = 100
# A bias matters from this share of the true effect, unless it is lost in the estimates' spread;
# and whatever the effect, from half their SD.
SHARE_OF_EFFECT, NEGLIGIBLE_SDS, LARGE_SDS = 0.1, 0.1, 0.5
# The RMSE, over that of the leader, from which a scenario counts against the advice.
FAR_BEHIND = 1.25
# The most scenarios that the headline names. A table has them all.
MOST_NAMED = 6
_WHERE = ["scenario", *TARGET, "target"]


def by_scenario(ranked: pd.DataFrame) -> pd.DataFrame:
    """The answer: one row per scenario, estimand, arm and group."""
    grouped: dict[int, list[Any]] = {}
    for cell in ranked.itertuples():
        grouped.setdefault(cell.contest, []).append(cell)
    return pd.DataFrame(_answer(cells) for cells in grouped.values())


def _answer(cells: list[Any]) -> dict[str, Any]:
    def having(standing: str) -> list[Any]:
        return sorted((c for c in cells if c.standing == standing), key=lambda c: c.rmse)

    answer = {name: getattr(cells[0], name) for name in _WHERE}
    kept = [name + end for name in ("rmse", "coverage", "length") for end in ("", "_mcse")]
    answer |= dict.fromkeys([*kept, "replications"], np.nan)
    if best := having(BEST):
        answer |= {name: getattr(best[0], name) for name in [*kept, "replications"]}
        answer["best"] = best[0].series
    elif having(WIDE):
        answer["best"] = "none keeps its coverage without wide intervals"
    elif failing := having(UNDERCOVERS):
        nearest = max(failing, key=lambda cell: cell.covered)
        answer["best"] = f"none keeps its coverage; {nearest.series} has {nearest.covered:.0%}"
    else:
        answer["best"] = "none can be judged"
    return answer | {
        "within_error": ", ".join(f"{cell.series} [{cell.rmse:.3g}]" for cell in having(TIED)),
        "higher_rmse": ", ".join(cell.series for cell in having(BEHIND)),
        "wide_intervals": ", ".join(cell.series for cell in having(WIDE)),
        "lose_coverage": ", ".join(cell.series for cell in having(UNDERCOVERS)),
        "not_judged": ", ".join(cell.series for cell in having(UNJUDGED)),
        "oracle_rmse": np.fmin.reduce([np.nan, *(cell.rmse for cell in having(LIMIT))]),
    }


def by_estimator(ranked: pd.DataFrame) -> pd.DataFrame:
    """How often each estimator held each standing. For each estimand, the advised one is first."""
    rivals = ranked[~ranked["oracle"]]
    standing, keys = rivals["standing"], [rivals["estimand"], rivals["series"]]
    tally = pd.DataFrame(
        {
            "judged": standing != UNJUDGED,
            "keeps_coverage": standing.isin([*SOUND, WIDE]),
            "sound": standing.isin(SOUND),
            "best_or_tied": standing.isin([BEST, TIED]),
            "best": standing == BEST,
        }
    )
    table = tally.groupby(keys, sort=False).sum()
    table["worst_coverage"] = rivals["covered"].groupby(keys).min()
    table = table.sort_values(["sound", "best_or_tied", "best"], ascending=False, kind="stable")
    table = table.reset_index()
    order = pd.Index(ranked["estimand"].unique()).get_indexer(table["estimand"])
    table["target"] = table["estimand"] if ranked["target"].ne("").any() else ""
    return table.iloc[order.argsort(kind="stable")]


def _advised(ranked: pd.DataFrame) -> pd.DataFrame:
    """The cells of the estimator that is advised for their estimand."""
    tally = by_estimator(ranked)
    advised = tally[tally["sound"] > 0].drop_duplicates("estimand")
    return ranked.merge(advised[["estimand", "series"]])


def failings(ranked: pd.DataFrame) -> pd.DataFrame:
    """The cells in which the advised estimator does badly, the worst first."""
    cells = _advised(ranked)
    leaders = {cell.contest: cell for cell in ranked[ranked["standing"] == BEST].itertuples()}
    faults = [list(_faults(cell, leaders.get(cell.contest))) for cell in cells.itertuples()]
    cells = cells.assign(
        fault=["; ".join(found) for found in faults],
        sound=cells["standing"].isin(SOUND),
        size=-(cells["bias"] / cells["theta"].where(cells["theta"] != 0, cells["sd"])).abs(),
    )
    return cells[cells["fault"] != ""].sort_values(["sound", "size"], kind="stable")


def _clearly_biased(cell: Any) -> bool:
    return bool(abs(cell.bias) > stdtrit(cell.replications - 1, 0.975) * cell.bias_mcse)


def _faults(cell: Any, leader: Any) -> Iterator[str]:
    if lost := cell.failed + cell.infeasible:
        if cell.standing not in SOUND:
            yield f"no estimate in {lost:,} of {lost + cell.replications:,} replications"
    elif cell.replications > 1 and np.isfinite(cell.coverage) and np.isnan(cell.rmse):
        yield "an estimate too large to square"
    if cell.standing == UNDERCOVERS:
        yield f"coverage {cell.covered:.0%}"
    if cell.standing == WIDE:
        yield f"{cell.unbounded:.0%} of its intervals are unbounded" if cell.unbounded else WIDE
    size = abs(cell.bias)
    if _clearly_biased(cell):
        if 0 < SHARE_OF_EFFECT * abs(cell.theta) <= size >= NEGLIGIBLE_SDS * cell.sd:
            yield f"bias {cell.bias:.2g}, {size / abs(cell.theta):.0%} of the effect"
        elif size >= LARGE_SDS * cell.sd > 0:
            yield f"bias {cell.bias:.2g}, {size / cell.sd:.1f} times its SD"
    if cell.standing == BEHIND and leader and cell.rmse >= FAR_BEHIND * leader.rmse > 0:
        yield f"RMSE {cell.rmse / leader.rmse:.2g} times that of {leader.series}"


def headline(ranked: pd.DataFrame, titles: Mapping[str, str]) -> dict[str, list[str]]:
    """The answer in a few sentences, by estimand."""
    failed = failings(ranked)
    return {
        str(estimand): [
            *_recommendation(cells),
            *_warning(failed[failed["estimand"] == estimand], titles, _unit(cells)),
            *_largest_bias(cells, titles),
            *_without_intervals(cells),
        ]
        for estimand, cells in ranked.groupby("estimand", sort=False)
    }


def _unit(ranked: pd.DataFrame) -> str:
    """With arms or groups, one scenario holds several comparisons."""
    return (
        "scenario" if ranked["contest"].nunique() == ranked["scenario"].nunique() else "comparison"
    )


def _recommendation(ranked: pd.DataFrame) -> Iterator[str]:
    tally, standing, unit = by_estimator(ranked), ranked["standing"], _unit(ranked)
    total = ranked.loc[~standing.isin([UNJUDGED, LIMIT]), "contest"].nunique()
    led, close = (ranked.loc[standing == kind, "contest"].nunique() for kind in (BEST, TIED))
    steady = tally.loc[tally["sound"] == total, "series"]
    wide = ranked.loc[standing == WIDE, "series"].unique()
    without = " without wide intervals" if len(wide) else ""
    if not total:
        yield (
            "No estimator can be judged. That takes one that is not an oracle, with two "
            "replications or more, intervals and a known effect."
        )
    elif not led:
        yield f"No estimator keeps its coverage{without}, so none is recommended."
    elif total == 1:
        best, tied = (ranked.loc[standing == kind, "series"] for kind in (BEST, TIED))
        yield (
            f"{best.iloc[0]} has the lowest RMSE of the estimators that keep their "
            f"coverage{without}."
        )
        if close:
            yield f"Its lead over {_listed(tied)} is within Monte Carlo error."
        elif len(steady) > 1:
            yield "Its lead is beyond Monte Carlo error."
        yield f"Coverage holds{without} for {_listed(steady)}."
    else:
        top, winner = tally.iloc[0], tally.loc[tally["best"].idxmax()]
        ties = top["best_or_tied"] - top["best"]
        judged = f"{total} {unit}s"
        if top["judged"] < total:
            judged = f"the {top['judged']} {unit}s in which it was judged, out of {total}"
        yield (
            f"{top['series']} keeps its coverage{without} in {top['sound']} of {judged}; "
            f"no estimator does so more often. It has the lowest RMSE in {top['best']}"
            + (f", and is within Monte Carlo error of the lowest in {ties} more." if ties else ".")
        )
        if winner["best"] > top["best"]:
            yield f"{winner['series']} has the lowest RMSE most often: in {winner['best']}."
        if len(steady):
            yield f"Coverage holds{without} in every {unit} for {_listed(steady)}."
        yield f"The lead is within Monte Carlo error in {close} of {total} {unit}s."
        if led < total:
            yield f"In {total - led} of {total}, no estimator keeps its coverage{without}."
    if len(wide):
        where = f", in one {unit} or more," if total > 1 else ""
        yield f"Wide intervals set aside{where} {_listed(wide)}."


def _warning(failed: pd.DataFrame, titles: Mapping[str, str], unit: str) -> Iterator[str]:
    if failed.empty:
        return
    named = [
        f"{_place(cell, titles)} ({cell.fault})" for cell in failed.head(MOST_NAMED).itertuples()
    ]
    if rest := len(failed) - len(named):
        named.append(f"and {rest} more, which a table below lists")
    count = f"{len(failed)} {unit}{'s' * (len(failed) > 1)}"
    yield f"The advice to use {failed['series'].iloc[0]} fails in {count}: {'; '.join(named)}."


def _place(cell: Any, titles: Mapping[str, str]) -> str:
    return titles[cell.scenario] + cell.target.removeprefix(cell.estimand)


def _largest_bias(ranked: pd.DataFrame, titles: Mapping[str, str]) -> Iterator[str]:
    cells = _advised(ranked).dropna(subset="bias")
    for cell in cells.loc[cells["bias"].abs().nlargest(1).index].itertuples():
        share = f", {abs(cell.bias / cell.theta):.0%} of the effect," if cell.theta else ""
        chance = "" if _clearly_biased(cell) else ", which is within Monte Carlo error of zero"
        yield (
            f"The largest bias of {cell.series} is {cell.bias:.2g}{share} at "
            f"{_place(cell, titles)}{chance}."
        )


def _without_intervals(ranked: pd.DataFrame) -> Iterator[str]:
    measured = ranked[~ranked["oracle"] & (ranked["replications"] >= 2)].dropna(subset="rmse")
    lowest = measured.loc[measured.groupby("contest")["rmse"].idxmin()]
    for series, count in lowest.loc[lowest["intervals"] == 0, "series"].value_counts()[:3].items():
        yield (
            f"{series} gives no interval, so it is not ranked. Its RMSE is the lowest of all in "
            f"{count} of {len(lowest)}."
        )


def caution(ranked: pd.DataFrame) -> str:
    counts = ranked.loc[ranked["standing"].isin(SOUND), "replications"]
    if not (counts < ENOUGH).any():
        return ""
    return (
        f"Provisional: some of these verdicts rest on as few as {counts.min()} replications. "
        f"With fewer than {ENOUGH}, only a gross loss of coverage shows."
    )


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    if len(others) >= 2 * MOST_NAMED:
        others, last = others[:MOST_NAMED], f"{len(others) + 1 - MOST_NAMED} more"
    return f"{', '.join(others)} and {last}" if others else last
