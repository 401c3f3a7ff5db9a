"""`dmlsweep simulate`: write one data set of a design, and say what its true effects are."""

import shlex
import sys
from argparse import Namespace

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.cli import inputs, writing
from dmlsweep.core.data import Data
from dmlsweep.core.estimands import ESTIMANDS


def run(arguments: Namespace) -> None:
    inputs.check_output(arguments.output, writing.SUFFIXES)
    parameters = inputs.parse_settings(arguments.set)
    plugins.check("design", arguments.design, parameters)
    with inputs.plain_plugin_errors(arguments.design):
        design = plugins.design(arguments.design, parameters)
        data = designs.draw(design, np.random.default_rng(arguments.seed))

    role_columns, estimate_options = _role_columns(data)
    d = data.d if data.arms is None else np.array(data.arms)[data.d.astype(int)]
    columns = {"y": data.y, "d": d, **_numbered_columns("x", data.x), **role_columns}
    writing.write_columns(columns, arguments.output)
    if arguments.output:
        written = f"Wrote {data.n:,} rows and {data.p:,} controls to {arguments.output}"
        print(f"{written}{_truth_clause(data)}.", file=sys.stderr)
        if estimate_options:
            print(f"Estimate with {shlex.join(estimate_options)}", file=sys.stderr)


def _numbered_columns(stem: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Name the columns of a matrix (n, k) as x1, x2 and so on, for the stem "x"."""
    return {f"{stem}{j}": column for j, column in enumerate(matrix.T, start=1)}


def _role_columns(data: Data) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns other than Y, D and X, and the options by which `estimate` reads the file."""
    columns: dict[str, np.ndarray] = {}
    options = [] if data.arms is None else ["--baseline", data.arms[0]]
    for option, name, values in (
        ("--cluster", "cluster", data.clusters),
        ("--instruments", "z", data.instruments),
        ("--weights", "weight", data.sample_weight),
        ("--by", "group", data.groups),
        ("--absorb", "fixed", data.absorb),
    ):
        if values is None:
            continue
        is_one_column = values.size == data.n
        added = {name: values.ravel()} if is_one_column else _numbered_columns(name, values)
        columns.update(added)
        options += [option, ",".join(added)]
    return columns, options


def _truth_clause(data: Data) -> str:
    """The end of a sentence that gives the true effects. It is empty if none is known."""
    truths = {}
    arms = (None,) if data.arms is None else data.arms[1:]
    for arm in arms:
        for estimand in ESTIMANDS:
            value = data.true_effect(estimand, arm)
            if value is not None:
                label = estimand if arm is None else f"{estimand} of arm {arm}"
                truths[label] = value
    if not truths:
        return ""
    if len(set(truths.values())) == 1 and data.theta is not None:
        return f"; the true effect is {data.theta:g}"
    listed = ", ".join(f"{label} {value:g}" for label, value in truths.items())
    return f"; the true effects are {listed}"
