"""Imputation preserves the confounding that the analysis adjusts for, whatever its form.

As a script, this prints bias and coverage:

python tests/imputation/test_coverage.py TABLES [CASE ...]
"""

import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import dmlsweep
from dmlsweep import Data

EFFECT = 0.5


def draws(rng, n):
    """Four controls, and the errors of Y and D."""
    return rng.normal(size=(n, 4)), *rng.normal(size=(2, n))


def product(rng, n):
    x, u, v = draws(rng, n)
    d = x[:, 0] * x[:, 1] + v
    return Data(EFFECT * d + x[:, 0] * x[:, 1] + u, d, x), {"expand": "interactions"}


def product_and_binary_treatment(rng, n):
    x, u, _ = draws(rng, n)
    d = rng.random(n) < expit(x[:, 0] * x[:, 1])
    return Data(EFFECT * d + x[:, 0] * x[:, 1] + u, d, x), {"expand": "interactions"}


def product_with_a_dummy(rng, n):
    x, u, v = draws(rng, n)
    x[:, 0] = np.sign(x[:, 0])
    d = x[:, 0] * x[:, 1] + v
    return Data(EFFECT * d + x[:, 0] * x[:, 1] + u, d, x), {"expand": "interactions"}


def varying_effect(rng, n):
    x, u, _ = draws(rng, n)
    d = rng.random(n) < expit(x[:, 0] - 1)
    return Data((EFFECT + 2 * x[:, 0]) * d + x[:, 0] + u, d, x), {"estimand": "ate"}


def clusters(rng, n, binary=False):
    x, u, v = draws(rng, n)
    cluster = np.arange(n) // 10
    shared = rng.normal(size=(3, n // 10))[:, cluster]
    x[:, 0] += shared[0]
    d = x[:, 0] + shared[1] + v
    d = d > 0 if binary else d
    return Data(EFFECT * d + x[:, 0] + shared[2] + u, d, x, clusters=cluster), {}


def clusters_and_binary_treatment(rng, n):
    return clusters(rng, n, binary=True)


def control_of_clusters(rng, n):
    x, u, _ = draws(rng, n)
    cluster = np.arange(n) // 5
    x[:, 0], shared = rng.normal(size=(2, n // 5))[:, cluster]
    d = (rng.random(n // 5) < expit(x[::5, 0]))[cluster]
    return Data(EFFECT * d + x[:, 0] + shared / 2 + u, d, x, clusters=cluster), {}


def panel(rng, n, binary=False, dummy=False):
    x, u, v = draws(rng, n)
    unit, period = np.divmod(np.arange(n), 4)
    effects = 2 * rng.normal(size=n // 4)[unit] + period - 1.5
    x[:, 0] += effects / 2
    x[:, 0] = np.sign(x[:, 0]) if dummy else x[:, 0]
    d = x[:, 0] - effects + v
    d = d > 0 if binary else d
    y = EFFECT * d + x[:, 0] + effects + u
    return Data(y, d, x, clusters=unit, absorb=np.column_stack([unit, period])), {}


def panel_and_binary_treatment(rng, n):
    return panel(rng, n, binary=True)


def panel_with_a_dummy(rng, n):
    return panel(rng, n, dummy=True)


def instrument(rng, n):
    x, u, v = draws(rng, n)
    z = x[:, 0] + rng.normal(size=n)
    d = z + x[:, 0] + u + v
    return Data(EFFECT * d + x[:, 0] + u, d, x, instruments=z), {"method": "2sls"}


def arms(rng, n):
    x, u, _ = draws(rng, n)
    d = np.argmax(np.outer(x[:, 0], [0, 1, -1]) + rng.gumbel(size=(n, 3)), axis=1)
    return Data(np.array([0, EFFECT, -2])[d] + x[:, 0] + u, d, x, baseline=0), {}


def groups(rng, n):
    x, u, v = draws(rng, n)
    group, d = np.arange(n) % 2, x[:, 0] + v
    return Data((EFFECT + 2 * group) * d + x[:, 0] + u, d, x, groups=group), {}


def weights(rng, n):
    x, u, v = draws(rng, n)
    heavy, d = np.arange(n) % 2, x[:, 0] + v
    y = (EFFECT + np.where(heavy, 0.4, -1.6)) * d + x[:, 0] + u
    return Data(y, d, x, sample_weight=1 + 3 * heavy), {}


CASES = [
    product,
    product_and_binary_treatment,
    product_with_a_dummy,
    varying_effect,
    clusters,
    clusters_and_binary_treatment,
    control_of_clusters,
    panel,
    panel_and_binary_treatment,
    panel_with_a_dummy,
    instrument,
    arms,
    groups,
    weights,
]


def fits(case, seed, n, imputations):
    """Fit the whole table, and then one that lacks a fifth of x1, more often where Y is high."""
    rng = np.random.default_rng(seed)
    data, options = case(rng, n)
    gaps = rng.random(n) < np.where(data.y > np.median(data.y), 0.3, 0.1)
    if case is control_of_clusters:
        gaps = gaps[::5][data.clusters]
    x = data.x.copy()
    x[gaps, 0] = np.nan
    for table in (data, replace(data, x=x, imputations=imputations)):
        fit = dmlsweep.estimate(table, **{"method": "naive-ols"} | options, seed=seed)
        yield fit.others[0] if case is groups else fit


@pytest.mark.parametrize("case", CASES)
def test_imputing_gives_about_the_whole_tables_estimate(case):
    whole, imputed = fits(case, 0, 4000, 3)
    assert imputed.estimate == pytest.approx(whole.estimate, abs=1.5 * whole.se)
    assert 0.9 < imputed.se / whole.se < 1.6


if __name__ == "__main__":
    print("case, bias (its SE), mean SE, coverage, coverage of the whole tables")
    names = sys.argv[2:]
    for case in CASES:
        if names and case.__name__ not in names:
            continue
        whole, imputed = zip(*(fits(case, s, 500, 5) for s in range(int(sys.argv[1]))), strict=True)
        errors = np.array([fit.estimate for fit in imputed]) - EFFECT
        covered = [np.mean([fit.covers(EFFECT) for fit in each]) for each in (imputed, whole)]
        print(
            f"{case.__name__}, {errors.mean():.3f} ({errors.std() / len(errors) ** 0.5:.3f}), "
            f"{np.mean([fit.se for fit in imputed]):.3f}, {covered[0]:.3f}, {covered[1]:.3f}",
            flush=True,
        )
