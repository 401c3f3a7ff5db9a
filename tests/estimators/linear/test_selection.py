from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data
from dmlsweep.estimators.linear import ols
from dmlsweep.estimators.options import CommonOptions


def regress(data, controls):
    return ols.regress(data, controls, CommonOptions())[0]


METHODS = ["lasso", "post-lasso", "indirect-post-lasso", "double-selection"]
PENALTIES = ["plug-in", "x-dependent", "cv"]
GROWTH = Path(__file__).parents[4] / "shared" / "data" / "growth.csv"


def chosen(data, fit, nuisance):
    return data.x[:, [int(name[1:]) - 1 for name in fit.selected[nuisance]]].astype(float)


@pytest.mark.skipif(not GROWTH.exists(), reason="needs the Barro-Lee growth data")
@pytest.mark.parametrize("rescaled", [False, True])
def test_growth_agrees_with_r(rescaled):
    """The figures are those of hdm 0.3.1 with its defaults, and of sandwich's HC3."""
    table = np.genfromtxt(GROWTH, delimiter=",", names=True)
    names = [name for name in table.dtype.names if name not in ("Outcome", "gdpsh465")]
    x = np.column_stack([table[name] for name in names])
    if rescaled:
        x *= 10 ** np.random.default_rng(0).uniform(-8, 8, len(names))
    data = Data(table["Outcome"], table["gdpsh465"], x, names=names)

    fit = dmlsweep.estimate(data, "double-selection")
    assert fit.selected == {
        "outcome": ("bmp1l",),
        "treatment": ("freetar", "hm65", "sf65", "lifee065", "humanf65", "pop6565"),
    }
    assert (fit.estimate, fit.se) == pytest.approx((-0.050005854515, 0.01686684509), abs=1e-9)
    fit = dmlsweep.estimate(data, "naive-ols")
    assert (fit.estimate, fit.se) == pytest.approx((-0.0093779887826, 0.066933433598), abs=1e-9)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("method", METHODS)
def test_units_offsets_and_constant_controls_change_nothing(method, penalty):
    data, rng = dmlsweep.simulate("belloni2011", p=60, seed=1), np.random.default_rng(0)
    x = (data.x + rng.normal(0, 1e4, 60)) * rng.choice([-1e6, 1e-6, 3], 60)
    moved = Data(1e-4 * (data.y + 1e5), 1e3 * (data.d - 1e5), np.hstack([x, np.ones((100, 500))]))
    fit, other = (dmlsweep.estimate(each, method, penalty=penalty) for each in (data, moved))
    assert other.selected == fit.selected
    assert (1e7 * other.estimate, 1e7 * other.se) == pytest.approx((fit.estimate, fit.se), rel=1e-5)


def test_lasso_minimises_its_objective_with_the_treatment_unpenalised():
    from sklearn.linear_model import Lasso

    data = dmlsweep.simulate("belloni2011", n=400, p=40, seed=2)
    fit, post = (dmlsweep.estimate(data, method) for method in ("lasso", "post-lasso"))
    assert (fit.se, fit.selected) == (post.se, post.selected)

    known = np.column_stack([data.d, np.ones(400), chosen(data, post, "outcome")])
    slopes = np.linalg.lstsq(known, data.y)[0]
    assert post.estimate == pytest.approx(slopes[0])

    x = data.x - data.x.mean(axis=0, dtype=float)
    loadings = np.sqrt((data.y - known @ slopes) ** 2 @ x**2 / 400)
    level = 2 * 1.1 * 20 * NormalDist().inv_cdf(1 - 0.1 / np.log(400) / 80)
    # A column this large is as good as unpenalised.
    regressors = np.column_stack([1e8 * data.d, x / loadings])
    reference = Lasso(level / 800, tol=1e-14, max_iter=100_000).fit(regressors, data.y)
    assert fit.estimate == pytest.approx(1e8 * reference.coef_[0], rel=1e-5)


def test_indirect_post_lasso_regresses_on_the_treatment_residual():
    data = dmlsweep.simulate("belloni2011", seed=3)
    fit = dmlsweep.estimate(data, "indirect-post-lasso")
    known = np.column_stack([np.ones(100), chosen(data, fit, "treatment")])
    v = data.d - known @ np.linalg.lstsq(known, data.d)[0]
    expected = dmlsweep.estimate(Data(data.y, v, data.x), "simple-ols")
    assert (fit.estimate, fit.se) == pytest.approx((expected.estimate, expected.se))


def test_double_selection_refits_on_the_union_and_respects_clusters():
    data = replace(dmlsweep.simulate("belloni2011", seed=4), clusters=np.arange(100) // 4)
    fit = dmlsweep.estimate(data, "double-selection")
    assert set(fit.selected["outcome"]) != set(fit.selected["treatment"])
    expected = regress(data, np.hstack([chosen(data, fit, key) for key in fit.selected]))
    assert (fit.estimate, fit.se) == pytest.approx((expected.estimate, expected.se))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("method", METHODS)
def test_without_varying_controls_each_is_simple_ols(method, penalty):
    data = replace(dmlsweep.simulate("belloni2011", seed=5), x=np.ones((100, 3)))
    fit = dmlsweep.estimate(data, method, penalty=penalty)
    expected = dmlsweep.estimate(data, "simple-ols")
    assert (fit.estimate, fit.se) == pytest.approx((expected.estimate, expected.se))
