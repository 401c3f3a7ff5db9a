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


def test_a_simulated_cut_off_is_left_to_the_method_but_a_copy_is_not():
    y, score, other = np.random.default_rng(0).normal(size=(3, 300))
    data = Data(y, score > 0, np.column_stack([other, score]))
    assert "follows from 'x2'" in refusal(data)
    assert refusal(replace(data, theta=0)) is None
    copied = replace(data, x=np.column_stack([other, 7 - 3 * data.d]), theta=0)
    assert "follows from 'x2'" in refusal(copied)


def test_an_instrument_and_an_arm_are_checked_like_a_treatment():
    y, d, z = np.random.default_rng(0).normal(size=(3, 300))
    assert "the instrument" in refusal(Data(y, d, 2 * z, instruments=z))
    arm = np.arange(300) % 3
    assert "the treatment" in refusal(Data(y, arm, arm == 1, baseline=0))
