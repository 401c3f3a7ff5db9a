"""A folder made by `dmlsweep init`, with a small study of the probe estimator."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import yaml

from dmlsweep.core.key import TARGET_COLUMNS
from dmlsweep.sweep import scaffold
from dmlsweep.sweep.store.collect import collect, planned_counts
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import job as worker

# Only a hung test waits this long.
PATIENCE_SECONDS = 400
STUDY = {
    "name": "trial",
    "seed": 7,
    "replications": 8,
    "scenarios": [{"design": "alanazi2022", "n": 40, "p": 3}],
    "estimators": [{"name": "probe", "method": "probe.py:fit"}],
}
_IMPORTS = """\
import ctypes, errno, os, signal, subprocess, sys, time
import numpy as np
from dmlsweep import Data, Estimate
"""


def wait_for(condition):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    """A command in a process group of its own, as at a terminal."""

    def __init__(self, arguments, folder, environment, log):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=folder,
                env=environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # Tests started in the background inherit an ignored Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def finish(self, succeeds=True):
        """Wait for its end, check its exit status, and return its output."""
        code = self.process.wait(PATIENCE_SECONDS)
        output = self.log.read_text()
        assert (code == 0) == succeeds, output
        return output


class Project:
    """Keyword arguments replace keys of STUDY. `environment` is for the commands that it starts.

    The probe, in probe.py, leaves a file in calls/ for each fit, and can be made to wait or fail.
    """

    def __init__(self, folder, environment=None, **study):
        self.folder = folder
        self.environment = environment
        self.commands = []
        scaffold.create(folder, None)
        shutil.copy(Path(__file__).with_name("probe.py"), folder)
        (folder / "calls").mkdir()
        self.values = dict(STUDY)
        self.edit(**study)

    def edit(self, **changes):
        """Change keys of the study file."""
        self.values.update(changes)
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.values, sort_keys=False))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def use_estimator(self, text, **entry):
        """Make the study's estimator the `fit` of this text, which gets the usual imports."""
        self.write("mine.py", _IMPORTS + textwrap.dedent(text))
        self.edit(estimators=[{"name": "mine", "method": "mine.py:fit", **entry}])

    def edit_probe(self, old, new):
        probe = self.folder / "probe.py"
        assert old in probe.read_text()
        probe.write_text(probe.read_text().replace(old, new))

    def use_documented_examples(self):
        """Write each block of docs/plugins.md that opens with its file's name."""
        page = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
        for text, name in re.findall(r"```\w+\n(# (\S+\.(?:py|yaml))\n.*?)```", page, re.DOTALL):
            (self.folder / name).write_text(text)
        self.edit(**yaml.safe_load((self.folder / "mine.yaml").read_text()))

    @property
    def results(self):
        return self.folder / self.values.get("results", "results")

    @property
    def output(self):
        return self.results / self.values["name"]

    def study(self):
        return Study.load([self.folder / "config.yaml"], {"results": str(self.results)})

    def run_here(self):
        """What Snakemake does up to the tables, in this process. Returns the plan."""
        plan = Plan(self.study())
        plan.freeze()
        for job in plan.pilots.values():
            worker.run_pilot(job.output.parent, 1)
        counts = planned_counts(plan.description)
        for job in plan.shards.values():
            worker.run_shard(job.output, counts[job.cell.folder], 1)
        collect(self.results, plan.description)
        return plan

    def start(self, *arguments):
        """Start `python -m` with these arguments in the folder."""
        log = self.folder / f"command-{len(self.commands)}.log"
        self.commands.append(Command(arguments, self.folder, self.environment, log))
        return self.commands[-1]

    def start_tables(self, *arguments):
        """A local sweep that leaves out the figures."""
        return self.start("snakemake", "tables", "--cores", "1", *arguments)

    def close(self):
        self.release()
        for command in self.commands:
            if command.process.poll() is None:
                command.signal_group(signal.SIGKILL)
                command.process.wait()

    def hold(self):
        """Make each worker wait at its fifth fit, until `release`."""
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def held_workers(self, count=1):
        """Wait until `count` workers stand at their fifth fit, and say who they are."""

        def waiting():
            assert self.commands[-1].process.poll() is None, self.commands[-1].log.read_text()
            return len(list(self.folder.glob("waiting-*"))) >= count

        wait_for(waiting)
        return [json.loads(path.read_text()) for path in self.folder.glob("waiting-*")]

    def calls(self):
        """How often the probe has computed each estimate."""
        names = (path.name.partition("_")[0] for path in (self.folder / "calls").iterdir())
        return Counter(map(float.fromhex, names))

    def saved(self):
        """The estimates in the store."""
        study = self.study()
        estimates = set()
        for entry in study.entries:
            estimates.update(study.rows(entry).table["estimate"].to_pylist())
        return estimates

    def rows(self, table="replications"):
        """The rows of a collected table."""
        return pq.ParquetFile(self.output / f"{table}.parquet").read().to_pylist()

    def column(self, name):
        return [row[name] for row in self.rows()]

    def stored_bytes(self):
        return {path: path.read_bytes() for path in self.results.rglob("*") if path.is_file()}

    def described(self):
        """The content of study.json."""
        return json.loads((self.output / "study.json").read_text())

    def numbers(self):
        """Each (estimate, se), by (scenario, estimator, score, replication, *the target)."""
        keys = ("scenario", "estimator", "score", "replication", *TARGET_COLUMNS)
        values = ("estimate", "se")
        rows = self.rows()
        numbers = {tuple(map(row.get, keys)): tuple(map(row.get, values)) for row in rows}
        assert len(numbers) == len(rows) > 0
        return numbers

    def undisturbed(self):
        """The numbers of this study and these plug-ins, from an empty store."""
        twin = Project(self.folder / f"twin-{time.monotonic_ns()}", **self.values)
        for plugin in (*self.folder.glob("*.py"), *self.folder.glob("*.txt")):
            shutil.copy(plugin, twin.folder)
        with chdir(twin.folder):
            twin.run_here()
        return twin.numbers()

    def assert_recovered(self, saved, redone):
        """The numbers are right, `saved` ones were computed once, and `redone` twice at most."""
        assert self.numbers() == self.undisturbed()
        calls = self.calls()
        assert [calls[estimate] for estimate in saved] == [1] * len(saved)
        assert calls.total() - len(calls) <= redone
