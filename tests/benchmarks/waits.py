"""Everything else that a user waits for, through the commands themselves."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from measure import command, draw, figure, in_fresh_process, panel, print_table
from pyarrow import csv

from dmlsweep.sweep.store.cell_store import CellStore
from dmlsweep.sweep.store.rows import Rows, to_table
from dmlsweep.sweep.study.grid import Study

REPOSITORY = Path(__file__).parents[2]
QUICK = str(REPOSITORY / "workflow/studies/quick.yaml")
LARGE_FILES = [
    ("300 × 99,990", partial(draw, 300, 99_990, "continuous"), "--method double-selection"),
    ("1,000,000 × 20", partial(draw, 1_000_000, 20, "binary"), "--method naive-ols"),
    (
        "100,000 units × 10",
        partial(panel, 100_000),
        "--method naive-ols --absorb unit,period --cluster unit --estimand theta,att",
    ),
]


def _row(name, arguments, folder, **environment):
    wall, cpu, mb = command(arguments, folder, **environment)
    return [name, figure(wall), figure(cpu), f"{mb:,.0f}"]


def _commands(folder):
    command(
        ["dmlsweep", "simulate", "alanazi2022", "--set", "n=300", "p=12", "-o", "small.csv"], folder
    )
    estimate = ["dmlsweep", "estimate", "small.csv", "--outcome", "y", "--treatment", "d"]
    cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    yield _row("`dmlsweep --help`", ["dmlsweep", "--help"], folder)
    yield _row("First `estimate` of an installation, 300 × 12", estimate, folder, **cache)
    yield _row("A later one", estimate, folder, **cache)
    yield _row("`snakemake -n`, full sweep", ["snakemake", "-n"], folder)
    study = yaml.safe_load((folder / "config.yaml").read_text())
    for scenario in study["scenarios"]:
        scenario["theta"] = [step / 10 for step in range(10)]
    (folder / "tenfold.yaml").write_text(yaml.safe_dump(study))
    tenfold = ["snakemake", "-n", "--profile", "slurm", "--configfile", "tenfold.yaml"]
    yield _row("`snakemake -n --profile slurm`, ten times the sweep", tenfold, folder)


def _write_csv(load, path):
    data = load()
    columns = {"y": data.y, "d": data.d} | {f"x{j}": column for j, column in enumerate(data.x.T)}
    if data.absorb is not None:
        columns |= {"unit": data.absorb[:, 0], "period": data.absorb[:, 1]}
    csv.write_csv(pa.table(columns), path)


def _large_files(folder):
    estimate = ["dmlsweep", "estimate", "large.csv", "--outcome", "y", "--treatment", "d"]
    for name, load, options in LARGE_FILES:
        # A command's peak memory starts at that of the process which starts it.
        in_fresh_process(_write_csv, load, folder / "large.csv")
        yield _row(f"`estimate {options}`, {name}", [*estimate, *options.split()], folder)


def _quick_study(folder):
    walls = []
    for cores in ("1", "2"):
        study = ["--configfile", QUICK, "--config", f"results=on-{cores}"]
        wall, cpu, mb = command(["snakemake", "--cores", cores, *study], folder)
        status = subprocess.check_output(["dmlsweep", "status", "--json", *study], cwd=folder)
        # Medians leave out the loading that each job's first replication pays for.
        computing = sum(c["measured_seconds"] * c["done"] for c in json.loads(status)["cells"])
        walls.append(wall)
        name = f"Quick study, `--cores {cores}`: {walls[0] / wall:.2f}× one core"
        yield [
            f"{name}, {computing / cpu:.0%} in replications",
            figure(wall),
            figure(cpu),
            f"{mb:,.0f}",
        ]
    yield _row("Its `dmlsweep status`", ["dmlsweep", "status", *study], folder)
    yield _row("Its tables, figures and page", ["dmlsweep", "report", *study], folder)


def _million_rows(folder):
    """A store of made-up estimates, which cost the same to reduce as real ones."""
    scenarios = [
        {"design": "alanazi2022", "n": list(range(100, 1100, 100)), "p": [5, 10, 20, 40, 80]}
    ]
    values = {
        "replications": 10_000,
        "scenarios": scenarios,
        "estimators": ["simple-ols", "oracle-ols"],
    }
    (folder / "million.yaml").write_text(yaml.safe_dump(values))
    study, rng = Study.load([folder / "million.yaml"], {}), np.random.default_rng(0)
    fixed = {
        "score": "none",
        "estimand": "theta",
        "theta": 0.5,
        "se": 0.1,
        "status": "ok",
        "seconds": 1,
        "draw_seconds": 0,
    }
    for entry in study.entries:
        estimates = enumerate(rng.normal(0.5, 0.1, entry.planned))
        table = to_table([{**fixed, "replication": i, "estimate": value} for i, value in estimates])
        store = CellStore.in_results(folder / "results", entry.cell.folder)
        store.write(store.shard_path(range(entry.planned)), entry.cell, Rows(table, {}))
    given = ["--configfile", "million.yaml"]
    yield _row("`dmlsweep status`, a million rows", ["dmlsweep", "status", *given], folder)
    reduce = ["snakemake", "--cores", "1", *given]
    yield _row("Collecting and summarising them", [*reduce, "--until", "tables"], folder)
    yield _row("Their figures and page", reduce, folder)


def run(only):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        command(["dmlsweep", "init", str(folder)])
        parts = {
            "commands": _commands,
            "files": _large_files,
            "quick": _quick_study,
            "million": _million_rows,
        }
        rows = (row for name in only or parts for row in parts[name](folder))
        print_table(["Step", "Wall s", "CPU s", "MB"], rows)
