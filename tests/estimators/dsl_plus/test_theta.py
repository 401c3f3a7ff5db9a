from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dmlsweep
from dmlsweep import Data
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml import learner_controls
from dmlsweep.estimators.dsl_plus.theta.choice import choose_fit
from dmlsweep.estimators.dsl_plus.theta.search import find_confounders

SHARED = Path(__file__).parents[4] / "shared"
FORMS = {
    "square": lambda x: x[:, 3] ** 2,
    "wave": lambda x: 1.5 * np.sin(2 * x[:, 3]),
    "threshold": lambda x: 2.0 * (x[:, 3] > 0.4),
    "interaction": lambda x: x[:, 3] * x[:, 17],
    "link around a sum": lambda x: 2 * np.tanh(x[:, :5].sum(axis=1)),
    "three-way product": lambda x: x[:, 3] * x[:, 17] * x[:, 30],
    "wave of a sum": lambda x: 1.5 * np.sin(x[:, :3].sum(axis=1)),
    "corner": lambda x: 3.0 * (x[:, 3] > 0) * (x[:, 17] < 0.3),
    "many small effects": lambda x: x.sum(axis=1) / 8,
}


def confounded(form, seed=0, n=600, p=60):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    common = form(x)
    d = common + rng.standard_normal(n)
    return Data(0.5 * d + common + rng.standard_normal(n), d, x), common


def terms_of(data):
    view = learner_controls.LearnerControls.of_data(data)
    found = find_confounders(data, view)
    return choose_fit(
        data, found.linear_parts[0].span, [found.of_the_outcome, found.of_either]
    ).span.basis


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
    data, _ = confounded(FORMS["square"], p=10)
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
    with pytest.raises(InfeasibleError, match=r"reproduce the treatment.*'x4', 'x18'"):
        dmlsweep.estimate(Data(data.y, common, data.x))


def test_a_corner_that_sorts_the_treatment_is_refused_only_beyond_luck():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 4))
    d = (x[:, 0] > -0.5) & (x[:, 1] > -0.5)
    data = Data(d + x[:, 0] + rng.standard_normal(1000), d, x)
    with pytest.raises(InfeasibleError, match="'x1', 'x2'"):
        dmlsweep.estimate(data)
    assert_near_least_squares(data.at(np.arange(80)))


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


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip("the shared tables are absent")
    return pd.read_csv(SHARED / name)


def assert_near_least_squares(data):
    fit, expected = dmlsweep.estimate(data), dmlsweep.estimate(data, "naive-ols")
    assert fit.estimate == pytest.approx(expected.estimate, abs=1.5 * expected.se)
    assert 0.7 < fit.se / expected.se < 1.5


def policy_panel(seed, form):
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(240), 8)
    x, level = rng.standard_normal((240, 1)), rng.standard_normal(30)
    d = period >= np.where(np.arange(30) < 15, rng.integers(2, 7, 30), 8)[unit]
    y = d + level[unit] + 0.2 * period + x[:, 0] + rng.standard_normal(240)
    if form == "absorbed":
        return Data(y, d, x, clusters=unit, absorb=np.column_stack([unit, period]))
    x = np.hstack([x, np.eye(30)[unit, 1:], np.eye(8)[period, 1:]])
    return Data(y, d, x, clusters=unit if form == "clustered dummies" else None)


@pytest.mark.parametrize("form", ["absorbed", "clustered dummies", "dummies"])
def test_units_and_periods_do_not_rebuild_a_policy(form):
    for seed in range(3):
        assert_near_least_squares(policy_panel(seed, form))


def test_two_groups_and_two_periods_need_no_controls_once_absorbed():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 2, (200, 2))
    d = cells.prod(axis=1)
    y = d + cells.sum(axis=1) + rng.standard_normal(200)
    expected = sm.OLS(y, sm.add_constant(np.column_stack([d, cells]))).fit(cov_type="HC3")
    fit = dmlsweep.estimate(Data(y, d, np.empty((200, 0)), absorb=cells))
    assert (fit.estimate, fit.se) == pytest.approx((expected.params[1], expected.bse[1]), rel=0.02)


def test_a_well_predicted_binary_treatment_is_not_rebuilt():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((80, 8)) + rng.standard_normal((80, 1))
        d = x[:, :3] @ [1, 2, 1] + 0.7 * rng.standard_normal(80) > 0
        assert_near_least_squares(Data(d + x[:, 1] - x[:, 2] + rng.standard_normal(80), d, x))


@pytest.mark.parametrize(
    ("name", "roles", "estimate", "se"),
    [
        ("well_predicted_binary", {}, 0.94, 0.34),
        ("did_staggered", {"absorb": ["unit", "year"], "cluster": "unit"}, 0.98, 0.24),
        (
            "did_staggered",
            {"categorical": ["unit", "year"], "cluster": "unit", "controls": ["unit", "year", "x"]},
            0.98,
            0.24,
        ),
    ],
)
def test_tables_that_blew_up_are_near_least_squares(name, roles, estimate, se):
    frame = shared(f"failing/{name}.csv")
    fit = dmlsweep.estimate(Data.from_frame(frame, outcome="y", treatment="d", **roles))
    assert fit.estimate == pytest.approx(estimate, abs=se / 2)
    assert fit.se == pytest.approx(se, rel=0.25)


def test_the_growth_table_allows_for_double_selection_and_for_all_columns():
    data = Data.from_frame(shared("data/growth.csv"), outcome="Outcome", treatment="gdpsh465")
    fit = dmlsweep.estimate(data)
    for method in ("double-selection", "naive-ols"):
        assert fit.covers(dmlsweep.estimate(data, method).estimate)


def test_the_castle_doctrine_agrees_with_two_way_fixed_effects():
    frame = pytest.importorskip("causaldata").castle.load_pandas().data
    x, panel = frame[["unemployrt", "poverty", "l_police", "l_income"]], frame[["sid", "year"]]
    data = Data(frame.l_homicide, frame.post, x, clusters=frame.sid, absorb=panel)
    fit, expected = dmlsweep.estimate(data), dmlsweep.estimate(data, "naive-ols")
    assert (fit.estimate, fit.se) == pytest.approx((expected.estimate, expected.se), abs=0.01)


def test_a_shape_of_the_treatment_alone_costs_no_precision_and_a_confounder_is_removed():
    rng = np.random.default_rng(0)
    x, (u, v) = rng.standard_normal((600, 5)), rng.standard_normal((2, 600))
    shape = x[:, 0] * x[:, 1]
    d = shape + 0.3 * v
    assert_near_least_squares(Data(d + x[:, 2] + u, d, x))
    fit = dmlsweep.estimate(Data(d + shape + u, d, x))
    assert fit.covers(1)
    assert fit.se > 0.1
    # The diagnostics are those of the fit that gave the estimate.
    (left_of_y,), (left_of_d,) = fit.residuals["outcome"], fit.residuals["treatment"]
    assert left_of_y @ left_of_d / (left_of_d @ left_of_d) == pytest.approx(fit.estimate)
    assert fit.r_squared["treatment"] == pytest.approx(1 - 0.09 / d.var(), abs=0.02)


def test_a_confounder_that_cannot_be_told_from_an_instrument_is_reported():
    rng = np.random.default_rng(0)
    x, (u, v) = rng.standard_normal((300, 3)), rng.standard_normal((2, 300))
    shape = x[:, 0] * x[:, 1]
    d = 3 * shape + v
    # Least squares on the true term would move the estimate by three of its standard errors.
    u -= u @ v / (v @ v) * v
    data = Data(d + 0.6 * shape + u, d, x)
    fit = dmlsweep.estimate(data)
    assert "if they do confound, the estimate is 1" in fit.warnings[0].replace("0.9", "1")
    assert 1.5 < fit.se / dmlsweep.estimate(data, "naive-ols").se < 2


def test_intervals_cover_and_are_no_wider_than_they_need_be():
    kinds = ("smooth", "interactions", "three-way", "index-wave", "maximum")
    tables = [
        dmlsweep.simulate("stress", kind=kinds[s % 5], n=400, p=10, seed=s) for s in range(80)
    ]
    fits = [dmlsweep.estimate(data, learners="zero") for data in tables]
    # Of 80 intervals that cover 95% of the time, 11 miss once in 500 trials.
    assert sum(not fit.covers(0.5) for fit in fits) <= 10
    assert 0.75 < np.sqrt(np.mean([((fit.estimate - 0.5) / fit.se) ** 2 for fit in fits])) < 1.3


def test_the_error_stays_tight_with_nearly_as_many_columns_as_rows():
    data, _ = confounded(lambda x: x.sum(axis=1) / 6, n=300, p=220)
    classical = sm.OLS(data.y, sm.add_constant(np.column_stack([data.d, data.x]))).fit().bse[1]
    assert dmlsweep.estimate(data, "naive-ols").se > 1.6 * classical
    assert 0.9 < dmlsweep.estimate(data).se / classical < 1.4


def test_dense_confounding_with_more_columns_than_rows_is_no_worse_than_without_the_search():
    tables = [dmlsweep.simulate("stress", kind="dense", n=250, p=300, seed=s) for s in range(5)]
    errors = [
        [dmlsweep.estimate(data, learners="ridge", search=search).estimate - 0.5 for data in tables]
        for search in (True, False)
    ]
    assert np.linalg.norm(errors[0]) < np.linalg.norm(errors[1])


@pytest.mark.parametrize("kind", ["thresholds", "index-wave"])
def test_units_offsets_and_the_order_of_columns_change_nothing(kind):
    data = dmlsweep.simulate("stress", kind=kind, n=500, p=12, seed=0)
    x = data.x.astype(float)[:, ::-1] * np.geomspace(-1e-3, -1e3, 12) + 7
    fit, moved = dmlsweep.estimate(data), dmlsweep.estimate(Data(5 * data.y + 3, 9 - 2 * data.d, x))
    assert (-0.4 * moved.estimate, 0.4 * moved.se) == pytest.approx((fit.estimate, fit.se), 1e-4)


def test_rows_with_next_to_no_weight_do_not_steer_the_search():
    data, common = confounded(FORMS["threshold"], n=1000, p=8)
    faint = np.arange(1000) % 2 == 0
    # In the faint rows the step is elsewhere, and larger.
    stray = faint * (6 * (data.x[:, 3] > -0.5) - common)
    weighted = Data(data.y + stray, data.d + stray, data.x, sample_weight=np.where(faint, 1e-6, 1))
    fit, expected = dmlsweep.estimate(weighted), dmlsweep.estimate(data.at(np.flatnonzero(~faint)))
    assert fit.estimate == pytest.approx(expected.estimate, abs=expected.se)


def test_a_shape_that_confounds_the_instrument_is_removed():
    data, common = confounded(FORMS["interaction"], p=20)
    noise, hidden = np.random.default_rng(1).standard_normal((2, data.n))
    d = data.d + hidden + noise
    fit = dmlsweep.estimate(Data(d + 2 * common + hidden, d, data.x, instruments=data.d))
    assert fit.estimate == pytest.approx(1, abs=0.12)


def test_an_instrument_that_everyone_obeys_is_the_treatment():
    data, _ = confounded(FORMS["square"], p=8)
    fit, expected = dmlsweep.estimate(replace(data, instruments=data.d)), dmlsweep.estimate(data)
    assert fit.estimate == pytest.approx(expected.estimate, abs=expected.se / 2)


def test_confounding_does_not_make_a_useless_instrument_look_strong():
    strengths = []
    for seed in range(20):
        data, common = confounded(lambda x: np.abs(x[:, 1]) / 2 + np.tanh(x[:, 0]), seed, p=8)
        z = 0.7 * common + np.random.default_rng([1, seed]).standard_normal(data.n)
        strengths.append(dmlsweep.estimate(replace(data, instruments=z)).extras["first_stage_f"])
    # An F of one degree of freedom has a mean of 1, and the mean of twenty an SD of 0.32.
    assert np.mean(strengths) < 2


def test_terms_for_one_arm_do_not_rebuild_another():
    for seed in range(8):
        data, common = confounded(FORMS["square"], seed, p=8)
        rng = np.random.default_rng([1, seed])
        arm = np.argmax(np.outer(common, [0, 0.5, -0.5]) + rng.gumbel(size=(data.n, 3)), axis=1)
        y = np.choose(arm, [0, 1, -0.5]) + common + rng.standard_normal(data.n)
        # Rows with the same controls must get the same terms, whatever their arms.
        twins = Data(
            np.r_[y, y[:50]], np.r_[arm, (arm[:50] + 1) % 3], data.x[np.r_[:600, :50]], baseline=0
        )
        view = learner_controls.LearnerControls.of_data(twins)
        terms = find_confounders(twins, view).of_either
        np.testing.assert_allclose(terms[:, :50], terms[:, 600:], atol=1e-3)
