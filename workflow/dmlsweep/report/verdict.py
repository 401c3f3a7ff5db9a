"""Which estimator to use. All estimators see the same draws, so they are compared in pairs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtrit

from dmlsweep.report.collected import Results

# With fewer replications than this, an estimator is not ranked against ones that have as many.
FEWEST = 20
# With fewer than this, only a gross loss of coverage shows.
ENOUGH = 100
BEST, TIED, BEHIND = "lowest RMSE", "within error", "higher RMSE"
UNDERCOVERS, UNJUDGED, LIMIT = "loses coverage", "not judged", "oracle"


class Difference(NamedTuple):
    pairs: int = 0
    mean: float = np.nan
    mcse: float = np.nan

    @property
    def clearly_positive(self) -> bool:
        return bool(self.mean > stdtrit(self.pairs - 1, 0.975) * self.mcse)


def paired(results: Results, cell: int, other: int, power: int) -> Difference:
    """The mean of (θ̂ − θ)^power in `cell` less that in `other`, on the draws that both have."""
    first, second = results.draws(cell), results.draws(other)
    _, here, there = np.intersect1d(
        first.replication, second.replication, assume_unique=True, return_indices=True
    )
    if len(here) < 2:
        return Difference(len(here))
    gaps = first.deviation[here] ** power - second.deviation[there] ** power
    return Difference(len(gaps), gaps.mean(), gaps.std(ddof=1) / np.sqrt(len(gaps)))


def standings(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """`summary` with each cell's standing in its scenario, and its distance from the leader."""
    usable = results.usable
    with_se = usable["se"].notna().groupby(usable["cell"]).sum().reindex(summary.index)
    covered = (summary["coverage"] * with_se).round().fillna(0).astype(int)
    # A replication that gives no interval has not covered the effect.
    tried = summary["replications"] + summary["failed"] + summary["infeasible"]
    keeps = bdtr(covered, tried, 0.95) >= 0.025
    rivals = summary["replications"].mask(summary["oracle"], 0)
    needed = rivals.groupby(summary["scenario"]).transform("max").clip(2, FEWEST)
    measured = summary[["rmse", "coverage"]].notna().all(axis=1)
    judged = (summary["replications"] >= 2) & (tried >= needed) & measured
    standing = np.select(
        [summary["oracle"], ~judged, ~keeps], [LIMIT, UNJUDGED, UNDERCOVERS], BEHIND
    ).astype(object)
    gaps = [Difference()] * len(summary)
    counts, mse = summary["replications"].to_numpy(), summary["mse"].to_numpy()
    for scenario in results.parameters:
        cells = results.cells_of(scenario)
        candidates = sorted(cells[standing[cells] == BEHIND], key=lambda cell: -counts[cell])
        if not candidates:
            continue
        # With equal counts this finds the lowest RMSE. With unequal ones, a short run has to
        # win on the draws that it shares, and cannot win by having had easier ones.
        leader = candidates[0]
        for cell in candidates[1:]:
            if paired(results, cell, leader, 2).mean < 0:
                leader = cell
        for cell in cells[cells != leader]:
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


def by_scenario(ranked: pd.DataFrame) -> pd.DataFrame:
    """The answer: one row per scenario."""
    grouped: dict[str, list[Any]] = {}
    for cell in ranked.itertuples():
        grouped.setdefault(cell.scenario, []).append(cell)
    return pd.DataFrame(_answer(cells) for cells in grouped.values())


def _answer(cells: list[Any]) -> dict[str, Any]:
    def having(standing: str) -> list[Any]:
        return sorted((c for c in cells if c.standing == standing), key=lambda c: c.rmse)

    answer = {"scenario": cells[0].scenario, "rmse": np.nan, "rmse_mcse": np.nan}
    if best := having(BEST):
        kept = ("rmse", "rmse_mcse", "coverage", "coverage_mcse", "replications")
        answer |= {"best": best[0].label} | {name: getattr(best[0], name) for name in kept}
    elif failing := having(UNDERCOVERS):
        nearest = max(failing, key=lambda cell: cell.covered)
        answer["best"] = f"none keeps its coverage; {nearest.label} has {nearest.covered:.0%}"
    else:
        answer["best"] = "none can be judged"
    return answer | {
        "within_error": ", ".join(f"{cell.label} [{cell.rmse:.3g}]" for cell in having(TIED)),
        "higher_rmse": ", ".join(cell.label for cell in having(BEHIND)),
        "lose_coverage": ", ".join(cell.label for cell in having(UNDERCOVERS)),
        "not_judged": ", ".join(cell.label for cell in having(UNJUDGED)),
        "oracle_rmse": pd.Series([cell.rmse for cell in having(LIMIT)], dtype=float).min(),
    }


def by_estimator(ranked: pd.DataFrame) -> pd.DataFrame:
    """How often each estimator held each standing, the most dependable first."""
    rivals = ranked[~ranked["oracle"]]
    standing = rivals["standing"]
    tally = pd.DataFrame(
        {
            "judged": standing != UNJUDGED,
            "keeps_coverage": standing.isin([BEST, TIED, BEHIND]),
            "best_or_tied": standing.isin([BEST, TIED]),
            "best": standing == BEST,
        }
    )
    table = tally.groupby(rivals["label"], sort=False).sum()
    table["worst_coverage"] = rivals.groupby("label")["covered"].min()
    order = ["keeps_coverage", "best_or_tied", "best"]
    return table.sort_values(order, ascending=False, kind="stable").reset_index()


def headline(ranked: pd.DataFrame) -> list[str]:
    """The answer in a few sentences."""
    tally, standing = by_estimator(ranked), ranked["standing"]
    judged = ranked[~standing.isin([UNJUDGED, LIMIT])]
    total = judged["scenario"].nunique()
    if not total:
        return [
            "No estimator can be judged. That takes one that is not an oracle, with two "
            "replications or more, standard errors and a known effect."
        ]
    led = ranked.loc[standing == BEST, "scenario"]
    close = ranked.loc[standing == TIED, "scenario"].nunique()
    steady = tally[(tally["keeps_coverage"] == tally["judged"]) & (tally["judged"] > 0)]
    if led.empty:
        lines = ["No estimator keeps its coverage, so none is recommended."]
    elif total == 1:
        best, tied = (ranked.loc[standing == kind, "label"] for kind in (BEST, TIED))
        lines = [f"{best.iloc[0]} has the lowest RMSE of the estimators that keep their coverage."]
        if close:
            lines.append(f"Its lead over {_listed(tied)} is within Monte Carlo error.")
        elif len(steady) > 1:
            lines.append("Its lead is beyond Monte Carlo error.")
        lines.append(f"Coverage holds for {_listed(steady['label'])}.")
    else:
        top = tally.iloc[0]
        ties = top["best_or_tied"] - top["best"]
        lines = [
            f"{top['label']} keeps its coverage in {top['keeps_coverage']} of {total} scenarios; "
            f"no estimator does so more often. It has the lowest RMSE in {top['best']}"
            + (f", and is within Monte Carlo error of the lowest in {ties} more." if ties else ".")
        ]
        winner = tally.loc[tally["best"].idxmax()]
        if winner["best"] > top["best"]:
            lines.append(f"{winner['label']} has the lowest RMSE most often: in {winner['best']}.")
        if everywhere := list(steady.loc[steady["judged"] == total, "label"]):
            lines.append(f"Coverage holds in every scenario for {_listed(everywhere)}.")
        lines.append(f"The lead is within Monte Carlo error in {close} of {total} scenarios.")
        if len(led) < total:
            lines.append(f"In {total - len(led)} of {total}, no estimator keeps its coverage.")
    return lines


def caution(ranked: pd.DataFrame) -> str:
    counts = ranked.loc[ranked["standing"].isin([BEST, TIED, BEHIND]), "replications"]
    if not (counts < ENOUGH).any():
        return ""
    return (
        f"Provisional: some of these verdicts rest on as few as {counts.min()} replications. "
        f"With fewer than {ENOUGH}, only a gross loss of coverage shows."
    )


def _listed(names: Any) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def against_oracle(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """Each cell less `oracle-ols`, draw by draw. The noise that they share cancels."""
    oracles = summary[summary["method"] == "oracle-ols"].drop_duplicates("scenario")
    records = []
    for oracle in oracles.itertuples():
        for cell in set(results.cells_of(oracle.scenario)) - {oracle.Index}:
            bias, mse = (paired(results, cell, oracle.Index, power) for power in (1, 2))
            records.append((cell, *bias, *mse[1:], oracle.rmse))
    names = ["pairs", "difference", "difference_mcse", "excess_mse", "excess_mse_mcse", "limit"]
    table = pd.DataFrame(records, columns=["cell", *names]).set_index("cell").sort_index()
    table = summary[["scenario", "estimator", "score", "label", "rmse"]].join(table, how="inner")
    table["rmse_ratio"] = table["rmse"] / table.pop("limit")
    return table[table["pairs"] >= 2]
