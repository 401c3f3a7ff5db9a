"""The spline search's fast sums and updates, against plain linear algebra."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal

from dmlsweep.core.clustering import Clustering
from dmlsweep.estimators.dsl_plus.averages import candidates, ensemble
from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_UP,
    LINEAR,
    SHAPES,
    STEP_UP,
    SplineFactor,
    SplineGrid,
    winsorised,
)
from dmlsweep.estimators.dsl_plus.averages.screening import screened_controls
from dmlsweep.estimators.dsl_plus.averages.spline_regression import SplineRegression
from dmlsweep.learners.controls import Controls

N = 60


@pytest.fixture
def grid():
    return SplineGrid.from_columns(np.random.default_rng(0).integers(-3, 4, (3, N)))


def search_of(columns, clusters=None):
    p, n = columns.shape
    return ensemble.SplineSearch(
        SplineGrid.from_columns(columns), np.full(p, 1 / p), np.ones(n), Clustering(n, clusters)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_bayes_factors_are_ratios_of_normal_densities(grid, shape):
    y, noise, knot = np.random.default_rng(1).standard_normal(N), 0.7, 3
    basis = np.ascontiguousarray(grid.values([(), (SplineFactor(0, LINEAR, 2),)]).T)
    parent = grid.rounded_values((SplineFactor(1, HINGE_UP, 1),))
    inverse = np.linalg.inv(basis.T @ basis + np.eye(2))
    with_basis, totals = candidates.sums_by_level(basis, 2, parent, y, np.ones(N), grid.codes[2], 7)
    totals[:, candidates.RESPONSE] -= with_basis @ inverse @ basis.T @ y
    log_factors, penalties = candidates.log_bayes_factors(
        with_basis, with_basis @ inverse, totals, grid.levels[2], noise, 2.0
    )
    penalty = penalties[shape, knot]

    values = parent * grid.rounded_values((SplineFactor(2, shape, knot),))
    without = np.eye(N) + basis @ basis.T
    with_it = without + np.outer(values, values) / penalty
    first, second = (multivariate_normal(cov=noise * c).logpdf(y) for c in (with_it, without))
    data_share = 1 - penalty / (values @ np.linalg.solve(without, values) + penalty)
    assert log_factors[shape, knot] == pytest.approx(first - second + 6 * np.log(data_share))


def test_rough_gains_are_those_of_the_best_step_or_hinge(grid):
    residual = np.random.default_rng(1).standard_normal(N)
    parent = grid.rounded_values((SplineFactor(0, LINEAR, 1),))

    def sum_of_squares(*columns):
        design = np.transpose(columns)
        return np.sum((residual - design @ np.linalg.lstsq(design, residual)[0]) ** 2)

    gains = candidates.rough_gains(parent, residual, *candidates.LevelLayout.from_grid(grid))
    for column, gain in enumerate(gains):
        factors = [SplineFactor(column, shape, knot) for shape in SHAPES for knot in range(7)]
        best = min(
            sum_of_squares(parent, parent * grid.rounded_values((factor,))) for factor in factors
        )
        assert gain == pytest.approx(sum_of_squares(parent) - best, rel=1e-4)


def test_updates_agree_with_a_fresh_ridge_regression(grid):
    fit = SplineRegression(
        grid, np.random.default_rng(1).standard_normal(N), np.ones(N), [()], False
    )
    for step in range(12):
        term = (SplineFactor(step % 3, step % 5, 1 + step % 4),)
        values = grid.rounded_values(term)
        assert fit.add(term, values, values @ fit.basis[:, : len(fit.slots)], 0.5)
        if step % 3 == 2:
            fit.remove(fit.searched_slots[1])
    kept = [0, *fit.searched_slots]
    columns = grid.values([fit.term(slot) for slot in kept])
    coefficients = np.linalg.solve(
        columns @ columns.T + np.diag(fit.penalties[kept]), columns @ fit.response
    )
    assert fit.coefficients[kept] == pytest.approx(coefficients)
    assert fit.residual == pytest.approx(fit.response - coefficients @ columns)


def test_a_product_of_three_is_found():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 1000))
    mean = 3 * (x[0] > 0.3) * (x[1] < 0.5) * x[2] + x[3] ** 2
    search = search_of(x)
    draws = search.outcome_draws(mean + rng.standard_normal(1000), [()], np.zeros(1000, int), rng)
    fitted = np.mean([draw.coefficients @ search.grid.values(draw.terms) for draw in draws], axis=0)
    assert np.std(fitted - mean) < 0.2 * mean.std()


def test_propensities_from_a_sample_of_each_level_are_those_of_all_rows(monkeypatch):
    monkeypatch.setattr(ensemble, "_ENOUGH_ROWS", 1000)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 8000))
    truth = expit(x[0] - 3)
    propensities, _ = search_of(x).propensity(rng.random(8000) < truth, rng)
    assert np.mean(np.abs(propensities - truth)) < 0.25 * truth.mean()


def test_propensities_do_not_learn_which_cluster_is_which():
    rng, clusters = np.random.default_rng(0), np.arange(800) // 20
    x, event = rng.standard_normal((4, 40))[:, clusters], clusters % 2 == 0
    ignoring, _ = search_of(x).propensity(event, rng)
    clustered, _ = search_of(x, clusters).propensity(event, rng)
    assert clustered.std() < 0.2 < 0.4 < ignoring.std()


def test_screening_keeps_a_column_that_matters_only_controlling_for_another():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 2000))
    x[:, 1] = 0.7 * x[:, 0] + 0.71 * x[:, 1]
    y = x[:, 1] - 0.7 * x[:, 0] + 0.3 * rng.standard_normal(300)
    assert {0, 1} <= set(screened_controls(Controls(x.T.astype(np.float32)), [y]))


def test_winsorising_pulls_in_an_outlier_but_keeps_a_rare_dummy():
    columns = np.array([np.r_[np.linspace(-1, 1, 99), 1e4], np.arange(100) == 7], np.float32)
    with_outlier, rare = winsorised(columns)
    assert with_outlier[-2] < with_outlier[-1] < 6
    assert SplineGrid.from_columns(rare[None]).rounded_values(
        (SplineFactor(0, STEP_UP, 1),)
    ).nonzero()[0].tolist() == [7]
