"""dsl-plus on real wide tables, with planted treatments and outcomes whose effect is known.

    python tests/benchmarks/wide_tables.py FOLDER/*.npz --draws 20

Each file holds one matrix, `x`, of which the first 2,000 rows are used. Two independent signals of
unit variance, c and o, are drawn from its standardised columns:

    D = c + V for θ, or D ~ Bernoulli(expit(c)) for the ATE;    Y = 0.5 D + γc + 0.7 o + U.

The oracle is least squares on D, c and o. `make bench` reads the folder in DMLSWEEP_WIDE_TABLES.
"""

import argparse
import os
import time
from functools import cached_property
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

import dmlsweep
from dmlsweep.errors import InfeasibleError

EFFECT = 0.5
MOST_ROWS = 2000
KINDS = ("few", "many", "factors", "all")


class WideTable:
    def __init__(self, path):
        self.name = Path(path).stem
        x = np.load(path)["x"][:MOST_ROWS].astype(float)
        self.x = x[:, x.std(axis=0) > 0]
        self.z = ((self.x - self.x.mean(axis=0)) / self.x.std(axis=0)).astype(np.float32)
        self.common = np.flatnonzero(np.mean(self.x != 0, axis=0) > 0.1)

    @cached_property
    def factors(self):
        return randomized_svd(self.z, 10, n_iter=10, random_state=0)[0]

    def signal(self, kind, rng):
        """Normal coefficients on 5 columns, on 100, on ten principal components, or on all."""
        if kind == "factors":
            columns = self.factors
        elif kind == "all":
            columns = self.z
        else:
            columns = self.z[:, rng.choice(self.common, 5 if kind == "few" else 100, replace=False)]
        values = columns @ rng.standard_normal(columns.shape[1], np.float32)
        return values.astype(float) / values.std()

    def planted(self, kind, estimand, draw, gamma=0.7):
        rng = np.random.default_rng([crc32(f"{self.name} {kind} {estimand}".encode()), draw])
        c, o, n = self.signal(kind, rng), self.signal(kind, rng), len(self.x)
        d = c + rng.standard_normal(n) if estimand == "theta" else rng.random(n) < expit(c)
        y = EFFECT * d + gamma * c + 0.7 * o + rng.standard_normal(n)
        return dmlsweep.Data(y, d, self.x), dmlsweep.Data(y, d, np.column_stack([c, o]))


def measured(table, kind, estimand, draw, gamma, method):
    data, for_oracle = table.planted(kind, estimand, draw, gamma)
    oracle = dmlsweep.estimate(for_oracle, "naive-ols")
    row = {"table": table.name, "estimand": estimand, "kind": kind, "draw": draw}
    start = time.process_time()
    try:
        fit = dmlsweep.estimate(data, method, estimand=estimand, seed=draw)
    except InfeasibleError:
        return row | {"covered": False}
    return row | {
        "error": fit.estimate - EFFECT,
        "se": fit.se,
        "covered": fit.covers(EFFECT),
        "oracle_se": oracle.se,
        "seconds": time.process_time() - start,
    }


def summary(results, by):
    """`rmse` and `length` are in units of the oracle's SE, which is also its RMSE."""
    relative = results.assign(
        square=(results.error / results.oracle_se) ** 2, length=results.se / results.oracle_se
    )
    return relative.groupby(by, sort=False).agg(
        fits=("error", "count"),
        bias=("error", "mean"),
        se=("se", "mean"),
        rmse=("square", lambda squares: squares.mean() ** 0.5),
        length=("length", "mean"),
        coverage=("covered", "mean"),
        seconds=("seconds", "median"),
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--method", default="dsl-plus")
    parser.add_argument("--kinds", nargs="+", default=KINDS)
    parser.add_argument("--estimands", nargs="+", default=["theta", "ate"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--gammas", nargs="+", type=float, default=[0.7], help="γ, used in turn")
    parser.add_argument("--save", help="a CSV file for the single fits")
    options = parser.parse_args(arguments)
    gammas = options.gammas
    results = pd.DataFrame(
        measured(table, kind, estimand, draw, gammas[draw % len(gammas)], options.method)
        for table in map(WideTable, options.files)
        for estimand in options.estimands
        for kind in options.kinds
        for draw in range(options.draws)
    )
    if options.save:
        results.to_csv(options.save, index=False)
    for by in (["table", "estimand", "kind"], ["estimand"]):
        print(summary(results, by).round(3).to_string())


def run(only):
    folder = os.environ.get("DMLSWEEP_WIDE_TABLES")
    if folder is None:
        print("Set DMLSWEEP_WIDE_TABLES to a folder of .npz files to include the wide tables.")
        return
    main(
        [str(path) for path in sorted(Path(folder).glob("*.npz")) if path.stem in only or not only]
    )


if __name__ == "__main__":
    main()
