"""Users get a finished Estimate, and a plug-in that hands one on loses nothing by that."""

from dataclasses import replace

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Estimate

HANDS_ON = """import dmlsweep
def fit(data, rng):
    return dmlsweep.estimate(data, "2sls")
"""


@pytest.fixture
def weak():
    return dmlsweep.simulate("instrumented", n=300, strength=0.3, seed=2)


def test_a_result_is_a_plain_estimate_that_says_where_its_interval_comes_from(weak):
    fit = dmlsweep.estimate(replace(weak, clusters=np.arange(300) // 5), "dml-lasso")
    assert type(fit) is Estimate
    assert fit.ci_methods == ("anderson-rubin", "cluster-jackknife")
    assert dmlsweep.estimate(replace(weak, instruments=None), "naive-ols").ci_methods == ()


@pytest.mark.parametrize("imputations", [0, 3])
def test_a_handed_on_estimate_gets_its_set_at_the_outer_level(tmp_path, weak, imputations):
    (tmp_path / "hands_on.py").write_text(HANDS_ON)
    x = weak.x.copy()
    if imputations:
        x[::6, 0] = np.nan
    data = replace(weak, x=x, imputations=imputations)
    direct = dmlsweep.estimate(data, "2sls", level=0.8)
    handed_on = dmlsweep.estimate(data, f"{tmp_path}/hands_on.py:fit", level=0.8)
    assert direct.ci_methods == ("anderson-rubin",)
    assert (handed_on.ci, handed_on.warnings) == (direct.ci, direct.warnings)
