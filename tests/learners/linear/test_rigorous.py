"""The lasso with a penalty from theory: its level, its selections, and post-lasso."""

import numpy as np
import pytest
from scipy import stats

from dmlsweep.estimators.options import PenaltyOptions
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.linear.rigorous import RigorousLasso, post_lasso
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task

THEORY = ["plug-in", "x-dependent"]


def normal_columns(rng, n, p):
    return stats.zscore(rng.standard_normal((p, n)), axis=1).astype(np.float32)


@pytest.mark.parametrize("options", [{}, dict(PenaltyOptions())])
def test_the_default_level_is_that_of_hdm(options):
    rng = np.random.default_rng(0)
    assert RigorousLasso(normal_columns(rng, 90, 60), options, rng).penalty_level == pytest.approx(
        74.3078077097
    )


def test_the_x_dependent_level_counts_only_distinct_columns():
    rng = np.random.default_rng(0)
    options = {"penalty": "x-dependent", "c": 1, "gamma": 0.1}
    selector = RigorousLasso(np.repeat(normal_columns(rng, 400, 1), 50, axis=0), options, rng)
    assert selector.penalty_level == pytest.approx(2 * 20 * stats.norm.ppf(0.95), rel=0.08)


@pytest.mark.parametrize("penalty", THEORY)
@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_a_sparse_signal_is_recovered(penalty, noise):
    rng = np.random.default_rng(1)
    columns = normal_columns(rng, 200, 500)
    target = columns[[3, 40, 77]].sum(axis=0, dtype=float) + noise * rng.standard_normal(200)
    selection = RigorousLasso(columns, {"penalty": penalty}, rng).select(target)
    assert selection.support.tolist() == [3, 40, 77]


@pytest.mark.parametrize("penalty", THEORY)
def test_noise_does_not_fill_a_very_wide_model(penalty):
    rng = np.random.default_rng(2)
    selector = RigorousLasso(normal_columns(rng, 60, 5000), {"penalty": penalty}, rng)
    sizes = [len(selector.select(rng.standard_normal(60)).support) for _ in range(10)]
    assert np.mean(sizes) < 3


@pytest.mark.parametrize("penalty", THEORY)
def test_a_large_true_model_survives_the_second_run(penalty):
    rng = np.random.default_rng(3)
    columns = normal_columns(rng, 200, 250)
    target = 0.9 ** np.arange(40) @ columns[:40] + 0.005 * rng.standard_normal(200)
    assert set(RigorousLasso(columns, {"penalty": penalty}, rng).select(target).support) >= {
        *range(25)
    }


def test_cross_validation_penalises_less_than_theory():
    rng = np.random.default_rng(4)
    columns = normal_columns(rng, 200, 100)
    target = 0.25 * columns[:20].sum(axis=0) + rng.standard_normal(200)
    theory, tuned = (
        RigorousLasso(columns, {"penalty": k}, rng).select(target) for k in ("plug-in", "cv")
    )
    assert np.sum(tuned.support < 20) >= 17 > np.sum(theory.support < 20)


def predict(columns, target, binary=False):
    rows = np.arange(len(target))
    task = Task(Target(target, target, binary), rows[50:], rows[:50], rows[50:] % 5, seed=0)
    return post_lasso(Batch(Controls(columns), [task]))[0].test


def test_the_learner_is_least_squares_on_the_training_rows_selection():
    rng = np.random.default_rng(5)
    columns = normal_columns(rng, 250, 80)
    target = 9 + columns[2] - columns[7] + rng.standard_normal(250)
    regressors = np.column_stack([np.ones(250), columns[[2, 7]].T])
    expected = regressors[:50] @ np.linalg.lstsq(regressors[50:], target[50:])[0]
    target[:50] = np.nan
    np.testing.assert_allclose(predict(columns, target), expected, atol=1e-5)


def test_the_learner_gives_probabilities_for_a_binary_target():
    columns = normal_columns(np.random.default_rng(6), 250, 10)
    fitted = predict(columns, (columns[0] > 0).astype(float), binary=True)
    assert (fitted.min(), fitted.max()) == (0, 1)
