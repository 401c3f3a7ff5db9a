"""The checks before a fit refuse what cannot be estimated, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from dmlsweep import Data, InputError
from dmlsweep.estimators.checks.identification import check


def refusal(data, flexible=True):
    try:
        check(data, reads_controls=True, flexible=flexible)
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize("seed", range(30))
def test_noisy_treatments_of_whole_numbers_pass(seed):
    rng = np.random.default_rng(seed)
    n, size = rng.choice([60, 200, 2000]), rng.choice([1, 5])
    x = rng.integers(rng.choice([2, 5, 50, 10_000], 6), size=(n // size, 6))
    index = (x[:, 0] - x[:, 0].mean()) / x[:, 0].std()
    d = 2 * index + rng.logistic(size=len(x)) > 0
    clusters = np.arange(n) // size
    assert refusal(Data(rng.normal(size=n), d[clusters], x[clusters], clusters=clusters)) is None


def test_a_step_function_is_refused_only_where_it_would_be_rebuilt():
    rng = np.random.default_rng(0)
    x = rng.integers(6, size=(300, 3))
    data = Data(rng.normal(size=300), (x[:, 0] > 2) & (x[:, 2] > 1), x)
    assert "follows from 'x1' and 'x3'" in refusal(data)
    assert refusal(data, flexible=False) is None


@pytest.mark.parametrize("fault", ["copy", "sum", "cut-off", "steps", "fixed effects"])
def test_data_with_a_truth_get_the_refusal_of_a_user(fault):
    rng = np.random.default_rng(0)
    y, score, other = rng.normal(size=(3, 300))
    group, period = rng.integers(6, size=(2, 300))
    d, named = {
        "copy": (7 - 3 * score, "'x2'"),
        "sum": (other + 2 * score, "'x2', 'x1'"),
        "cut-off": (score > 0, "'x2'"),
        "steps": ((group > 2) & (period > 1), "'x3' and 'x4'"),
        "fixed effects": (score + group**2, "'x2', 'absorb[:, 0]'"),
    }[fault]
    absorb = group if fault == "fixed effects" else None
    data = Data(y, d, np.column_stack([other, score, group, period]), absorb=absorb)
    assert f"follows from {named}." in refusal(data)
    assert refusal(replace(data, theta=0)) == refusal(data)


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_a_sum_is_found_among_more_controls_than_rows_in_any_units(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1000)).astype(np.float32)
    x[:, 0] = 1
    d = 2.0 * x[:, 700] - x[:, 5]
    data = Data(rng.normal(size=200), d, x * np.float32(unit), theta=0)
    assert "follows from 'x701', 'x6'." in refusal(data)


def test_an_instrument_and_an_arm_are_checked_like_a_treatment():
    y, d, z = np.random.default_rng(0).normal(size=(3, 300))
    assert "the instrument" in refusal(Data(y, d, 2 * z, instruments=z))
    arm = np.arange(300) % 3
    assert "the treatment" in refusal(Data(y, arm, arm == 1, baseline=0))
