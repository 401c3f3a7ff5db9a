"""dmlsweep simulate"""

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
    design, parameters = arguments.design, inputs.settings(arguments.set)
    plugins.check("design", design, parameters)
    with inputs.plain_plugin_errors(design):
        data = designs.draw(
            plugins.design(design, parameters), np.random.default_rng(arguments.seed)
        )
    further, options = _further_columns(data)
    d = data.d if data.arms is None else np.array(data.arms)[data.d.astype(int)]
    columns = {"y": data.y, "d": d, **_numbered("x", data.x), **further}
    writing.write_columns(columns, arguments.output)
    if arguments.output:
        print(
            f"Wrote {data.n:,} rows and {data.p:,} controls to {arguments.output}{_truths(data)}."
            + f"\nEstimate with {shlex.join(options)}" * bool(options),
            file=sys.stderr,
        )


def _numbered(stem: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{stem}{j + 1}": column for j, column in enumerate(matrix.T)}


def _further_columns(data: Data) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns that are no controls, and the options that tell `dmlsweep estimate` so."""
    columns: dict[str, np.ndarray] = {}
    options = [] if data.arms is None else ["--baseline", data.arms[0]]
    for option, name, values in (
        ("--cluster", "cluster", data.clusters),
        ("--instruments", "z", data.instruments),
        ("--weights", "weight", data.sample_weight),
        ("--by", "group", data.groups),
        ("--absorb", "fixed", data.absorb),
    ):
        if values is not None:
            own = {name: values.ravel()} if values.size == data.n else _numbered(name, values)
            columns.update(own)
            options += [option, ",".join(own)]
    return columns, options


def _truths(data: Data) -> str:
    arms = (None,) if data.arms is None else data.arms[1:]
    known = {
        estimand + f" of arm {arm}" * (arm is not None): value
        for arm in arms
        for estimand in ESTIMANDS
        if (value := data.true_effect(estimand, arm)) is not None
    }
    if len(set(known.values())) == 1 and data.theta is not None:
        return f"; the true effect is {data.theta:g}"
    listed = ", ".join(f"{name} {value:g}" for name, value in known.items())
    return f"; the true effects are {listed}" * bool(known)
