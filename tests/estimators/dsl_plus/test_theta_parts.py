"""The numerical parts of the search, against plain references."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from dmlsweep.core.span import Span
from dmlsweep.estimators.dsl_plus.theta import hints, metric
from dmlsweep.estimators.dsl_plus.theta.cuts import Cutter
from dmlsweep.estimators.dsl_plus.theta.equations import Cut, Term
from dmlsweep.estimators.dsl_plus.theta.gaussian_process import Process, kernel


def table(seed, n=150):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 3))
    return rng, x, np.sin(2 * x[:, 0] + x[:, 1]) + rng.standard_normal((2, n))


def test_the_evidence_is_the_likelihood_ratio_of_a_gaussian_process():
    _, x, targets = table(0, n=60)
    full = kernel(x, x)
    process = Process(full, full, targets, Span.constant(60))
    contrasts = np.linalg.svd(np.ones((60, 1)))[0][:, 1:]
    for k, target in enumerate(targets @ contrasts):
        shape = contrasts.T @ full @ contrasts / process.ratios[k] + np.eye(59)
        fitted = multivariate_normal(cov=process.noise[k] * shape).logpdf(target)
        noise = multivariate_normal(cov=np.mean(target**2) * np.eye(59)).logpdf(target)
        assert process.evidence[k] == pytest.approx(2 * (fitted - noise), abs=0.01)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_gradient_of_the_metric_is_that_of_the_evidence(weighted):
    rng, x, targets = table(1)
    plane = Span.constant(150, rng.uniform(0.2, 2, 150) if weighted else None).extended(x)
    start = rng.normal(0, 0.7, (3, 3))

    def likelihood(values):
        return metric.fitted(values.reshape(3, 3), x, targets, plane).evidence.sum() / 2

    expected = approx_fprime(start.ravel(), likelihood, 1e-6).reshape(3, 3)
    np.testing.assert_allclose(metric.gradient(start, x, targets, plane), expected, atol=0.01)


@pytest.mark.parametrize("equations", [1, 2])
def test_the_best_cut_is_that_of_least_squares_over_all_knots(equations):
    rng, x, targets = table(2)
    column, targets = x[:, 0].round(1).astype(np.float32), targets[:equations]
    parent = (rng.standard_normal(150) * (x[:, 2] > -0.5)).astype(np.float32)

    def left(*lines):
        return np.linalg.lstsq(np.transpose(lines).astype(float), targets.T)[1].sum()

    gains = {
        knot: left(parent) - left(parent, parent * (column > knot))
        for knot in np.unique(column)
        if 5 <= np.count_nonzero(parent[column > knot]) <= np.count_nonzero(parent) - 5
    }
    (gain,), (knot,) = Cutter(column[None]).best(parent[None], 0, targets)
    assert (gain, gains[knot]) == pytest.approx((max(gains.values()),) * 2, rel=1e-4)


def test_a_misplaced_knot_moves_to_the_step():
    column = np.linspace(-2, 2, 101, dtype=np.float32)
    cutter, slopes = Cutter(column[None]), np.array([2.0, -1.0])
    term = cutter.split(Term(np.ones(101, np.float32), ()), Cut(0, 0.9), 1)
    residuals = np.outer(slopes, (column > 0.5) - term.values)
    moved = cutter.moved(term, slopes, residuals, np.ones(101))
    assert np.array_equal(moved.values, column > 0.5)
    assert not residuals.any()


def test_hints_point_to_shapes_and_seldom_to_noise():
    alarms = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        columns, noise = rng.standard_normal((12, 600)), rng.standard_normal((2, 600))
        alarms += bool(hints.pair(columns, noise, 12)) + hints.bent_index(columns, noise)[1]
    assert alarms <= 3
    assert sorted(hints.pair(columns, noise + columns[2] * np.sin(2 * columns[7]), 12)) == [2, 7]
    slopes, is_bent = hints.bent_index(columns, noise + np.abs(columns[:8].sum(axis=0)) / 2)
    assert is_bent
    assert abs(np.corrcoef(slopes @ columns, columns[:8].sum(axis=0))[0, 1]) > 0.9
