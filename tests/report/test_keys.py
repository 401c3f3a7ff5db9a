"""Estimands, arms and groups, and the replications that did not give them."""

import numpy as np
import pandas as pd

from dmlsweep.report import collected, verdict
from dmlsweep.report.measures import summarise


def succeeded(replications, **key):
    return {"replication": list(replications), "estimate": 0.5, "se": 0.1} | key


def unfinished(replications, status="failed", **key):
    return {"replication": list(replications), "estimate": np.nan, "status": status} | key


def counts(folder):
    """Return (estimates, failed, infeasible) by scenario, estimator and target."""
    summary = summarise(collected.load(folder), False)
    summary = summary.set_index(["scenario", "estimator", "target"])
    return {
        key: tuple(row) for key, row in summary[["replications", "failed", "infeasible"]].iterrows()
    }


def study(make_results, cells):
    tally = counts(make_results(estimators=cells, draw=lambda _, name, *__: cells[name]))
    return {key[1:]: value for key, value in tally.items()}


def test_a_failure_counts_against_every_key_and_makes_none_up(make_results):
    arms = [succeeded(range(3), estimand="ate", arm=arm) for arm in "bc"]
    assert study(
        make_results, {"a": [*arms, unfinished([3, 4]), unfinished([5], "infeasible")]}
    ) == {
        ("a", "ate, arm=b"): (3, 2, 1),
        ("a", "ate, arm=c"): (3, 2, 1),
    }


def test_a_failure_counts_once_for_the_overall_estimate_and_for_each_group(make_results):
    cells = {"a": [succeeded(range(3)), succeeded(range(3), group="g"), unfinished([3])]}
    assert set(study(make_results, cells).values()) == {(3, 1, 0)}


def test_an_effect_that_is_never_identified_keeps_its_own_row(make_results):
    cells = {
        "a": [
            unfinished(range(3), "infeasible", estimand="ate"),
            succeeded(range(3), estimand="att"),
        ]
    }
    assert study(make_results, cells) == {("a", "ate"): (0, 0, 3), ("a", "att"): (3, 0, 0)}


def test_an_estimate_that_another_estimator_gave_is_missed_but_a_group_that_nobody_saw_is_not(
    make_results,
):
    cells = {
        "shirker": [succeeded(range(4)), succeeded([0], group="rare")],
        "honest": [succeeded(range(4)), succeeded([0, 1, 2], group="rare")],
    }
    tally = study(make_results, cells)
    assert tally["shirker", "theta, group=rare"] == (1, 0, 2)
    assert tally["honest", "theta, group=rare"] == (3, 0, 0)


def test_a_cell_that_always_fails_has_the_keys_that_it_gives_elsewhere(make_results):
    def draw(parameters, name, *_):
        broken = (parameters["k"], name) == (2, "a")
        return unfinished(range(3)) if broken else succeeded(range(3), estimand="ate", arm="b")

    tally = counts(make_results(grids=[{"design": "d", "k": [1, 2]}], estimators="ab", draw=draw))
    assert len(tally) == 4
    assert tally["d k=2", "a", "ate, arm=b"] == (0, 3, 0)


def test_failures_cost_an_arm_its_coverage(analyse):
    rows = [succeeded(range(60), arm="b"), unfinished(range(60, 100))]
    assert list(analyse(draw=lambda *_: rows).ranked["standing"]) == [verdict.UNDERCOVERS]


def test_progress_counts_replications_and_not_rows(make_results):
    rows = [succeeded(range(50), arm=arm) for arm in "bcd"]
    assert (
        " 25% " in collected.load(make_results(draw=lambda *_: rows, partial=True)).partial_notice
    )


def test_random_losses_leave_each_key_with_every_replication_once(make_results):
    rng = np.random.default_rng(0)
    for _ in range(5):
        broken = np.r_[False, rng.random(19) < 0.3]
        unidentified = (rng.random((3, 20)) < 0.3) & ~broken
        parts = [unfinished(np.flatnonzero(broken))]
        for group, bad in zip("xyz", unidentified, strict=True):
            parts += [succeeded(np.flatnonzero(~broken & ~bad), group=group)]
            parts += [unfinished(np.flatnonzero(bad), "infeasible", group=group)]
        tally = pd.DataFrame(study(make_results, {"a": parts}).values())
        assert list(tally.sum(axis=1)) == [20] * 3
        assert list(tally[1]) == [broken.sum()] * 3
        assert list(tally[2]) == list(unidentified.sum(axis=1))
