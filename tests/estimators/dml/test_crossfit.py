import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import dmlsweep
from dmlsweep.core.clustering import Clustering
from dmlsweep.core.levels import codes_of
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators import registry
from dmlsweep.estimators.dml.folds import draw_folds
from dmlsweep.learners.target import Target


def draw(treatment="continuous", n=203, p=6, seed=1):
    data = dmlsweep.simulate("alanazi2022", n=n, p=p, treatment=treatment, seed=seed)
    return dmlsweep.Data(data.y, data.d, data.x.astype(float))


def fold_labels(data, folds, seed):
    """The folds that `estimate` draws first from this seed."""
    treatment = Target.standardised(data.d)
    return draw_folds(
        np.random.default_rng(seed),
        folds,
        treatment.values * treatment.binary,
        data.clustering,
        True,
    ).labels


def test_averaged_scores_follow_the_dissertations_equations():
    data = draw("binary", n=200)
    options = {"seed": 2, "learners": "glm", "score": ["partialling-out", "instrumented"]}
    fit = dmlsweep.estimate(data, "dsl", **options)
    published = dmlsweep.estimate(data, "dsl", variance="published", **options)
    u, v = fit.residuals["outcome"][0], fit.residuals["treatment"][0]
    halves = [fold_labels(data, 2, 2) == k for k in range(2)]
    for result, regressor in ((fit, v), (fit.other_scores[0], data.d)):
        assert result.estimate == pytest.approx(
            np.mean([v[h] @ u[h] / (v[h] @ regressor[h]) for h in halves])
        )
        moment = v * (u - result.estimate * regressor)
        variances = [np.mean(moment[h] ** 2) / np.mean((v * regressor)[h]) ** 2 for h in halves]
        assert result.se == pytest.approx(np.sqrt(np.mean(variances) / 200))
    variances = [
        np.mean(v[h] ** 2 * u[h] ** 2) / np.mean(v[h] ** 2) ** 2
        + (v[h] @ u[h] / (v[h] @ v[h]) - fit.estimate) ** 2
        for h in halves
    ]
    assert published.se == pytest.approx(np.sqrt(np.mean(variances) / 200))


def test_repeats_take_the_median_and_add_the_spread():
    data = draw()
    fit = dmlsweep.estimate(data, "dml-lasso", repeats=5)
    u, v = fit.residuals["outcome"], fit.residuals["treatment"]
    estimates = (u * v).sum(axis=1) / (v * v).sum(axis=1)
    variances = ((v * (u - estimates[:, None] * v)) ** 2).sum(axis=1) / (v * v).sum(axis=1) ** 2
    assert len(set(estimates)) == 5
    assert fit.estimate == pytest.approx(np.median(estimates))
    assert fit.se**2 == pytest.approx(np.median(variances + (estimates - fit.estimate) ** 2))


def test_naive_ml_regresses_the_outcomes_residual_on_the_treatment():
    data = draw()
    fit = dmlsweep.estimate(data, "naive-ml", pooling="pooled", trees=20)
    assert fit.estimate == pytest.approx(data.d @ fit.residuals["outcome"][0] / (data.d @ data.d))


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_clusters_whole_and_balance_the_treatment(seed):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(0, 40, 300)
    treated = np.isin(clusters, np.unique(clusters)[:10]).astype(float)
    folds = draw_folds(rng, 2, treated, Clustering(300, codes_of(clusters)), reuse=True)
    assert len(set(zip(clusters, folds.labels, strict=True))) == len(set(clusters))
    for fold, inner in enumerate(folds.inner):
        outside = clusters[folds.labels != fold]
        assert len(set(zip(outside, inner, strict=True))) == len(set(outside))
        assert len(set(clusters[(folds.labels == fold) & (treated == 1)])) == 5


@pytest.mark.parametrize("method", ["dsl", "selected-dsl", "dsl-plus", "dml-rf"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_threads_change_nothing(method, repeats):
    data = draw("binary", n=80, p=120)
    one, three = (dmlsweep.estimate(data, method, threads=k, repeats=repeats) for k in (1, 3))
    assert (one.estimate, one.se) == (three.estimate, three.se)


class Broken(LinearRegression):
    def fit(self, x, y):
        raise RuntimeError("no luck")


def test_a_failing_learner_gets_no_weight_and_is_recorded():
    fit = dmlsweep.estimate(draw(), "dsl", learners=[Broken(), LinearRegression()])
    assert fit.weights["outcome"] == {"Broken": 0, "LinearRegression": 1}
    assert fit.learner_failures == ("Broken: RuntimeError: no luck",)
    with pytest.raises(RuntimeError, match="no luck"):
        dmlsweep.estimate(draw(), "dsl", learners=Broken())


def test_the_pilot_picks_each_nuisances_heaviest_learner():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 5))
    data = dmlsweep.Data(
        3 * (x[:, 0] > 0.3) + 0.3 * rng.standard_normal(400),
        3 * x[:, 1] + rng.standard_normal(400),
        x,
    )
    method = registry.built_in_method("selected-dsl", {"learners": ["glm", "boosting"]})
    assert method.needs_pilot
    chosen = method.pilot([data], rng)
    assert chosen == {"outcome_learners": ["boosting"], "treatment_learners": ["glm"]}
    assert not method.after_pilot(chosen).needs_pilot
    fit = dmlsweep.estimate(data, "selected-dsl", learners=["glm", "boosting"])
    assert fit.weights == {"outcome": {"boosting": 1}, "treatment": {"glm": 1}}


def test_what_cannot_be_cross_fitted_is_refused():
    data = draw(n=40)
    with pytest.raises(InfeasibleError, match="30 folds need 60 rows"):
        dmlsweep.estimate(data, "dsl", folds=30)
    with pytest.raises(InfeasibleError, match="each treatment level"):
        dmlsweep.estimate(dmlsweep.Data(data.y, np.arange(40) < 3, data.x), "dml-lasso")
    with pytest.raises(InfeasibleError, match="clusters"):
        dmlsweep.estimate(dmlsweep.Data(data.y, data.d, data.x, clusters=np.arange(40) % 3), "dsl")
    with pytest.raises(InfeasibleError, match="reproduce the treatment"):
        dmlsweep.estimate(dmlsweep.Data(data.y, 2 * data.x[:, 1], data.x), "dml-lasso")
    with pytest.raises(ValueError, match="did you mean 'forest'"):
        dmlsweep.estimate(data, "dsl", learners=["forrest"])


@pytest.mark.parametrize("method", ["dsl-plus", "dsl", "dml-lasso"])
def test_a_panels_unit_dummies_remove_its_unit_effects(method):
    rng = np.random.default_rng(0)
    unit = np.arange(900) % 60
    effect = 2 * rng.standard_normal(60)[unit]
    x = effect + rng.standard_normal(900)
    d = effect + x + rng.standard_normal(900)
    controls = np.column_stack([x, np.eye(60)[unit]])
    data = dmlsweep.Data(d + effect + x + rng.standard_normal(900), d, controls, clusters=unit)
    fit, within = dmlsweep.estimate(data, method), dmlsweep.estimate(data, "naive-ols")
    assert fit.estimate == pytest.approx(within.estimate, abs=0.06)


@pytest.mark.parametrize("method", ["dml-lasso", "dml-rlasso", "dsl", "dsl-plus"])
def test_one_outlying_control_gives_no_confident_wild_estimate(method):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 5))
    d = x[:, 0] + rng.standard_normal(500)
    y = d + 2 * x[:, 0] + rng.standard_normal(500)
    x[0, 0] = 999
    fit = dmlsweep.estimate(dmlsweep.Data(y, d, x), method)
    # Leaving the spoilt control out altogether would give 2.
    assert 0.8 < fit.estimate < 2.1
    assert fit.se > 0.03
