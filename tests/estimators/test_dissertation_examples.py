import numpy as np
import pandas as pd
import pytest

import dmlsweep

METHODS = ("dml-rf", "dsl", "selected-dsl")


@pytest.mark.parametrize(
    ("file", "outcome", "treatment", "published"),
    [
        ("students.csv", "G3.y", "school", (-0.396, -0.559, -0.478)),
        ("crime.csv", "y.ViolentCrimesPerPop", "d.PctUnemployed", (0.373, 0.495, 0.435)),
    ],
)
def test_a_published_estimate_could_be_one_of_our_splits(
    public_data, file, outcome, treatment, published
):
    """Alanazi (2022), Tables 22 and 30, each from one random split."""
    data = dmlsweep.Data.from_frame(pd.read_csv(public_data / file), outcome, treatment)
    for method, value in zip(METHODS, published, strict=True):
        fit = dmlsweep.estimate(data, method, folds=2, pooling="average", repeats=12)
        splits = np.array(fit.split_estimates)
        assert abs(value - splits.mean()) < 3 * splits.std(ddof=1), method
