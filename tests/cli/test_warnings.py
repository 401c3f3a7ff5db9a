"""The command prints the warnings of the estimates that Python returns, and no others."""

import numpy as np
import pandas as pd
import pytest

import dmlsweep
from dmlsweep import Data


def staggered_panel():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(240), 8)
    d = (year >= 2 + unit % 7).astype(int)
    y = d * year + rng.normal(size=240)
    return pd.DataFrame({"y": y, "d": d, "x": rng.normal(size=240), "unit": unit, "year": year})


def useless_instrument():
    columns = np.random.default_rng(1).normal(size=(200, 4))
    return pd.DataFrame(columns, columns=["y", "d", "x", "z"])


def treatment_by_cluster():
    rng = np.random.default_rng(0)
    school = np.arange(200) // 10
    y, x = rng.normal(size=(2, 200))
    return pd.DataFrame({"y": y, "d": school % 2, "x": x, "school": school})


CASES = {
    "staggered": (staggered_panel, "naive-ols", {"absorb": ["unit", "year"]}, "wrong sign"),
    "no clusters": (staggered_panel, "dml-lasso", {"absorb": ["unit"]}, "add --cluster unit"),
    "weak": (useless_instrument, "2sls", {"instruments": ["z"]}, "unbounded"),
    "a note on the table": (
        treatment_by_cluster,
        "naive-ols",
        {"cluster": "school", "categorical": ["school"]},
        "constant within the clusters",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_python_the_text_and_json_show_the_same_warnings(estimate, case):
    make_table, method, roles, words = CASES[case]
    fit = dmlsweep.estimate(Data.from_frame(make_table(), **roles), method)
    assert any(words in warning for warning in fit.warnings)
    assert words in repr(fit)

    flags = " ".join(f"--{role} {','.join(np.ravel(names))}" for role, names in roles.items())
    options = f"--method {method} --repeats 1 {flags}"
    text = estimate(make_table(), options)
    assert all(text.count(warning) == 1 for warning in fit.warnings)
    assert text.count("Warning ") + text.count("Note ") == len(fit.warnings)
    assert estimate(make_table(), f"{options} --json")[0]["warnings"] == list(fit.warnings)
