import numpy as np
import pytest

from dmlsweep.learners.controls import Controls
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task


@pytest.fixture
def make_batch():
    """One task that trains on the first `train` rows, with the target and columns as given."""

    def make(x, y, train, library=(), wants_inner=False, weights=None, **options):
        target = Target(y, y, binary=set(y) <= {0, 1})
        rows = np.arange(len(y))
        task = Task(target, rows[:train], rows[train:], rows[:train] % 5, 7, wants_inner, weights)
        controls = Controls(np.ascontiguousarray(x.T, np.float32))
        return Batch(controls, [task], options, library)

    return make


@pytest.fixture
def sample():
    """Correlated normal columns, and a target that a few of them drive."""

    def draw(n, p, binary=False, seed=0):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((n, p))
        x[:, 1:] += 0.5 * x[:, :-1]
        x = ((x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32).astype(float)
        truth = x[:, 0] - 0.7 * x[:, 2] + 0.5 * np.sin(2 * x[:, -1])
        if binary:
            return x, (rng.random(n) < 1 / (1 + np.exp(-1.5 * truth))).astype(float)
        return x, truth + rng.standard_normal(n)

    return draw
