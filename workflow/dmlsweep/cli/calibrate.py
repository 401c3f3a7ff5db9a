"""`dmlsweep calibrate`: write a study that tests estimators on data like the user's.

It writes two files: the table coded as numbers, and a study file that runs the design `calibrated`
on it. Running that study is left to Snakemake.
"""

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

# One linear truth, and one from trees.
_DEFAULT_TRUTHS = ["lasso", "boosting"]
_DEFAULT_METHODS = [
    "naive-ols",
    "double-selection",
    "dml-lasso",
    "dml-rf",
    "dsl",
    "dsl-plus",
    "oracle-ols",
]
_STUDY_HEADER = """\
# Which estimators cover the true effect on data like yours?
# Each replication keeps the table's controls and draws a new treatment and outcome, from g and m
# as fitted by each `truth`. For a faster study of a large table, add `n: 2000` to the scenario.
"""


def run(arguments: Namespace) -> None:
    study_file: Path = arguments.output
    inputs.check_output(study_file, (".yaml", ".yml"))
    table_file = study_file.with_suffix(coded_table.SUFFIX)
    methods = list(dict.fromkeys(arguments.method or _DEFAULT_METHODS))
    truths = list(dict.fromkeys(arguments.truth or _DEFAULT_TRUTHS))
    _check_study(methods, truths, table_file, arguments.theta)

    table, _ = inputs.load_table(arguments)
    data = _absorbed_as_controls(table)
    theta = arguments.theta
    if theta is None:
        theta = _rough_effect(data)
    scenario = {"design": "calibrated", "table": table_file.name, "truth": truths, "theta": theta}
    study = {
        "name": re.sub(r"[^\w-]+", "-", study_file.stem)[:60],
        "seed": 1,
        "replications": arguments.replications,
        "scenarios": [scenario],
        "estimators": methods,
    }
    text = _STUDY_HEADER + yaml.safe_dump(
        study, sort_keys=False, default_flow_style=None, width=100
    )
    _write_new_files({table_file: coded_table.encode(data), study_file: text.encode()})
    print(
        f"{table_facts.describe(table)}\n\n"
        f"Wrote {study_file} and {table_file}, with a true effect of {theta:g}.\n"
        "Run it in a folder made by `dmlsweep init`:\n"
        f"  snakemake --cores all --configfile {shlex.quote(str(study_file))}"
    )


def _check_study(
    methods: list[str], truths: list[str], table_file: Path, theta: float | None
) -> None:
    """Refuse an unknown method or learner before the table is read, which may take long."""
    for method in methods:
        plugins.check("method", method, {})
        plugins.method(method, {})
    for truth in truths:
        parameters: dict[str, object] = {"table": str(table_file), "truth": truth}
        if theta is not None:
            parameters["theta"] = theta
        plugins.design("calibrated", parameters)


def _absorbed_as_controls(data: Data) -> Data:
    """The truth is fitted to the controls alone, so absorbed effects become dummies among them."""
    if data.absorb is not None:
        level_counts = data.absorb.max(axis=0) + 1
        if level_counts.max() > MAX_LEVELS:
            name = source(data).absorbed[level_counts.argmax()]
            raise InputError(
                f"{name!r} has {level_counts.max():,} levels, and "
                f"calibrate takes {MAX_LEVELS:,}; use a sample of them"
            )
    return with_dummies(data)


def _rough_effect(data: Data) -> float:
    """A cross-fitted lasso's estimate of θ, rounded to two significant digits."""
    with one_library_thread():
        effect = fitted_truth.fit(data, "lasso").effect
    return float(f"{effect:.2g}")


def _write_new_files(contents: dict[Path, bytes]) -> None:
    """Write the files, unless any of them exists with other content. Then write none."""
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists with other content; delete it, or name another with -o"
            )
    for path, content in contents.items():
        with overwriting(path) as draft:
            draft.write_bytes(content)
