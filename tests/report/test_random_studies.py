"""Studies of random shape give a whole report, whatever their estimators return."""

import numpy as np
import pandas as pd
import pytest

from dmlsweep.report import figure, is_current, table, write_report, write_summary

AXES = [[1, 20], [0, 0.5, 5], [-1, 1], ["a", "b"], [True, False], [None, 3], [[1, 2], [3]], [2]]


def random_study(seed):
    rng = np.random.default_rng(seed)

    def axis():
        return AXES[rng.integers(len(AXES))]

    def draw(parameters, name, shared, _):
        scale = rng.choice([0, 1e-12, 1, 1, 1, 1e200])
        parts = []
        for estimand, group in [("ate", None), ("ate", "g"), ("mine", None)][: rng.integers(1, 4)]:
            lost = rng.random(len(shared)) < rng.choice([0, 0, 0.3, 1])
            part = {"estimand": estimand, "group": group, "se": rng.choice([np.nan, 0, 1, 1])}
            part |= {"estimate": np.where(lost, np.nan, scale * shared), "run": shared}
            part |= {"status": np.where(lost, "infeasible", "ok")}
            parts.append(part | {"theta": np.nan if estimand == "mine" else rng.choice([0, 0.5])})
        return parts

    grids = [
        {"design": "d", "n": axis()},
        {"design": rng.choice(["d", "e"]).item(), "theta": axis()},
    ]
    estimators = [{"method": "a", "label": "$a^2$", "vary": {"k": axis()}}, "oracle-ols"]
    return {"grids": grids, "estimators": estimators, "replications": 4, "draw": draw}


@pytest.mark.parametrize("seed", range(3))
def test_a_random_study(make_results, without_rendering, seed):
    folder = make_results(**random_study(seed))
    write_summary(folder)
    write_report(folder)
    assert is_current(folder)
    summary = pd.read_parquet(folder / "summary.parquet")
    assert (summary[["replications", "infeasible"]].sum(axis=1) <= 4).all()
    assert summary.loc[summary["estimand"] == "mine", ["bias", "coverage"]].isna().all(axis=None)
    figure(folder, "run", "k", where={"estimand": "ate", "group": None}).draw_without_rendering()
    assert "$a^2$" in table(folder, "replications", "n")
