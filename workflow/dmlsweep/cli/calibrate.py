"""dmlsweep calibrate"""

import re
import shlex
from argparse import Namespace
from pathlib import Path

import yaml

from dmlsweep import plugins
from dmlsweep.cli import inputs, table_facts
from dmlsweep.cli.records import source
from dmlsweep.core.absorbed_dummies import with_dummies
from dmlsweep.core.data import Data
from dmlsweep.core.files import overwriting
from dmlsweep.core.parallel import one_library_thread
from dmlsweep.designs import coded_table, fitted_truth
from dmlsweep.errors import InputError
from dmlsweep.tables.coding.controls import MAX_LEVELS

_TRUTHS = ["lasso", "boosting"]
_METHODS = ["naive-ols", "double-selection", "dml-lasso", "dml-rf", "dsl", "dsl-plus", "oracle-ols"]
_COMMENT = """\
# Which estimators cover the true effect on data like yours?
# Each replication keeps the table's controls and draws a new treatment and outcome, from g and m
# as fitted by each `truth`. For a faster study of a large table, add `n: 2000` to the scenario.
"""


def run(arguments: Namespace) -> None:
    study_file: Path = arguments.output
    inputs.check_output(study_file, (".yaml", ".yml"))
    table_file = study_file.with_suffix(coded_table.SUFFIX)
    methods = list(dict.fromkeys(arguments.method or _METHODS))
    truths = list(dict.fromkeys(arguments.truth or _TRUTHS))
    for method in methods:
        plugins.check("method", method, {})
        plugins.method(method, {})
    for truth in truths:
        parameters = {"table": str(table_file), "truth": truth, "theta": arguments.theta or 0}
        plugins.design("calibrated", parameters)

    table, _ = inputs.load(arguments)
    data = _with_dummies(table)
    theta = arguments.theta
    if theta is None:
        with one_library_thread():
            theta = float(f"{fitted_truth.fit(data, 'lasso').effect:.2g}")
    scenario = {"design": "calibrated", "table": table_file.name, "truth": truths, "theta": theta}
    study = {
        "name": re.sub(r"[^\w-]+", "-", study_file.stem)[:60],
        "seed": 1,
        "replications": arguments.replications,
        "scenarios": [scenario],
        "estimators": methods,
    }
    text = _COMMENT + yaml.safe_dump(study, sort_keys=False, default_flow_style=None, width=100)
    contents = {table_file: coded_table.encode(data), study_file: text.encode()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists with other content; delete it, or name another with -o"
            )
    for path, content in contents.items():
        with overwriting(path) as draft:
            draft.write_bytes(content)
    print(
        f"{table_facts.describe(table)}\n\n"
        f"Wrote {study_file} and {table_file}, with a true effect of {theta:g}.\n"
        "Run it in a folder made by `dmlsweep init`:\n"
        f"  snakemake --cores all --configfile {shlex.quote(str(study_file))}"
    )


def _with_dummies(data: Data) -> Data:
    """The truth is fitted to the controls alone, so absorbed effects become controls again."""
    if data.absorb is not None and (counts := data.absorb.max(axis=0) + 1).max() > MAX_LEVELS:
        raise InputError(
            f"{source(data).absorbed[counts.argmax()]!r} has {counts.max():,} levels, and "
            f"calibrate takes {MAX_LEVELS:,}; use a sample of them"
        )
    return with_dummies(data)
