"""One real Slurm cluster on loopback, on which the tests' scenarios run side by side."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from sweep_project import Project

from dmlsweep.core.files import replacing

SANDBOX = Path(__file__).with_name("slurm-sandbox")
COMMANDS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "sshare")


class Site:
    """A project, with a partition of two nodes to itself. A shard takes a whole node."""

    def __init__(self, sandbox, number, folder):
        self.sandbox, self.partition = sandbox, f"part{number}"
        self.nodes = [f"n{2 * number + 1}", f"n{2 * number + 2}"]
        self.environment = {
            **os.environ,
            "SLURM_CONF": str(sandbox / "slurm.conf"),
            "PATH": f"{sandbox / 'bin'}:{os.environ['PATH']}",
        }
        self.add_partition(self.partition)
        self.wrappers = folder / "wrappers"
        self.wrappers.mkdir()
        wrapped = {**self.environment, "PATH": f"{self.wrappers}:{self.environment['PATH']}"}
        self.project = Project(folder, wrapped, replications=16, shard_size=8)
        self.edit_profile(
            {
                "default-resources": {
                    "slurm_account": "sandbox",
                    "slurm_partition": self.partition,
                    "qos": "normal",
                },
                "set-threads": {"shard": 2},
                "slurm-init-seconds-before-status-checks": 1,
                "seconds-between-status-checks": 1,
            }
        )

    def edit_profile(self, changes):
        path = self.project.folder / "profiles/slurm/config.yaml"
        path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), **changes}))

    def slurm(self, *command):
        return subprocess.check_output(command, env=self.environment, text=True, cwd=self.sandbox)

    def precede(self, shell, commands=COMMANDS):
        """Make the sweep's Slurm commands run a line of shell first. The test's own do not."""
        for command in commands:
            real = shutil.which(command)
            with replacing(self.wrappers / command) as draft:
                draft.write_text(f'#!/bin/sh\n{shell}\nexec {real} "$@"\n')
                draft.chmod(0o755)

    def add_partition(self, name, *settings):
        nodes = ",".join(self.nodes)
        self.slurm("scontrol", "create", f"PartitionName={name}", f"Nodes={nodes}", *settings)

    def jobs(self, *fields):
        """These squeue fields of each job that this partition has had, oldest first."""
        listing = self.slurm(
            *("squeue", "--noheader", "--states=all", "--sort=i", "--partition", self.partition),
            f"--format={'|'.join(fields)}",
        )
        return [tuple(line.split("|")) for line in listing.splitlines()]

    def start(self, target="tables", *flags):
        return self.project.start("snakemake", target, "--profile", "slurm", *flags)


@pytest.fixture(scope="session")
def outcomes(request, tmp_path_factory):
    """Starts the `scenario` of every selected test, as they mostly wait."""
    tests = [item for item in request.session.items if "scenario" in item.fixturenames]
    settings = {"SANDBOX_NODES": str(2 * len(tests)), "SANDBOX_CPUS": "2"}
    sites = []
    # Not under pytest's folder, whose path is too long for a Unix socket.
    with tempfile.TemporaryDirectory(prefix="slurm-") as sandbox, ThreadPoolExecutor(16) as pool:
        subprocess.run([SANDBOX, "up", sandbox], env={**os.environ, **settings}, check=True)
        try:
            for number in range(len(tests)):
                sites.append(Site(Path(sandbox), number, tmp_path_factory.mktemp("site")))
            scenarios = (test.callspec.params["scenario"] for test in tests)
            yield {
                scenario: (site, pool.submit(scenario, site))
                for scenario, site in zip(scenarios, sites, strict=True)
            }
        finally:
            for site in sites:
                site.project.close()
            subprocess.run([SANDBOX, "down", sandbox], check=True)


@pytest.fixture
def finished(outcomes, scenario):
    """The site on which `scenario` has run to its end, and what it returned."""
    site, future = outcomes[scenario]
    return site, future.result()
