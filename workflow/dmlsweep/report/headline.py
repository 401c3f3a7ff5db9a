"""The sentences at the top of the page, which put the tallies of `advice` into words.

`ranked` is the frame of `verdict.standings`, and `titles` has each scenario's short name.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from dmlsweep.report import advice
from dmlsweep.report.verdict import BEST, ORACLE, SOUND, TIED, UNJUDGED, WIDE

# With fewer replications than this, only a gross loss of coverage shows.
_ENOUGH_REPLICATIONS = 100
# The most scenarios or estimators that a long list names. A table has them all.
_MOST_NAMED = 6
# The most estimators without intervals that get a sentence each.
_MOST_UNRANKED = 3


def sentences_by_estimand(ranked: pd.DataFrame, titles: Mapping[str, str]) -> dict[str, list[str]]:
    failings = advice.failings(ranked)
    sentences = {}
    for estimand, cells in ranked.groupby("estimand", sort=False):
        failing = failings[failings["estimand"] == estimand]
        sentences[str(estimand)] = [
            *_recommendation(cells),
            *_where_advice_fails(failing, titles, _contest_noun(cells)),
            *_largest_bias(cells, titles),
            *_accurate_without_intervals(cells),
        ]
    return sentences


def caution(ranked: pd.DataFrame) -> str:
    """Return a warning if a favourable verdict rests on few replications, or else empty text."""
    counts = ranked.loc[ranked["standing"].isin(SOUND), "replications"]
    if not (counts < _ENOUGH_REPLICATIONS).any():
        return ""
    return (
        f"Provisional: some of these verdicts rest on as few as {counts.min()} replications. "
        f"With fewer than {_ENOUGH_REPLICATIONS}, only a gross loss of coverage shows."
    )


def _recommendation(ranked: pd.DataFrame) -> Iterator[str]:
    """Say which estimator to use for one estimand."""
    standing = ranked["standing"]
    judged = ranked.loc[~standing.isin([UNJUDGED, ORACLE]), "contest"].nunique()
    wide = ranked.loc[standing == WIDE, "series"].unique()
    proviso = " without wide intervals" if len(wide) else ""
    if judged == 0:
        yield (
            "No estimator can be judged. That takes one that is not an oracle, with two "
            "replications or more, intervals and a known effect."
        )
    elif not (standing == BEST).any():
        yield f"No estimator keeps its coverage{proviso}, so none is recommended."
    elif judged == 1:
        yield from _result_of_one_contest(ranked, proviso)
    else:
        yield from _result_of_many_contests(ranked, judged, proviso)
    if len(wide):
        where = f", in one {_contest_noun(ranked)} or more," if judged > 1 else ""
        yield f"Wide intervals set aside{where} {_join_names(wide)}."


def _result_of_one_contest(ranked: pd.DataFrame, proviso: str) -> Iterator[str]:
    tally = advice.by_estimator(ranked)
    sound = tally.loc[tally["sound"] == 1, "series"]
    best = ranked.loc[ranked["standing"] == BEST, "series"].iloc[0]
    tied = ranked.loc[ranked["standing"] == TIED, "series"]
    yield f"{best} has the lowest RMSE of the estimators that keep their coverage{proviso}."
    if len(tied):
        yield f"Its lead over {_join_names(tied)} is within Monte Carlo error."
    elif len(sound) > 1:
        yield "Its lead is beyond Monte Carlo error."
    yield f"Coverage holds{proviso} for {_join_names(sound)}."


def _result_of_many_contests(ranked: pd.DataFrame, total: int, proviso: str) -> Iterator[str]:
    """Sum up the `total` contests in which any estimator was judged."""
    noun = _contest_noun(ranked)
    tally = advice.by_estimator(ranked)
    advised = tally.iloc[0]
    contests = f"{total} {noun}s"
    if advised["judged"] < total:
        contests = f"the {advised['judged']} {noun}s in which it was judged, out of {total}"
    ties = advised["best_or_tied"] - advised["best"]
    ending = f", and is within Monte Carlo error of the lowest in {ties} more." if ties else "."
    yield (
        f"{advised['series']} keeps its coverage{proviso} in {advised['sound']} of {contests}; "
        f"no estimator does so more often. It has the lowest RMSE in {advised['best']}{ending}"
    )

    winner = tally.loc[tally["best"].idxmax()]
    if winner["best"] > advised["best"]:
        yield f"{winner['series']} has the lowest RMSE most often: in {winner['best']}."
    always_sound = tally.loc[tally["sound"] == total, "series"]
    if len(always_sound):
        yield f"Coverage holds{proviso} in every {noun} for {_join_names(always_sound)}."
    with_tie = ranked.loc[ranked["standing"] == TIED, "contest"].nunique()
    yield f"The lead is within Monte Carlo error in {with_tie} of {total} {noun}s."
    without_best = total - ranked.loc[ranked["standing"] == BEST, "contest"].nunique()
    if without_best:
        yield f"In {without_best} of {total}, no estimator keeps its coverage{proviso}."


def _where_advice_fails(
    failing: pd.DataFrame, titles: Mapping[str, str], noun: str
) -> Iterator[str]:
    if failing.empty:
        return
    worst = failing.head(_MOST_NAMED).itertuples()
    named = [f"{_contest_name(cell, titles)} ({cell.fault})" for cell in worst]
    if len(failing) > _MOST_NAMED:
        named.append(f"and {len(failing) - _MOST_NAMED} more, which a table below lists")
    count = f"{len(failing)} {noun}s" if len(failing) > 1 else f"1 {noun}"
    yield f"The advice to use {failing['series'].iloc[0]} fails in {count}: {'; '.join(named)}."


def _largest_bias(ranked: pd.DataFrame, titles: Mapping[str, str]) -> Iterator[str]:
    cells = advice.advised_cells(ranked).dropna(subset="bias")
    if cells.empty:
        return
    cell = max(cells.itertuples(), key=lambda cell: abs(cell.bias))
    sentence = f"The largest bias of {cell.series} is {cell.bias:.2g}"
    if cell.theta:
        sentence += f", {abs(cell.bias / cell.theta):.0%} of the effect,"
    sentence += f" at {_contest_name(cell, titles)}"
    if not advice.is_significantly_biased(cell):
        sentence += ", which is within Monte Carlo error of zero"
    yield f"{sentence}."


def _accurate_without_intervals(ranked: pd.DataFrame) -> Iterator[str]:
    """Mention the estimators that have the lowest RMSE somewhere, but no interval to be judged."""
    measured = ranked[~ranked["oracle"] & (ranked["replications"] >= 2)].dropna(subset="rmse")
    lowest = measured.loc[measured.groupby("contest")["rmse"].idxmin()]
    wins = lowest.loc[lowest["intervals"] == 0, "series"].value_counts()
    for series, count in wins.head(_MOST_UNRANKED).items():
        yield (
            f"{series} gives no interval, so it is not ranked. Its RMSE is the lowest of all in "
            f"{count} of {len(lowest)}."
        )


def _contest_noun(ranked: pd.DataFrame) -> str:
    """Return the page's word for a contest. With arms or groups, one scenario holds several."""
    if ranked["contest"].nunique() == ranked["scenario"].nunique():
        return "scenario"
    return "comparison"


def _contest_name(cell: Any, titles: Mapping[str, str]) -> str:
    """Name a cell's scenario, arm and group. The estimand is in the heading above."""
    return titles[cell.scenario] + cell.target.removeprefix(cell.estimand)


def _join_names(names: Iterable[str]) -> str:
    """Write "a, b and c". A long list ends in "and 20 more"."""
    *others, last = names
    if not others:
        return last
    if len(others) >= 2 * _MOST_NAMED:
        last = f"{len(others) + 1 - _MOST_NAMED} more"
        others = others[:_MOST_NAMED]
    return f"{', '.join(others)} and {last}"
