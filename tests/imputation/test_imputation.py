"""What imputation fills in, and how the completed tables are pooled."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import dmlsweep
from dmlsweep import Data, Estimate, InputError
from dmlsweep.imputation.chained_equations import complete
from dmlsweep.imputation.posterior import draw_logit
from dmlsweep.inference.draft import Draft
from dmlsweep.inference.pooling import over_imputations


def pool(fits):
    return over_imputations([[Draft.resuming(fit)] for fit in fits])[0]


@pytest.fixture
def incomplete(frame):
    frame["children"] = frame.savings % 3
    for name, start in (("score", 0), ("région", 1), ("children", 2)):
        frame[name] = frame[name].mask(frame.index % 6 == start)
    return Data.from_frame(frame, "wage", "trained", missing="impute", imputations=4)


def test_only_gaps_are_filled_and_with_possible_values(incomplete):
    filled = complete(incomplete, np.random.default_rng(0)).x
    observed = ~np.isnan(incomplete.x)
    np.testing.assert_array_equal(filled[observed], incomplete.x[observed])
    assert np.isfinite(filled).all()
    assert (np.sort(filled[:, 3:6]) == [0, 0, 1]).all()
    assert set(filled[:, 6]) == {0, 1, 2}


def test_the_seed_fixes_the_result_on_any_number_of_threads(incomplete):
    one, three, other = (
        dmlsweep.estimate(incomplete, "dml-lasso", seed=seed, threads=threads)
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert one.ci == three.ci != other.ci
    assert one.residuals["outcome"].shape == (4, incomplete.n)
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


def test_a_logits_draws_have_the_mean_and_covariance_of_its_normal_approximation():
    rng = np.random.default_rng(0)
    design = np.vstack([rng.normal(size=(2, 500)), np.ones(500)])
    events = rng.random(500) < expit([1, -0.5, 0.3] @ design)
    mode = LogisticRegression(C=10, fit_intercept=False).fit(design.T, events).coef_[0]
    probabilities = expit(mode @ design)
    sds = np.sqrt(np.linalg.inv(design * probabilities * (1 - probabilities) @ design.T).diagonal())
    draws = np.array([draw_logit(design, events, rng) for _ in range(1000)])
    assert draws.mean(axis=0) == pytest.approx(mode, abs=0.15 * sds.min())
    assert draws.std(axis=0) == pytest.approx(sds, rel=0.1)
