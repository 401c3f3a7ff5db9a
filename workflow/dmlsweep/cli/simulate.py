"""dmlsweep simulate"""

import sys
from argparse import Namespace

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.cli import inputs, writing


def run(arguments: Namespace) -> None:
    inputs.check_output(arguments.output, writing.SUFFIXES)
    design, parameters = arguments.design, inputs.settings(arguments.set)
    plugins.check("design", design, parameters)
    with inputs.plain_plugin_errors(design):
        data = designs.draw(
            plugins.design(design, parameters), np.random.default_rng(arguments.seed)
        )
    columns = {"y": data.y, "d": data.d, **{f"x{j + 1}": data.x[:, j] for j in range(data.p)}}
    if data.clusters is not None:
        columns["cluster"] = data.clusters
    writing.write_columns(columns, arguments.output)
    if arguments.output:
        effect = "" if data.theta is None else f"; the true effect is {data.theta:g}"
        print(
            f"Wrote {data.n:,} rows and {data.p:,} controls to {arguments.output}{effect}.",
            file=sys.stderr,
        )
