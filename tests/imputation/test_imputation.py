import numpy as np
import pytest

import dmlsweep
from dmlsweep import Data, Estimate, InputError
from dmlsweep.imputation.chained_equations import complete
from dmlsweep.inference.pooling import over_imputations


def pool(fits):
    return over_imputations([[fit] for fit in fits])[0]


@pytest.fixture
def gappy(frame):
    frame["children"] = frame.savings % 3
    for name, start in (("score", 0), ("région", 1), ("children", 2)):
        frame[name] = frame[name].mask(frame.index % 6 == start)
    return Data.from_frame(frame, "wage", "trained", missing="impute", imputations=4)


def test_only_gaps_are_filled_and_with_possible_values(gappy):
    filled, seen = complete(gappy, np.random.default_rng(0)).x, ~np.isnan(gappy.x)
    np.testing.assert_array_equal(filled[seen], gappy.x[seen])
    assert np.isfinite(filled).all()
    assert (np.sort(filled[:, 3:6]) == [0, 0, 1]).all()
    assert set(filled[:, 6]) == {0, 1, 2}


def test_the_seed_fixes_the_result_on_any_number_of_threads(gappy):
    one, three, other = (
        dmlsweep.estimate(gappy, "dml-lasso", seed=seed, threads=threads)
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert one.ci == three.ci != other.ci
    assert one.residuals["outcome"].shape == (4, gappy.n)
    assert one.weights["outcome"] == {"lasso": 1}


def test_a_control_with_few_values_cannot_be_imputed(frame):
    frame.loc[5:, "score"] = np.nan
    data = Data.from_frame(frame, "wage", "trained", missing="impute")
    with pytest.raises(InputError, match="'score' has 5 values"):
        dmlsweep.estimate(data, "naive-ols")


def test_rubins_rules_on_a_worked_example():
    fits = [Estimate(value, 2.0) for value in (1.0, 2.0, 3.0)]
    # Within 4, between 1, so the total is 4 + 4/3, of which a quarter is due to the gaps.
    pooled = pool(fits)
    assert (pooled.estimate, pooled.se**2) == pytest.approx((2, 16 / 3))
    assert pooled.degrees_of_freedom == pytest.approx(2 / 0.25**2)
    observed = 11 / 13 * 10 * 0.75
    fits = [Estimate(value, 2.0, degrees_of_freedom=10) for value in (1.0, 2.0, 3.0)]
    assert pool(fits).degrees_of_freedom == pytest.approx(1 / (1 / 32 + 1 / observed))


@pytest.mark.parametrize("form", [np.positive, np.square, np.sign])
def test_imputing_leaves_no_confounding_whatever_its_form(form):
    rng = np.random.default_rng(0)
    x, u, v = rng.normal(size=(3, 3000))
    x = np.sign(x) if form is np.sign else x
    d = form(x) + v
    y = 0.5 * d + form(x) + u
    gaps = np.where(rng.random(3000) < 0.3, np.nan, x)
    fit = dmlsweep.estimate(Data(y, d, gaps, imputations=3), "naive-ols", expand="squares")
    once = Data(y, d, np.nan_to_num(gaps, nan=np.nanmean(gaps)))
    assert abs(fit.estimate - 0.5) < 0.06
    assert dmlsweep.estimate(once, "naive-ols", expand="squares").estimate > 0.65
