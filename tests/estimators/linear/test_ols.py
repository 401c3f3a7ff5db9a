from dataclasses import replace

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.linear import ols
from dmlsweep.estimators.options import CommonOptions


def regress(data, controls):
    return ols.regress(data, controls, CommonOptions())[0]


def sample(n=60, p=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    d = x[:, 0] + rng.standard_normal(n)
    return Data(d + x.sum(axis=1) + np.exp(x[:, 0]) * rng.standard_normal(n), d, x)


def by_refitting(data, controls, groups):
    """The estimate, and the root sum of squares of its changes as each group is left out."""
    regressors = np.column_stack([data.d, np.ones(data.n), controls])

    def slope(rows):
        return np.linalg.lstsq(regressors[rows], data.y[rows])[0][0]

    estimate = slope(slice(None))
    return estimate, np.linalg.norm([slope(groups != g) - estimate for g in np.unique(groups)])


def numbers(fit):
    return fit.estimate, fit.se


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("simple-ols", []),
        ("naive-ols", ["x"]),
        ("oracle-ols", ["outcome_terms"]),
        ("double-selection-oracle", ["outcome_terms", "treatment_terms"]),
    ],
)
def test_hc3_is_the_jackknife(method, fields):
    data = dmlsweep.simulate("raina2024", n=60, seed=0)
    controls = np.hstack([np.empty((60, 0)), *(getattr(data, field) for field in fields)])
    expected = by_refitting(data, controls, np.arange(60))
    assert numbers(dmlsweep.estimate(data, method)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("fixed_effects", [False, True])
def test_clusters_are_left_out_whole(fixed_effects):
    clusters = np.random.default_rng(1).permutation(np.repeat(range(8), [1, 2, 2, 5, 5, 5, 15, 25]))
    data = replace(sample(), clusters=clusters)
    controls = np.hstack([data.x, np.eye(8)[clusters]]) if fixed_effects else data.x
    estimate, spread = by_refitting(data, controls, clusters)
    assert numbers(regress(data, controls)) == pytest.approx((estimate, spread * np.sqrt(7 / 8)))


@pytest.mark.parametrize("seed", range(5))
def test_redundant_controls_units_and_offsets_change_nothing(seed):
    data, rng = sample(seed=seed), np.random.default_rng(seed)
    # The last case has more controls than rows.
    combinations = data.x @ rng.standard_normal((5, [0, 1, 5, 30, 100][seed]))
    controls = np.column_stack([np.full(60, 0.1), data.x, combinations, np.zeros(60)])
    width = controls.shape[1]
    controls = (controls + rng.normal(0, 1e5, width)) * 10.0 ** rng.integers(-9, 9, width)
    moved = Data(1e3 * (data.y + 1e6), 1e-3 * (data.d - 1e6), controls)
    expected = 1e6 * np.array(numbers(regress(data, data.x)))
    assert numbers(regress(moved, controls)) == pytest.approx(expected, rel=1e-7)


def test_float32_rounding_does_not_hide_collinearity():
    data = sample()
    x = data.x.astype(np.float32)
    with_sum = np.column_stack([x, x[:, 0] + x[:, 1]])
    assert numbers(regress(data, with_sum)) == pytest.approx(numbers(regress(data, x)), rel=1e-6)


def test_powers_of_a_year_are_all_kept():
    data = sample()
    year = np.random.default_rng(0).integers(1980, 2025, (60, 1)).astype(float)
    expected = by_refitting(data, ((year - 2000) / 10) ** [1, 2, 3], np.arange(60))
    assert numbers(regress(data, year ** [1, 2, 3])) == pytest.approx(expected, rel=1e-7)


def test_a_dummy_for_one_row_removes_that_row():
    data = sample()
    rest = Data(data.y[1:], data.d[1:], data.x[1:])
    fit = regress(data, np.column_stack([data.x, np.arange(60) == 0]))
    assert numbers(fit) == pytest.approx(numbers(regress(rest, rest.x)))


def test_one_residual_degree_of_freedom_is_enough():
    data = sample(n=20, p=17)
    expected = by_refitting(data, data.x, np.arange(20))
    assert numbers(regress(data, data.x)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("n", "p"), [(20, 18), (20, 200), (1000, 2001)])
def test_too_many_controls_are_infeasible(n, p):
    data = sample(n, p)
    with pytest.raises(InfeasibleError, match="no residual degrees of freedom"):
        regress(data, data.x)


def test_a_reproduced_treatment_is_infeasible():
    data = sample()
    with pytest.raises(InfeasibleError, match="reproduce the treatment"):
        regress(replace(data, d=data.x @ np.arange(5) + 7), data.x)


def test_a_single_treated_row_or_cluster_is_infeasible():
    data, rows = sample(), np.arange(60)
    with pytest.raises(InfeasibleError, match="single row"):
        regress(replace(data, d=rows == 0), data.x)
    with pytest.raises(InfeasibleError, match="single cluster"):
        regress(replace(data, d=rows < 5, clusters=rows // 5), data.x)


@pytest.mark.parametrize("method", ["oracle-ols", "double-selection-oracle"])
def test_an_oracle_needs_true_terms(method):
    with pytest.raises(InfeasibleError, match="true terms"):
        dmlsweep.estimate(sample(), method)
