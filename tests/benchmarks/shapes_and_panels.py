"""dsl-plus on the stress shapes, policy panels, and small tables with a predictable treatment.

python tests/benchmarks/shapes_and_panels.py REPLICATIONS [CASE ...]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import dmlsweep
from dmlsweep import Data
from dmlsweep.designs.confounders import CONFOUNDERS


def policy_panel(rng, form):
    """Units with higher outcomes adopt more often, at one date or at several. Errors persist."""
    units, periods = rng.choice([20, 30, 50]), rng.choice([6, 8, 12])
    unit, period = np.divmod(np.arange(units * periods), periods)
    level, x = rng.standard_normal(units), rng.standard_normal((len(unit), 2))
    dates = rng.integers(2, periods - 1, rng.choice([1, units, units]))
    d = period >= np.where(rng.random(units) < expit(level), dates, periods)[unit]
    errors = rng.standard_normal((units, periods))
    if form != "dummies":
        errors = (errors + 0.5 * errors.cumsum(axis=1)) / 2
    y = d + level[unit] + np.sin(period) + 0.2 * period + 0.5 * x[:, 0] + errors.ravel()
    if form == "absorbed":
        return Data(y, d, x, 1, clusters=unit, absorb=np.column_stack([unit, period]))
    x = np.hstack([x, np.eye(units)[unit, 1:], np.eye(periods)[period, 1:]])
    return Data(y, d, x, 1, clusters=unit if form == "clustered dummies" else None)


def well_predicted(rng):
    x = (rng.standard_normal((80, 8)) + rng.standard_normal((80, 1))) / np.sqrt(2)
    d = x[:, :3] @ [1, 2, 1] + rng.choice([0.3, 0.6, 1]) * rng.standard_normal(80) > 0
    return Data(d + x @ rng.normal(0, 0.5, 8) + rng.standard_normal(80), d, x, 1)


def drawn(case, seed):
    if case in CONFOUNDERS:
        return dmlsweep.simulate("stress", kind=case, n=800, p=20, seed=1000 + seed)
    rng = np.random.default_rng([12, seed])
    return well_predicted(rng) if case == "well predicted" else policy_panel(rng, case)


def measured(case, replications):
    rows = []
    for seed in range(replications):
        data = drawn(case, seed)
        fit = dmlsweep.estimate(data, seed=seed)
        other = dmlsweep.estimate(data, "oracle-ols" if case in CONFOUNDERS else "naive-ols")
        errors = fit.estimate - data.theta, other.estimate - data.theta
        rows.append((*errors, fit.se, fit.covers(data.theta)))
    errors, others, ses, covered = np.transpose(rows)
    return {
        "case": case,
        "replications": replications,
        "bias": errors.mean(),
        "mean_se": ses.mean(),
        "coverage": covered.mean(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "least_squares_rmse": np.sqrt(np.mean(others**2)),
    }


CASES = [*CONFOUNDERS, "absorbed", "clustered dummies", "dummies", "well predicted"]

if __name__ == "__main__":
    table = pd.DataFrame(measured(case, int(sys.argv[1])) for case in sys.argv[2:] or CASES)
    print(table.round(3).to_csv(index=False), end="")
