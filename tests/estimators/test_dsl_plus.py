import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dmlsweep
from dmlsweep import Data
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import views
from dmlsweep.estimators.search.terms import confounding_terms

FORMS = {
    "square": lambda x: x[:, 3] ** 2,
    "wave": lambda x: 1.5 * np.sin(2 * x[:, 3]),
    "threshold": lambda x: 2.0 * (x[:, 3] > 0.4),
    "interaction": lambda x: x[:, 3] * x[:, 17],
    "link around a sum": lambda x: 2 * np.tanh(x[:, :5].sum(axis=1)),
    "many small effects": lambda x: x.sum(axis=1) / 8,
}


def confounded(form, seed=0, n=600, p=60):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    common = form(x)
    d = common + rng.standard_normal(n)
    return Data(0.5 * d + common + rng.standard_normal(n), d, x), common


def terms_of(data):
    view = views.of_controls(data)
    return confounding_terms(data, view.for_outcome, view).basis


@pytest.mark.parametrize("form", FORMS)
def test_the_search_removes_a_confounder(form):
    data, common = confounded(FORMS[form])
    basis = terms_of(data)
    np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-6)
    assert (common - basis @ (common @ basis)).var() < 0.05 * common.var()


def test_the_search_finds_little_in_noise():
    sizes = [terms_of(confounded(lambda x: 0 * x[:, 0], seed)[0]).shape[1] for seed in range(10)]
    assert np.mean(sizes) < 2


def test_the_search_does_not_mistake_clusters_for_signal():
    rng = np.random.default_rng(0)
    clusters = np.arange(900) % 30
    x, shocks = rng.standard_normal((30, 40))[clusters], rng.standard_normal((2, 30))[:, clusters]
    data = Data(shocks[0] + rng.standard_normal(900), shocks[1], x, clusters=clusters)
    assert terms_of(data).shape[1] <= 3


def test_without_learners_it_is_least_squares_on_the_terms_with_hc3_errors():
    data, _ = confounded(FORMS["threshold"])
    fit = dmlsweep.estimate(data, learners="zero")
    design = sm.add_constant(np.column_stack([data.d, terms_of(data)]))
    expected = sm.OLS(data.y, design).fit(cov_type="HC3")
    assert (fit.estimate, fit.se) == pytest.approx((expected.params[1], expected.bse[1]))


def test_the_learners_cover_what_the_search_cannot_express():

    def parity(x):
        return np.sign(x[:, :4]).prod(axis=1, keepdims=True)

    data, _ = confounded(lambda x: parity(x)[:, 0], p=8)
    knowing = make_pipeline(FunctionTransformer(parity), LinearRegression())
    assert dmlsweep.estimate(data, learners="lasso").estimate > 0.8
    assert dmlsweep.estimate(data, learners=["lasso", knowing]).estimate == pytest.approx(
        0.5, abs=0.12
    )


@pytest.mark.parametrize("shift", [-3, 200])
def test_a_larger_effect_moves_the_estimate_by_just_that(shift):
    data = dmlsweep.simulate("raina2024", seed=3)
    base, moved = (dmlsweep.estimate(Data(data.y + c * data.d, data.d, data.x)) for c in (0, shift))
    assert (moved.estimate - shift, moved.se) == pytest.approx((base.estimate, base.se), abs=2e-3)


@pytest.mark.parametrize("p", [0, 1, 3, 500])
@pytest.mark.parametrize("n", [20, 37])
def test_tiny_and_awkward_tables_give_a_finite_answer(n, p):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = np.round(rng.lognormal(size=(n, p)), seed)
        d = np.arange(n) % 2 if seed else x[:, :1].sum(axis=1) + rng.standard_normal(n)
        fit = dmlsweep.estimate(Data(d + rng.standard_t(2, n), d, x))
        assert not fit.learner_failures
        assert abs(fit.estimate - 1) < 6 * fit.se < np.inf


def test_a_treatment_that_is_a_product_of_controls_is_refused():
    data, common = confounded(FORMS["interaction"])
    with pytest.raises(InfeasibleError, match="reproduce the treatment"):
        dmlsweep.estimate(Data(data.y, common, data.x))


@pytest.mark.parametrize("clusters", [None, np.arange(300) // 2])
def test_dense_confounding_with_nearly_as_many_columns_as_rows(clusters):
    data, _ = confounded(lambda x: x.sum(axis=1) / 15, n=300, p=230)
    data = Data(data.y, data.d, data.x, clusters=clusters)
    fit, expected = dmlsweep.estimate(data, learners="lasso"), dmlsweep.estimate(data, "naive-ols")
    assert fit.estimate == pytest.approx(expected.estimate, abs=0.1)


def test_both_scores_agree_once_the_terms_are_removed():
    data, _ = confounded(FORMS["square"])
    shifted = Data(data.y, data.d + 100, data.x)
    fit = dmlsweep.estimate(shifted, learners="lasso", score=["partialling-out", "instrumented"])
    (other,) = fit.other_scores
    assert (other.estimate, other.se) == pytest.approx((fit.estimate, fit.se))
