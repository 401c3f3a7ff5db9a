"""A textbook difference in differences, and what the command says beside its numbers."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def one_state():
    state, quarter = np.divmod(np.arange(27 * 6), 6)
    d = (state == 0) & (quarter > 2)
    y = d + np.sin(state) + quarter + np.random.default_rng(0).normal(0, 0.1, len(d))
    return pd.DataFrame({"y": y, "d": 1 * d, "state": state, "quarter": quarter})


def test_one_treated_state_gets_the_difference_in_differences(estimate, one_state):
    means = one_state.groupby([one_state.state == 0, one_state.quarter > 2]).y.mean()
    for record in estimate(one_state, "--absorb state,quarter --estimand theta,att --json"):
        assert record["estimate"] == pytest.approx(means.to_numpy() @ [1, -1, -1, 1])
        assert record["degrees_of_freedom"] <= 2
    assert "taken to be independent" in estimate(one_state, "--absorb state,quarter")
    assert "Without the cluster" in estimate(one_state, "--absorb state,quarter --cluster state", 1)


@pytest.mark.parametrize("refused", ["ate", "late"])
def test_a_refused_estimand_does_not_cost_the_others(estimate, one_state, refused):
    options = f"--absorb state,quarter --method naive-ols --estimand {refused},att --json"
    records = {record["estimand"]: record for record in estimate(one_state, options, 1)}
    assert records["att"]["estimate"] == pytest.approx(1, abs=0.3)
    assert refused in records[refused]["error"]


@pytest.mark.parametrize(("strength", "named"), [(3, False), (0.2, True)])
def test_only_an_anderson_rubin_set_is_called_one(estimate, strength, named):
    x, z, v, u = np.random.default_rng(0).standard_normal((4, 300))
    d = strength * z + v
    table = pd.DataFrame({"y": d + u, "d": d, "x": x, "z": z, "village": np.arange(300) // 10})
    text = estimate(table, "--instruments z --cluster village --method dml-lasso --repeats 1")
    assert ("Anderson-Rubin" in text) == named
