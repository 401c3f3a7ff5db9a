from dataclasses import replace

import numpy as np
import pytest

import dmlsweep
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.expand import expand, expanded_width


@pytest.fixture
def data():
    return dmlsweep.simulate("raina2024", noise=1, seed=0)


@pytest.mark.parametrize(
    ("kind", "width"), [("none", 6), ("squares", 12), ("interactions", 21), ("both", 27)]
)
def test_each_column_is_what_its_name_says(data, kind, width):
    expanded = expand(data, kind)
    names = [expanded.control_name(j) for j in range(expanded.p)]
    assert len(set(names)) == expanded.p == expanded_width(6, kind) == width
    assert np.array_equal(expanded.x[:, :6], data.x)
    z = dict(zip(names, ((data.x - data.x.mean(axis=0)) / data.x.std(axis=0)).T, strict=False))
    for name, column in zip(names[6:], expanded.x.T[6:], strict=True):
        first, second = [name[:-2]] * 2 if name.endswith("^2") else name.split("*")
        np.testing.assert_allclose(column, z[first] * z[second], atol=1e-4)


def test_constants_get_no_terms_and_dummies_no_squares(data):
    x = np.column_stack([np.ones(200), data.x[:, 0], data.x[:, 1] > 0])
    expanded = expand(replace(data, x=x, names=("one", "age", "male")), "both")
    assert expanded.names == ("one", "age", "male", "age^2", "age*male")


@pytest.mark.parametrize("method", ["naive-ols", "double-selection"])
@pytest.mark.parametrize("kind", ["squares", "interactions", "both"])
def test_units_and_offsets_change_nothing(data, method, kind):
    moved = replace(data, x=(data.x + np.arange(6) * 1e5) * [1e-6, -1, 1e6, 2, 3, -4])
    plain = dmlsweep.estimate(data, method)
    fit, other = (dmlsweep.estimate(each, method, expand=kind) for each in (data, moved))
    assert (other.estimate, other.se) == pytest.approx((fit.estimate, fit.se), rel=1e-5)
    assert abs(fit.estimate - plain.estimate) > 0.01


@pytest.mark.parametrize("method", ["simple-ols", "oracle-ols", "double-selection-oracle"])
def test_methods_that_read_no_controls_refuse_it(method):
    with pytest.raises(dmlsweep.InputError, match="expand would not be used"):
        dmlsweep.estimate(dmlsweep.simulate("belloni2011", seed=0), method, expand="both")


@pytest.mark.parametrize(("n", "p"), [(20, 500), (5000, 200)])
def test_too_large_an_expansion_is_infeasible(n, p):
    with pytest.raises(InfeasibleError, match="the limit is"):
        expand(dmlsweep.simulate("belloni2011", n=n, p=p, seed=0), "interactions")


@pytest.mark.parametrize("seed", range(20))
def test_the_confounder_is_found_among_20_100_columns(seed):
    data = dmlsweep.simulate("belloni2011", seed=seed)
    fit = dmlsweep.estimate(data, "double-selection", expand="interactions")
    assert "x1" in fit.selected["treatment"]
    assert max(map(len, fit.selected.values())) < 20
