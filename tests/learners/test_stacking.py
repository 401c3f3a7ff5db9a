"""The stacking weights, and the inner predictions that they are fitted to."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LinearRegression

from dmlsweep.learners.stacking import run_library, stacking_weights


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_the_best_that_are_non_negative_and_sum_to_one(seed):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(200)
    y = signal + rng.standard_normal(200)
    predictions = signal * rng.uniform(-0.3, 1, (5, 1)) + 0.5 * rng.standard_normal((5, 200))
    best = minimize(
        lambda weights: np.mean((weights @ predictions - y) ** 2),
        np.full(5, 0.2),
        bounds=[(0, 1)] * 5,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    for offset in (0, 1e3):
        weights = stacking_weights(predictions + offset, y + offset)
        np.testing.assert_allclose(weights, best.x, atol=1e-5)


def test_on_noise_the_weight_goes_to_the_mean_and_not_to_a_lucky_learner():
    y, noise = np.random.default_rng(0).standard_normal((2, 300))
    weights = stacking_weights(np.array([0.1 * y + 2 * noise, np.zeros(300), -y]), y)
    assert weights[1] > 0.9
    assert weights.sum() == pytest.approx(1)


def test_a_learner_without_inner_predictions_is_refitted_on_each_split(make_batch, sample):
    x, y = sample(120, 4)
    batch = make_batch(x, y, 100, [LinearRegression()], wants_inner=True)
    (prediction,) = run_library(batch).predictions[0]
    in_fold = np.arange(100) % 5 == 3
    expected = (
        LinearRegression().fit(x[:100][~in_fold], y[:100][~in_fold]).predict(x[:100][in_fold])
    )
    np.testing.assert_allclose(prediction.inner[in_fold], expected, atol=1e-5)
