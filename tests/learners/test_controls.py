"""The form in which every learner reads the controls."""

import numpy as np

import dmlsweep
from dmlsweep.learners.controls import Controls


def test_controls_forget_units_offsets_signs_and_order():
    rng = np.random.default_rng(0)
    x = dmlsweep.simulate("stress", kind="discrete", n=80, seed=0).x.astype(float)
    moved = x * rng.choice([-1e6, 1e-4, 3], x.shape[1]) + rng.normal(0, 10, x.shape[1])
    moved = np.column_stack([rng.permutation(moved, axis=1), np.full(80, 0.1)])
    first, second = (Controls.standardised(table).columns for table in (x, moved))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_controls_hold_each_column_once():
    x = np.random.default_rng(0).normal(size=(50, 200))
    correlations = np.abs(np.corrcoef(Controls.standardised(x).columns, x.T)[:200, 200:])
    assert sorted(correlations.argmax(axis=1)) == list(range(200))
    np.testing.assert_allclose(correlations.max(axis=1), 1, atol=1e-6)
