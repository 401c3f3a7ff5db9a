"""Writes stores/<version>/, which every later release must open and resume.

Run it once for each release:  PYTHONPATH=tests/workflow python tests/sweep/write_store_fixture.py
"""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from sweep_project import Project

PLUGIN = """\
from dmlsweep import Estimate


def fit(data, rng):
    return Estimate(data.y.mean() + rng.normal(), 1.0)
"""


def main():
    target = Path(__file__).with_name("stores") / version("dmlsweep")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), estimators=["noisy_mean.py:fit", "simple-ols"])
        (project.folder / "noisy_mean.py").write_text(PLUGIN)
        # A shard of four, then two more as an interrupted job leaves them, of eight planned.
        project.edit(replications=4)
        project.run_here()
        project.edit(replications=6)
        for job in project.run_here().jobs:
            job.output.unlink()
        project.edit(replications=8)
        shutil.rmtree(target, ignore_errors=True)
        # cell.json holds this machine's paths, and is written again whenever a job needs it.
        skipped = shutil.ignore_patterns("cell.json")
        shutil.copytree(project.results / "cells", target / "results/cells", ignore=skipped)
        shutil.copy(project.folder / "noisy_mean.py", target)
        (target / "study.json").write_text(json.dumps(project.values, indent=1) + "\n")


if __name__ == "__main__":
    main()
