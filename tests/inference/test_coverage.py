"""95% intervals cover the true effect with clusters and with a confounder missing at random.

`python tests/inference/test_coverage.py 1000 naive-ols dml-lasso` prints the manual's figures.
"""

import sys

import numpy as np
import pandas as pd
import pytest

import dmlsweep
from dmlsweep import Data

THETA = 0.5


def table(rng, shared_by=1, n=300):
    """Half the variance of every control and error is shared by `shared_by` rows."""
    shared = rng.normal(size=(n // shared_by, 6)).repeat(shared_by, axis=0)
    a, b, c, noise, u, v = (shared + rng.normal(size=(n, 6))).T / np.sqrt(2)
    d = a + 0.5 * b + v
    y = THETA * d + a + 0.5 * c + u
    site = np.arange(n) // shared_by
    return pd.DataFrame({"y": y, "d": d, "a": a, "b": b, "c": c, "noise": noise, "site": site})


def with_gaps(rng):
    frame = table(rng).drop(columns="site")
    return frame.assign(a=frame.a.mask(rng.random(len(frame)) < 0.2))


def uneven_trial(rng):
    """40 clusters of very different sizes, each treated or not as a whole."""
    site = np.arange(40).repeat(np.ceil(rng.lognormal(1.7, 0.8, 40)).astype(int))
    shared, own = rng.normal(size=(3, 40))[:, site], rng.normal(size=(3, len(site)))
    a, b = shared[0], own[0]
    d = a + shared[1] > 0
    y = THETA * d + 0.5 * a + b + 0.5 * shared[2] + own[2]
    return Data(y, d, np.column_stack([a, b, own[1]]), clusters=site)


CASES = {
    "no clusters or gaps": lambda rng: Data.from_frame(table(rng), exclude=["site"]),
    "100 clusters": lambda rng: Data.from_frame(table(rng, 3), cluster="site"),
    "30 clusters": lambda rng: Data.from_frame(table(rng, 10), cluster="site"),
    "12 clusters": lambda rng: Data.from_frame(table(rng, 25), cluster="site"),
    "40 uneven clusters": uneven_trial,
    "complete rows": lambda rng: Data.from_frame(with_gaps(rng)),
    "imputed": lambda rng: Data.from_frame(with_gaps(rng), missing="impute", imputations=5),
    "30 clusters, ignored": lambda rng: Data.from_frame(table(rng, 10), exclude=["site"]),
    "filled in with the mean": lambda rng: Data.from_frame(with_gaps(rng).fillna(0)),
}


def coverage(case, method, replications):
    fits = (
        dmlsweep.estimate(CASES[case](np.random.default_rng([1, seed])), method, seed=seed)
        for seed in range(replications)
    )
    return np.mean([fit.ci[0] < THETA < fit.ci[1] for fit in fits])


@pytest.mark.parametrize(
    ("case", "method"),
    [
        ("30 clusters", "naive-ols"),
        ("30 clusters", "dml-lasso"),
        ("12 clusters", "naive-ols"),
        ("12 clusters", "dml-lasso"),
        ("40 uneven clusters", "dml-lasso"),
        ("complete rows", "naive-ols"),
        ("imputed", "naive-ols"),
    ],
)
def test_intervals_cover(case, method):
    # Three Monte Carlo standard errors below 95%.
    assert coverage(case, method, 120) >= 0.89


@pytest.mark.parametrize("case", ["30 clusters, ignored", "filled in with the mean"])
def test_these_simulations_expose_the_shortcuts(case):
    assert coverage(case, "naive-ols", 60) < 0.85


if __name__ == "__main__":
    for case in CASES:
        print(case, *(f"{m} {coverage(case, m, int(sys.argv[1])):.3f}" for m in sys.argv[2:]))
