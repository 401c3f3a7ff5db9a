"""The lasso beside R's glmnet and the forest beside ranger, on real tables and a simulated one."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import draw, figure, our_folds, ours_on, print_table
from sklearn.preprocessing import PolynomialFeatures
from statsmodels.datasets import fair

from dmlsweep import Data

SHARED = Path(__file__).parents[3] / "shared/data"
# Both sides grow this many trees, as ranger would need minutes for 500.
TREES = 10
PEERS = {"glmnet": ("dml-lasso", {"folds": 5}), "ranger": ("dml-rf", {"folds": 2, "trees": TREES})}


def _dummies(table, categorical):
    return pd.get_dummies(table, columns=categorical, drop_first=True).to_numpy(float)


def wages():
    """Nearly all its columns are dummies of rare occupations and industries."""
    table = pd.read_csv(SHARED / "wage2015.csv").drop(columns=["wage", "occ2", "ind2"])
    y, d = (table.pop(name).to_numpy(float) for name in ("lwage", "sex"))
    return Data(y, d, _dummies(table, ["occ", "ind"]))


def savings():
    """Skewed and collinear: all products of up to three of nine controls."""
    table = pd.read_csv(SHARED / "401k.csv")
    controls = table[["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]]
    x = PolynomialFeatures(3, include_bias=False).fit_transform(controls)
    return Data(table["net_tfa"].to_numpy(float) / 1e4, table["e401"].to_numpy(float), x)


def affairs():
    """Every control as dummies, with all their products. No learner was tuned on it."""
    table = fair.load_pandas().data
    y, d = table.pop("affairs").to_numpy(), (table.pop("children") > 0).to_numpy(float)
    products = PolynomialFeatures(interaction_only=True).fit_transform(_dummies(table, list(table)))
    return Data(y, d, products[:, products.std(axis=0) > 0])


def simulated():
    return draw(1000, 1000, "binary")


CASES = [
    *(("glmnet", table) for table in (wages, savings, affairs, simulated)),
    *(("ranger", table) for table in (wages, simulated)),
]


def _in_r(peer, data, folds):
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([our_folds(data, folds), data.y, data.d, data.x.T]).tofile(file.name)
        script = Path(__file__).with_suffix(".R")
        printed = subprocess.check_output(
            ["Rscript", script, peer, file.name, str(data.n), str(TREES)]
        )
    return map(float, printed.split())


def _has(package):
    check = ["Rscript", "-e", f"library({package})"]
    return shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode


def _rows(only):
    for peer, table in CASES:
        if only and not {peer, table.__name__}.intersection(only):
            continue
        if not _has(peer) or (table in (wages, savings) and not SHARED.exists()):
            yield [peer, table.__name__, "skipped: R, the package or the table is missing"]
            continue
        (method, options), data = PEERS[peer], table()
        us = ours_on(method, options, table)
        seconds, *errors = _in_r(peer, data, options["folds"])
        times = figure(us.seconds), figure(seconds), f"{figure(seconds / us.seconds)}×"
        fits = (", ".join(f"{error:.4g}" for error in side) for side in (us.errors, errors))
        yield [f"`{method}`, {peer}", f"{table.__name__}, {data.n:,} × {data.p:,}", *times, *fits]


def run(only):
    header = ["Ours, peer", "Table", "Our s", "Peer's s", "Ratio", "Our errors", "Peer's errors"]
    print_table(header, _rows(only))
