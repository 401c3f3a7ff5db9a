import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from dmlsweep.learners.stacking import run_library, stacking_weights


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_scaled_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(200)
    y = signal + rng.standard_normal(200)
    y -= y.mean()
    predictions = signal * rng.uniform(-0.3, 1, (5, 1)) + 0.5 * rng.standard_normal((5, 200))
    slopes = LinearRegression(positive=True, fit_intercept=False).fit(predictions.T, y).coef_
    np.testing.assert_allclose(stacking_weights(predictions, y), slopes / slopes.sum(), atol=1e-9)
    np.testing.assert_allclose(
        stacking_weights(predictions + 1e3, y + 1e3), slopes / slopes.sum(), atol=1e-6
    )


def test_weights_are_never_all_zero():
    y = np.array([1.0, -1, 2, -2])
    np.testing.assert_array_equal(stacking_weights(np.array([-y, -0.1 * y, -2 * y]), y), [0, 1, 0])


def test_a_learner_without_inner_predictions_is_refitted_on_each_split(make_batch, sample):
    x, y = sample(120, 4)
    batch = make_batch(x, y, 100, [LinearRegression()], wants_inner=True)
    (prediction,) = run_library(batch).predictions[0]
    held = np.arange(100) % 5 == 3
    expected = LinearRegression().fit(x[:100][~held], y[:100][~held]).predict(x[:100][held])
    np.testing.assert_allclose(prediction.inner[held], expected, atol=1e-5)
