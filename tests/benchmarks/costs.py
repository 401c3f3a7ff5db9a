"""The cost model against whole jobs, at sizes that its rates were not measured at."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from measure import command, figure, print_table

from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan

STUDY = {
    "replications": 3,
    "scenarios": [
        {
            "design": "alanazi2022",
            "n": 5000,
            "p": 10000,
            "treatment": "binary",
            "estimators": ["dsl", "dsl-plus"],
        },
        {"design": "alanazi2022", "n": 2000, "p": 3000},
        {"design": "raina2024", "n": 300, "noise": 70},
    ],
    "estimators": [
        "dsl",
        "dsl-plus",
        {"method": "dml-rf", "folds": 2},
        "dml-lasso",
        "dml-xgboost",
        "double-selection",
    ],
}


def _rows(folder):
    (folder / "costs.yaml").write_text(yaml.safe_dump({**STUDY, "results": str(folder)}))
    plan = Plan(Study.load([folder / "costs.yaml"], {}))
    plan.freeze()
    job = [sys.executable, "-m", "dmlsweep", "job", "--planned", "3", "shard"]
    # The measured peak and the model's request, in MB.
    memory = {}
    for each in plan.jobs:
        _, _, peak = command([*job, each.output])
        memory[each.cell.short_id] = (peak, each.cost.mem_mb)
    status = subprocess.check_output(
        ["dmlsweep", "status", "--json", "--configfile", folder / "costs.yaml"]
    )
    for cell in json.loads(status)["cells"]:
        measured = cell["measured_seconds"]
        modelled = cell["modelled_seconds"]
        numbers = (measured, modelled, measured / modelled, *memory[cell["cell"]])
        yield [cell["scenario"], f"`{cell['estimator']}`", *map(figure, numbers)]


def run(only):
    with tempfile.TemporaryDirectory() as folder:
        header = ["Scenario", "Estimator", "Measured s", "Model's s", "Ratio", "Peak MB", "Request"]
        print_table(header, _rows(Path(folder)))
