"""docs/tutorial.md, as a user of the wheel follows it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from sweep_project import Command, wait_for

import dmlsweep

CHECKOUT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(shutil.which("Rscript") is None, reason="needs R")


def write_tutorial(folder):
    """Each block that opens with its file's name."""
    page = (CHECKOUT / "docs/tutorial.md").read_text()
    for text, name in re.findall(r"```\w+\n([#%] (\S+\.\w+)\n.*?)```", page, re.DOTALL):
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment whose dmlsweep is the wheel's."""
    root = tmp_path_factory.mktemp("wheel")
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(CHECKOUT))
    (wheel,) = builder.build(directory=str(root), versions=["standard"])
    shutil.unpack_archive(wheel, root / "site", "zip")
    return {**os.environ, "PYTHONPATH": str(root / "site")}


@pytest.fixture(scope="module")
def folder(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home") / "ridge-study"
    Command(
        ["dmlsweep", "init", folder.name], folder.parent, installed, folder.parent / "log"
    ).finish()
    write_tutorial(folder)
    subprocess.run([sys.executable, "paper.py"], cwd=folder, env=installed, check=True)
    return folder


def test_it_reaches_its_precision_and_finds_what_it_says(folder):
    results = dmlsweep.load(folder / "results/ridge")
    assert set(results.replications["status"]) == {"ok"}
    errors = results.replications.groupby(["n", "lambda"])["estimate"]
    assert errors.sem().max() <= 0.01
    assert errors.size()[50, 1] == errors.size()[50, 0.01] > errors.size()[800, 1] == 100
    summary = results.summary.set_index(["lambda", "n"]).sort_index()
    assert summary["bias"][0.01].abs().max() < 0.03 < 0.1 < summary["bias"][1].min()
    assert summary["coverage"][1].is_monotonic_decreasing


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs LaTeX")
def test_the_figure_and_the_table_compile(folder):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
    bias = dmlsweep.load(folder / "results/ridge").summary["bias"].max()
    printed = re.search(r"lambda=1 & ([\d.]+)", (folder / "table.tex").read_text())[1]
    assert float(printed) == pytest.approx(bias, abs=0.005)


def test_other_shards_and_a_kill_give_the_same_numbers(folder, installed):
    study = yaml.safe_load((folder / "ridge.yaml").read_text())
    # The one scenario that needs a second round.
    study["scenarios"][0]["n"] = 50
    (folder / "again.yaml").write_text(yaml.dump(study | {"results": "again", "shard_size": 90}))
    arguments = ["snakemake", "tables", "--cores", "1", "--configfile", "again.yaml"]
    killed = Command(arguments, folder, installed, folder / "killed.log")
    wait_for(lambda: any(folder.glob("again/cells/*/*.parquet")) or killed.process.poll())
    killed.signal_group(signal.SIGKILL)
    killed.finish(succeeds=False)
    Command(arguments, folder, installed, folder / "resumed.log").finish()

    first, again = (
        pd.read_parquet(folder / results / "ridge/replications.parquet")
        .query("n == 50")[["lambda", "replication", "estimate", "se", "ci_lower", "used"]]
        .reset_index(drop=True)
        for results in ("results", "again")
    )
    pd.testing.assert_frame_equal(first, again, check_exact=True)
