"""The spline search's fast sums and updates, against plain linear algebra."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal

from dmlsweep.estimators.dsl_plus.averages import ensemble, scores
from dmlsweep.estimators.dsl_plus.averages.grid import (
    HINGE_UP,
    LINE,
    SHAPES,
    STEP_UP,
    Factor,
    Grid,
    fenced,
)
from dmlsweep.estimators.dsl_plus.averages.regression import SplineRegression
from dmlsweep.learners.controls import Controls

N = 60


@pytest.fixture
def grid():
    return Grid.of(np.random.default_rng(0).integers(-3, 4, (3, N)))


def search_of(columns, clusters=None):
    p, n = columns.shape
    return ensemble.SplineSearch(Grid.of(columns), np.full(p, 1 / p), np.ones(n), clusters)


@pytest.mark.parametrize("shape", SHAPES)
def test_exact_scores_are_ratios_of_normal_densities(grid, shape):
    y, noise, knot = np.random.default_rng(1).standard_normal(N), 0.7, 3
    basis = np.ascontiguousarray(grid.values([(), (Factor(0, LINE, 2),)]).T)
    parent, inverse = (
        grid.rounded((Factor(1, HINGE_UP, 1),)),
        np.linalg.inv(basis.T @ basis + np.eye(2)),
    )
    crossed, own = scores.sums_by_level(basis, 2, parent, y, np.ones(N), grid.codes[2], 7)
    own[:, 0] -= crossed @ inverse @ basis.T @ y
    tables = scores.exact_scores(crossed, crossed @ inverse, own, grid.levels[2], noise, 2.0)
    evidence, penalty = tables[:, shape, knot]

    line = parent * grid.rounded((Factor(2, shape, knot),))
    without = np.eye(N) + basis @ basis.T
    with_it = without + np.outer(line, line) / penalty
    first, second = (multivariate_normal(cov=noise * c).logpdf(y) for c in (with_it, without))
    decided = 1 - penalty / (line @ np.linalg.solve(without, line) + penalty)
    assert evidence == pytest.approx(first - second + 6 * np.log(decided))


def test_rough_gains_are_those_of_the_best_step_or_hinge(grid):
    rest, parent = np.random.default_rng(1).standard_normal(N), grid.rounded((Factor(0, LINE, 1),))

    def left(*lines):
        design = np.transpose(lines)
        return np.sum((rest - design @ np.linalg.lstsq(design, rest)[0]) ** 2)

    for column, gain in enumerate(scores.rough_gains(parent, rest, *scores.LevelLayout.of(grid))):
        factors = [Factor(column, shape, knot) for shape in SHAPES for knot in range(7)]
        best = min(left(parent, parent * grid.rounded((factor,))) for factor in factors)
        assert gain == pytest.approx(left(parent) - best, rel=1e-4)


def test_updates_agree_with_a_fresh_ridge_regression(grid):
    fit = SplineRegression(
        grid, np.random.default_rng(1).standard_normal(N), np.ones(N), [()], False
    )
    for step in range(12):
        term = (Factor(step % 3, step % 5, 1 + step % 4),)
        line = grid.rounded(term)
        assert fit.add(term, line, line @ fit.basis[:, : len(fit.slots)], 0.5)
        if step % 3 == 2:
            fit.remove(fit.free[1])
    kept = [0, *fit.free]
    lines = grid.values([fit.term(slot) for slot in kept])
    slopes = np.linalg.solve(lines @ lines.T + np.diag(fit.penalties[kept]), lines @ fit.response)
    assert fit.slopes[kept] == pytest.approx(slopes)
    assert fit.residual == pytest.approx(fit.response - slopes @ lines)


def test_a_product_of_three_is_found():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 1000))
    mean = 3 * (x[0] > 0.3) * (x[1] < 0.5) * x[2] + x[3] ** 2
    search = search_of(x)
    draws = search.means(mean + rng.standard_normal(1000), [()], np.zeros(1000, int), rng)
    fitted = np.mean([draw.slopes @ search.grid.values(draw.terms) for draw in draws], axis=0)
    assert np.std(fitted - mean) < 0.2 * mean.std()


def test_chances_from_a_sample_of_each_level_are_those_of_all_rows(monkeypatch):
    monkeypatch.setattr(ensemble, "_ENOUGH_ROWS", 1000)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 8000))
    truth = expit(x[0] - 3)
    chances, _ = search_of(x).chances(rng.random(8000) < truth, rng)
    assert np.mean(np.abs(chances - truth)) < 0.25 * truth.mean()


def test_chances_do_not_learn_which_cluster_is_which():
    rng, clusters = np.random.default_rng(0), np.arange(800) // 20
    x, event = rng.standard_normal((4, 40))[:, clusters], clusters % 2 == 0
    fooled, wary = (search_of(x, given).chances(event, rng)[0].std() for given in (None, clusters))
    assert wary < 0.2 < 0.4 < fooled


def test_screening_keeps_a_column_that_matters_only_beside_another():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 2000))
    x[:, 1] = 0.7 * x[:, 0] + 0.71 * x[:, 1]
    y = x[:, 1] - 0.7 * x[:, 0] + 0.3 * rng.standard_normal(300)
    assert {0, 1} <= set(ensemble.screened(Controls(x.T.astype(np.float32)), [y]))


def test_fences_pull_in_a_wild_value_but_keep_a_rare_dummy():
    columns = np.array([np.r_[np.linspace(-1, 1, 99), 1e4], np.arange(100) == 7], np.float32)
    wild, rare = fenced(columns)
    assert wild[-2] < wild[-1] < 6
    assert Grid.of(rare[None]).rounded((Factor(0, STEP_UP, 1),)).nonzero()[0].tolist() == [7]
