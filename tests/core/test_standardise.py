import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from dmlsweep.core.blocks import blocks
from dmlsweep.core.linear_algebra import correlations
from dmlsweep.core.standardise import standardised


def test_weights_act_as_repeated_rows():
    rng = np.random.default_rng(0)
    columns, counts = rng.standard_normal((3, 20)), rng.integers(1, 4, 20)
    weighted = standardised(columns, counts / counts.mean())
    assert np.allclose(weighted.repeat(counts, axis=1), zscore(columns.repeat(counts, axis=1), 1))


def test_a_constant_column_becomes_zero_and_single_precision_stays():
    assert np.allclose(standardised(np.full(7, 0.1)), 0)
    assert standardised(np.arange(5, dtype=np.float32)).dtype == np.float32


def test_correlations_take_a_missing_value_for_the_mean():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((30, 4)), rng.standard_normal(30)
    x[::4, 1], x[:, 2] = np.nan, 0.1
    filled = pd.DataFrame(x).fillna(pd.DataFrame(x).mean()).drop(columns=2)
    expected = np.insert(filled.corrwith(pd.Series(y)), 2, 0)
    assert np.allclose(correlations(x, y[:, None])[:, 0], expected)


@pytest.mark.parametrize(("count", "size"), [(0, 3), (7, 3), (6, 3), (2, 5), (4, 0)])
def test_blocks_cover_each_item_once(count, size):
    found = [range(block.start, block.stop) for block in blocks(count, size)]
    assert [item for block in found for item in block] == list(range(count))
    assert all(0 < len(block) <= max(size, 1) for block in found)
