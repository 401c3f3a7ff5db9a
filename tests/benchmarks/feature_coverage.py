"""How often intervals cover with each feature, on nonlinear designs. effects.md has the figures.

python tests/benchmarks/feature_coverage.py REPLICATIONS METHOD [CASE ...]
"""

import sys
from collections import defaultdict

import numpy as np
from scipy.special import expit

import dmlsweep
from dmlsweep import Data

N, P = 600, 8


def controls(rng, clusters=None):
    """X, a confounder of it, the rest of the outcome's mean, and two errors."""
    draws = rng.standard_normal((N, P + 2))
    if clusters is not None:
        draws = 0.8 * draws + 0.6 * rng.standard_normal((N, P + 2))[clusters]
    x, (u, v) = draws[:, :P], draws[:, P:].T
    common = np.tanh(x[:, 0]) + 0.5 * np.abs(x[:, 1]) - 0.4
    return x, common, common + 0.5 * x[:, 2] * x[:, 3] + np.sin(x[:, 4]), u, v


def arms(rng):
    x, common, g, u, _ = controls(rng)
    d = np.argmax(np.outer(common, [0, 0.8, -0.6]) + rng.gumbel(size=(N, 3)), axis=1)
    truth = {(name, k, None): size for name in ("theta", "ate") for k, size in ((1, 1), (2, -0.5))}
    return Data(np.choose(d, [0, 1, -0.5]) + g + u, d, x, baseline=0, truth=truth)


def groups(rng):
    x, common, g, u, v = controls(rng)
    group, d = np.digitize(x[:, 5], [-0.4, 0.4]), common + v
    truth = {("theta", None, k): 0.5 * k for k in range(3)}
    return Data(0.5 * group * d + g + u, d, x, groups=group, truth=truth)


def weights(rng):
    """Half the rows come from a stratum with a fifth of the population, and a larger effect."""
    x, common, g, u, v = controls(rng)
    stratum, d = x[:, 5] > 0, common + v
    y = (0.5 + stratum) * d + g + u
    return Data(y, d, x, theta=0.7, sample_weight=np.where(stratum, 1, 4))


def instrument(strength):
    def draw(rng):
        x, common, g, u, v = controls(rng)
        z = 0.7 * common + rng.standard_normal(N)
        d = strength * z + common + v
        return Data(0.5 * d + g + 0.6 * v + 0.8 * u, d, x, theta=0.5, instruments=z)

    return draw


def compliers(rng):
    x, common, g, u, v = controls(rng)
    z = rng.random(N) < expit(0.7 * common)
    always, complier = v > 1, np.abs(v) < 1
    d = always | (complier & z)
    y = (1 + always + 0.5 * x[:, 5]) * d + g + 0.6 * v + 0.8 * u
    return Data(y, d, x, instruments=z, truth={"late": 1})


def varying(clustered):
    def draw(rng):
        clusters = np.arange(N) // 10 if clustered else None
        x, common, g, u, _ = controls(rng, clusters)
        d, effect = rng.random(N) < expit(0.8 * common), 1 + 0.5 * x[:, 5] + 0.5 * x[:, 6] ** 2
        truth = {"ate": 1.5, "att": 1.5, "sample-att": effect[d].mean()}
        return Data(effect * d + g + u, d, x, clusters=clusters, truth=truth)

    return draw


def panel(growing):
    """100 units adopt in one of periods 1 to 5, or never, by their level."""

    def draw(rng):
        unit, period = np.divmod(np.arange(N), 6)
        x, common, g, u, v = controls(rng, unit)
        cohort = rng.integers(1, 8, N)[unit]
        fields = {"clusters": unit, "absorb": np.column_stack([unit, period])}
        y = g + u + 0.5 * cohort + np.sin(period)
        if not growing:
            d = common + v + 0.3 * cohort + 0.2 * period
            return Data(0.5 * d + y, d, x, theta=0.5, **fields)
        d, effect = period >= cohort, 0.5 * (1 + period - cohort)
        # Of the 15 treated cohort-periods, 6 − k are k periods in.
        truth = {"att": 0.5 * 35 / 15, "sample-att": effect[d].mean()}
        return Data(effect * d + y, d, x, truth=truth, **fields)

    return draw


AVERAGES = ["ate", "att", "sample-att"]
CASES = {
    "averages": (varying(False), AVERAGES),
    "averages, 60 clusters": (varying(True), AVERAGES),
    "staggered panel": (panel(True), AVERAGES[1:]),
    "panel": (panel(False), ["theta"]),
    "arms": (arms, ["theta", "ate"]),
    "groups": (groups, ["theta"]),
    "weights": (weights, ["theta"]),
    "instrument": (instrument(0.6), ["theta"]),
    "weak instrument": (instrument(0.1), ["theta"]),
    "useless instrument": (instrument(0), ["theta"]),
    "compliers": (compliers, ["late"]),
}


def outcomes(case, method, seeds):
    """For each estimate with a truth: its error, its SE and whether it covered, by replication."""
    (draw, estimands), found = CASES[case], defaultdict(list)
    for seed in seeds:
        data = draw(np.random.default_rng([7, seed]))
        first = dmlsweep.estimate(data, method, seed=seed, estimand=estimands)
        for fit in (first, *first.others):
            if (truth := data.true_effect(*fit.key[1:])) is not None:
                found[fit.key[1:]].append((fit.estimate - truth, fit.se, fit.covers(truth)))
    return {key: np.transpose(values) for key, values in found.items()}


if __name__ == "__main__":
    replications, method, *cases = sys.argv[1:]
    print("case,estimand,arm,group,bias,sd,mean_se,coverage")
    for case in cases or CASES:
        for key, (errors, se, covered) in outcomes(case, method, range(int(replications))).items():
            figures = (f"{x:.3f}" for x in (errors.mean(), errors.std(), se.mean(), covered.mean()))
            print(f'"{case}"', *(name or "" for name in key), *figures, sep=",", flush=True)
