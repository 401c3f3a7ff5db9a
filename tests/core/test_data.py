import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dmlsweep
from dmlsweep import Data, Estimate, InputError

Y, D, X = np.split(np.random.default_rng(0).normal(size=(40, 5)), [1, 2], axis=1)


def with_value(array, value):
    changed = array.copy()
    changed[7, -1] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[:-1]}, "y has 39 rows, but x has 40"),
        ({"d": X}, "d must be one column"),
        ({"x": X[:, :, None]}, "rows and columns"),
        ({"y": with_value(Y, np.nan)}, r"y is missing \(NaN\) in row 7"),
        ({"d": with_value(D, -np.inf)}, "d is infinite in row 7"),
        ({"x": with_value(X, np.nan)}, "'x3' is missing"),
        ({"x": np.ma.masked_equal(with_value(X, -99), -99)}, "'x3' is missing"),
        ({"x": with_value(X, np.inf), "names": "abc", "imputations": 5}, "'c' is infinite"),
        ({"d": np.ones(40)}, "treatment d is constant"),
        ({"y": np.ones(40)}, "outcome y is constant"),
        ({"d": ["yes", "no"] * 20}, "from_frame"),
        ({"x": X + 1j}, "real numbers"),
        ({"y": [], "d": [], "x": np.empty((0, 2))}, "at least 2 rows"),
        ({"theta": np.nan}, "theta"),
        ({"names": ["a"]}, "1 names for 3 columns"),
        ({"clusters": with_value(Y, np.nan)}, "none missing"),
        ({"clusters": ["a", None] * 20}, "none missing"),
        ({"outcome_terms": X[:5]}, "outcome_terms has 5 rows"),
        ({"imputations": 1}, "once leaves confounding"),
        ({"x": np.broadcast_to(0.0, (40, 200_000))}, "size limit"),
        ({"y": pd.Series(Y[:, 0])[::-1], "x": pd.DataFrame(X)}, "different pandas indexes"),
        ({"d": pd.Series([1, 0, None, 1] * 10, dtype="boolean")}, "d is missing"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Data(**{"y": Y, "d": D, "x": X, **changes})


def test_pandas_input_keeps_its_names():
    controls = pd.DataFrame({"a": X[:, 0], "b": pd.array(range(40), "Int64"), "c": X[:, 1] > 0})
    data = Data(pd.Series(Y[:, 0]), pd.DataFrame(D), controls)
    assert data.names == ("a", "b", "c")
    np.testing.assert_array_equal(data.x, np.column_stack([X[:, 0], range(40), X[:, 1] > 0]))


def test_one_control_may_be_a_vector():
    assert Data(Y, D, X[:, 0].tolist()).x.shape == (40, 1)


def test_cluster_labels_do_not_matter():
    assert Data(Y, D, X, clusters=["z", "a", "z", "m"] * 10).clusters[:4].tolist() == [0, 1, 0, 2]


def test_large_values_whose_sum_overflows_are_accepted():
    assert Data(Y, D, np.full((40, 3), 3e38, np.float32)).p == 3


def test_float32_controls_are_checked_without_a_copy():
    x = np.zeros((50_000, 40), np.float32).T
    tracemalloc.start()
    data = Data(Y, D, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.x is x
    assert peak < x.nbytes / 50


@pytest.mark.parametrize(("freedom", "law"), [(np.inf, stats.norm()), (7, stats.t(7))])
def test_interval_and_p_value_follow_the_degrees_of_freedom(freedom, law):
    fit = Estimate(3.0, 2.0, degrees_of_freedom=freedom)
    assert fit.ci == pytest.approx(3 + 2 * np.array(law.interval(0.95)))
    assert fit.p_value == pytest.approx(2 * law.sf(1.5))


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (pd.DataFrame(X), {}, "from_frame"),
        (Data(Y, D, X), {"seed": -1}, "seed"),
        (Data(Y, D, X), {"threads": 0}, "threads"),
        (Data(Y, D, X, clusters=np.arange(40) % 4), {}, "too few clusters"),
        (Data(Y, D, np.hstack([X, 3 * D])), {}, "reproduce the treatment.*'x4'"),
    ],
)
def test_estimate_refuses(data, arguments, message):
    with pytest.raises(InputError, match=message):
        dmlsweep.estimate(data, "dml-lasso", **arguments)


def test_data_and_estimate_import_only_numpy():
    code = "import sys, dmlsweep.core.data, dmlsweep.core.estimate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "scipy", "pydantic", "pyarrow"}.intersection(loaded)
