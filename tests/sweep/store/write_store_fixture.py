"""Writes stores/<version>/, which every later release must open and resume.

Run it once for each release:
    PYTHONPATH=tests/pipeline python tests/sweep/store/write_store_fixture.py VERSION
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from sweep_project import Project

from dmlsweep.sweep.provenance import base_versions

PLUGIN = """\
from math import inf
from pathlib import Path

from dmlsweep import Estimate


def fit(data, rng):
    return Estimate(data.y.mean() + rng.normal(), 1.0)


def several(data, rng, level):
    centre = float(Path(__file__).with_name("centre.txt").read_text()) + rng.normal()
    return [
        Estimate(centre, 1.0, degrees_of_freedom=9, extras={"steps": 7.0}, warnings=("few",)),
        Estimate(-centre, ci=(-inf, inf), gap=(0, level), estimand="late", arm="b", group="g"),
    ]
"""


def main():
    target = Path(__file__).absolute().with_name("stores") / sys.argv[1]
    base_versions()["dmlsweep"] = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        estimators = ["noisy_mean.py:fit", "noisy_mean.py:several", "simple-ols"]
        project = Project(Path(folder), estimators=estimators)
        (project.folder / "centre.txt").write_text("1.5\n")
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
        for name in ("noisy_mean.py", "centre.txt"):
            shutil.copy(project.folder / name, target)
        (target / "study.json").write_text(json.dumps(project.values, indent=1) + "\n")


if __name__ == "__main__":
    main()
