"""Forward selection, against refitting least squares at every step."""

import tracemalloc

import numpy as np
import pytest

from dmlsweep.core.forward_selection import forward_selection
from dmlsweep.core.standardise import standardised

N = 200


@pytest.fixture
def table():
    """Twelve correlated candidates, and two targets."""
    rng = np.random.default_rng(0)
    x = standardised(rng.standard_normal((12, N)).cumsum(axis=0))
    return x, np.array([x[3] - x[4] + x[9], x[0] - x[7]]) + 0.3 * rng.standard_normal((2, N))


def select(candidates, targets, partial_out, most=6, threshold=0.0):
    return forward_selection(
        candidates,
        targets,
        most=most,
        threshold=threshold,
        degrees_of_freedom=N,
        partial_out=partial_out,
    )


def residuals_on(columns, targets):
    return targets - np.linalg.lstsq(columns.T, targets.T)[0].T @ columns


def test_stepwise_takes_the_column_that_leaves_the_least_sum_of_squares(table):
    x, y = table
    expected = []
    for _ in range(6):
        sums = [np.square(residuals_on(x[[*expected, j]], y)).sum() for j in range(len(x))]
        expected.append(np.argmin(sums))
    chosen, residuals = select(x, y, partial_out=True)
    assert chosen == expected
    assert residuals == pytest.approx(residuals_on(x[chosen], y))


def test_matching_pursuit_takes_the_column_most_correlated_with_the_residual(table):
    x, y = table
    expected = []
    for _ in range(6):
        expected.append(np.square(residuals_on(x[expected], y) @ x.T).sum(axis=0).argmax())
    chosen, residuals = select(x, y, partial_out=False)
    assert chosen == expected
    assert residuals == pytest.approx(residuals_on(x[chosen], y))


@pytest.mark.parametrize("partial_out", [False, True])
def test_the_threshold_is_on_the_scale_of_t_squared(table, partial_out):
    x, y = table
    statistic = N * (x[0] @ y[1]) ** 2 / (x[0] @ x[0]) / (y[1] @ y[1])
    assert select(x[:1], y[1:], partial_out, threshold=0.99 * statistic)[0] == [0]
    assert select(x[:1], y[1:], partial_out, threshold=1.01 * statistic)[0] == []


@pytest.mark.parametrize("partial_out", [False, True])
def test_a_copy_of_a_chosen_column_is_not_chosen(table, partial_out):
    x, y = table
    chosen, _ = select(x[[0, 0]], y, partial_out, threshold=1e-6)
    assert len(chosen) == 1


def test_matching_pursuit_makes_no_copy_of_the_candidates():
    x = np.random.default_rng(0).standard_normal((10_000, N), np.float32)
    target = x[:3].sum(axis=0, keepdims=True, dtype=float)
    tracemalloc.start()
    select(x, target, partial_out=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
