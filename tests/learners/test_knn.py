"""Nearest neighbours, against scikit-learn and against a stable sort."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.knn import _mean_of_closest, knn
from dmlsweep.learners.screening import marginal_signals
from dmlsweep.learners.task import Batch


def test_published_knn_is_unscaled(make_batch, sample):
    x, y = sample(600, 12)
    x = x * np.arange(1, 13) + 100
    batch = Batch(Controls.standardised(x), make_batch(x, y, 200).tasks, {"settings": "published"})
    expected = KNeighborsRegressor(10).fit(x[:200], y[:200]).predict(x[200:])
    np.testing.assert_allclose(knn(batch)[0].test, expected, atol=1e-9)


def test_tuned_knn_scales_the_strongest_columns_by_their_correlations(make_batch, sample):
    x, y = sample(500, 40)
    batch = make_batch(x, y, 400)
    (signal,) = marginal_signals(batch.controls, [np.arange(400)], [y[:400]])
    scaled = (x * np.sqrt(signal))[:, np.argsort(signal)[-16:]]
    expected = KNeighborsRegressor(20).fit(scaled[:400], y[:400]).predict(scaled[400:])
    np.testing.assert_allclose(knn(batch)[0].test, expected, atol=1e-9)


@pytest.mark.parametrize("levels", [3, 1000])
def test_knn_finds_the_nearest_of_many_rows_even_among_ties(make_batch, levels):
    x = np.random.default_rng(0).integers(0, levels, (2100, 2)).astype(float)
    y = x @ [1, 0.3]
    expected = KNeighborsRegressor(10).fit(x[:2000], y[:2000]).predict(x[2000:])
    ours = knn(make_batch(x, y, 2000, settings="published"))[0].test
    assert np.isclose(ours, expected).mean() > 0.95


@pytest.mark.parametrize("seed", range(12))
def test_knn_takes_the_first_of_rows_that_tie(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([3, 17, 64, 65, 900])
    levels = rng.choice([2, 40, 10**6])
    k = min(rng.choice([1, 10, 30]), rows)
    distances = rng.integers(0, levels, (20, rows))
    target = rng.normal(size=rows)
    weights = rng.uniform(1, 2, rows)
    nearest = np.argsort(distances, kind="stable")[:, :k]
    products = -distances.astype(np.float32)
    half_norms = np.zeros(rows, np.float32)
    np.testing.assert_allclose(
        _mean_of_closest(products, half_norms, target, weights, k),
        np.average(target[nearest], weights=weights[nearest], axis=1),
    )
