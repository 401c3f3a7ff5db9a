"""What every registered learner promises."""

import numpy as np
import pytest

from dmlsweep.core.parallel import using_threads
from dmlsweep.learners import registry
from dmlsweep.learners.stacking import run_library
from dmlsweep.learners.trees import tuned_forest, xgb

CASES = [(name, "tuned") for name in registry.LEARNERS if name != "zero"]
CASES += [(name, "published") for name in ("lasso", "knn", "forest", "boosting")]
every_learner = pytest.mark.parametrize(("name", "settings"), CASES)
both_targets = pytest.mark.parametrize("binary", [False, True])


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(tuned_forest, "_RANDOM_TRIALS", 3)
    monkeypatch.setattr(tuned_forest, "_GUIDED_TRIALS", 2)
    monkeypatch.setattr(xgb, "_PUBLISHED_ROUNDS", 40)


def predict(make_batch, name, settings, x, y, train, **more):
    batch = make_batch(x, y, train, [name], settings=settings, trees=30, **more)
    (prediction,) = run_library(batch).predictions[0]
    return prediction


@every_learner
@both_targets
def test_held_out_targets_influence_nothing(make_batch, sample, name, settings, binary):
    # More columns than any learner keeps, so that screening is in play.
    x, y = sample(160, 20 if name == "ols" else 150, binary)
    altered = y.copy()
    altered[120:] = 1 - y[120:] if binary else 50 * x[120:, 9]
    first, second = (predict(make_batch, name, settings, x, t, 120) for t in (y, altered))
    np.testing.assert_array_equal(first.test, second.test)


@every_learner
@both_targets
def test_predicts_better_than_the_mean(make_batch, sample, name, settings, binary):
    x, y = sample(700, 6, binary)
    with using_threads(2):
        fitted = predict(make_batch, name, settings, x, y, 300).test
    assert np.mean((fitted - y[300:]) ** 2) < 0.9 * y[300:].var()
    if binary and name != "ols":
        assert fitted.min() >= 0 and fitted.max() <= 1


@every_learner
def test_survives_constant_copied_and_rare_columns(make_batch, sample, name, settings):
    x, y = sample(60, 4)
    rare = np.arange(60) == 55
    x = np.column_stack([x, x[:, 0], np.zeros(60), rare])
    assert np.abs(predict(make_batch, name, settings, x, y, 45).test).max() < 10


@every_learner
def test_survives_a_training_set_with_one_level(make_batch, sample, name, settings):
    x, _ = sample(50, 4)
    y = (np.arange(50) >= 45).astype(float)
    assert np.abs(predict(make_batch, name, settings, x, y, 40).test).max() < 0.1


@every_learner
@both_targets
@pytest.mark.parametrize("train", [3, 4, 9])
def test_survives_the_few_rows_of_a_small_arm(make_batch, sample, name, settings, binary, train):
    """One row differs from the others, so that some inner splits see a constant target."""
    x, y = sample(30, 40)
    x = x[:, :1] if name == "ols" else x
    x[:train, 1:20] = 1
    if binary:
        y = (np.arange(30) == 1).astype(float)
    for weights in (None, np.geomspace(0.01, 5, 30)):
        inner = name != "ols" or train > 4
        prediction = predict(
            make_batch, name, settings, x, y, train, wants_inner=inner, weights=weights
        )
        assert np.abs(prediction.test).max() < (100 if name == "ols" else 2 * np.abs(y).max())


@every_learner
@both_targets
def test_follows_the_rows_that_weigh_most(make_batch, name, settings, binary):
    """The light rows are the majority, and depend on other columns. All else is noise."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((800, 6 if name in ("ols", "glm", "ridge") else 40))
    heavy = rng.random(800) < 0.4
    if (name, settings) == ("knn", "published"):
        x = x[:, :2]
    y = np.where(heavy, x[:, 0], x[:, 1] - x[:, 0]) + 0.3 * rng.standard_normal(800)
    y = (y > 0).astype(float) if binary else y
    weights = np.where(heavy, 2.47, 0.02)
    fitted = predict(make_batch, name, settings, x, y, 600, weights=weights).test
    assert np.corrcoef(fitted, x[600:, 0])[0, 1] > 0.7


@every_learner
def test_equal_weights_are_no_weights(make_batch, sample, name, settings):
    x, y = sample(120, 6)
    plain, equal = (
        predict(make_batch, name, settings, x, y, 90, weights=weights).test
        for weights in (None, np.full(120, 4.0))
    )
    np.testing.assert_allclose(equal, plain, atol=1e-5)


@pytest.mark.parametrize("name", ["lasso", "relaxed-dictionary-lasso", "knn", "forest", "boosting"])
def test_inner_predictions_find_nothing_in_noise(make_batch, name):
    """Screening on all training rows would make these correlate at about 0.5."""
    correlations = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, y = rng.standard_normal((160, 2000)), rng.standard_normal(160)
        inner = predict(make_batch, name, "tuned", x, y, 150, wants_inner=True).inner
        correlations.append(np.corrcoef(inner, y[:150])[0, 1])
    assert np.mean(correlations) < 0.12
