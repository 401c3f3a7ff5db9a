"""A job that the fork server runs behaves as one that its command runs."""

import os
import subprocess
import sys

import pytest
from sweep_project import has_ended, wait_for

from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import fork_server

PRINTS_ITS_JOB = """
    def fit(data, rng):
        print("job", os.getppid(), os.environ["MARK"], flush=True)
        if os.path.exists("full"):
            raise OSError(errno.ENOSPC, "No space left on device")
        if os.path.exists("hang"):
            signal.pause()
        return Estimate(rng.random(), 1)
"""


@pytest.fixture
def start(project, tmp_path, monkeypatch):
    """Starts a job's command, and gives it with the id of the process that runs the job."""
    (tmp_path / "sitecustomize.py").touch()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *filter(None, sys.path)]))
    project.use_estimator(PRINTS_ITS_JOB)
    project.edit(replications=2, shard_size=1)
    plan = Plan(project.study())
    plan.freeze()

    def start(number):
        command = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "dmlsweep",
                "job",
                "--",
                "shard",
                plan.jobs[number].output,
            ],
            env={**os.environ, "MARK": f"mark-{number}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        _, job, mark = command.stdout.readline().split()
        assert mark == f"mark-{number}"
        return command, int(job)

    with fork_server.serving([job.cell for job in plan.jobs]):
        yield start


def test_a_fork_ends_as_its_command_would_and_with_it(project, start):
    project.write("full", "")
    command, job = start(0)
    assert job != command.pid
    assert "No space left" in command.stdout.read()
    assert command.wait() == 1

    (project.folder / "full").rename("hang")
    command, job = start(0)
    command.kill()
    command.wait()
    wait_for(lambda: has_ended(job))


def test_after_an_upgrade_each_command_runs_its_own_job(project, start, tmp_path, monkeypatch):
    forked, job = start(0)
    assert (forked.wait(), job == forked.pid) == (0, False)
    (tmp_path / "sitecustomize.py").write_text("# Upgraded.")
    alone, job = start(1)
    assert (alone.wait(), job == alone.pid) == (0, True)
    assert not project.run_here().jobs
    monkeypatch.setenv("MARK", "twin")
    assert project.numbers() == project.undisturbed()


def test_the_learners_can_be_preloaded():
    # No sweep would notice otherwise, as jobs run by themselves when the server has died.
    code = f"import {fork_server.__name__} as server; server._preload(with_learners=True)"
    subprocess.run([sys.executable, "-c", code], check=True)
