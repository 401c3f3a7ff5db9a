from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def make_frame():
    """A table with one column of each kind, in which training raises the wage by 300."""

    def make(seed=0, n=120):
        rng = np.random.default_rng(seed)
        age, score = rng.integers(20, 60, n), rng.normal(size=n).round(3)
        region = rng.choice(["North", "Süd", "East side"], n)
        trained = score + rng.normal(size=n) > 0
        wage = 2000 + 300 * trained + 20 * age + 200 * score + 150 * (region == "North")
        return pd.DataFrame(
            {
                "wage": (wage + 100 * rng.normal(size=n)).round(2),
                "trained": np.where(trained, "yes", "no"),
                "age": age,
                "savings": rng.integers(100, 90_000, n),
                "score": score,
                "région": region,
            }
        )

    return make


@pytest.fixture
def frame(make_frame):
    return make_frame()


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder
