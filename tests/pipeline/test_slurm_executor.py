"""The executor's decisions, on answers that a real Slurm gives rarely or slowly."""

import asyncio
import logging
import threading
from collections import Counter
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from dmlsweep.errors import InputError
from dmlsweep.pipeline import slurm, slurm_executor

RUN = "mine_1"
LIMIT = (
    "sbatch: error: QOSMaxSubmitJobPerUserLimit\nsbatch: error: Batch job submission failed: Job"
    " violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
TOO_LONG = LIMIT.replace("SubmitJobPerUser", "WallDurationPerJob")


class Job:
    restart_times = 4

    def __init__(self, folder, name):
        self.output = [folder / name]
        self.wildcards = [name]
        self.attempt = 1
        self.log = folder / f"{name}.log"

    def is_group(self):
        return False


class Cluster:
    """Stands in for Slurm's commands, the clock, and the plugin that our executor extends."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.now = 0
        # The lines of each listing. None makes the command fail.
        self.queue = []
        self.other_queues = None
        self.accounting = []
        self.refusal = lambda job: None
        self.active = []
        self.ended = {}
        self.cancelled = set()
        self.shortages = Counter()
        self.numbers = iter(range(1, 100))
        monkeypatch.chdir(folder)
        slurm.STATE.mkdir(parents=True)
        monkeypatch.setattr(slurm, "_run_command", self.run_command)
        monkeypatch.setattr(slurm_executor, "time", SimpleNamespace(monotonic=lambda: self.now))
        base_methods = {
            "__init__": lambda executor, workflow, logger: vars(executor).update(
                workflow=workflow, logger=logger, run_uuid=RUN, lock=threading.Lock()
            ),
            "run_job_pre": lambda _, job: None,
            "run_job": lambda executor, job: self.sbatch(executor, job),
            "report_job_submission": lambda _, info: self.active.append(info),
            "report_job_success": lambda _, info: self.ended.update({info.job: "done"}),
            "report_job_error": lambda _, info, msg, **options: self.ended.update({info.job: msg}),
            "shutdown": lambda _: None,
        }
        for name, method in base_methods.items():
            monkeypatch.setattr(plugin.Executor, name, method)
        monkeypatch.setattr(slurm_executor.SlurmExecutor, "shortages", self.shortages)
        settings = plugin.ExecutorSettings(status_command="squeue")
        self.executor = slurm_executor.SlurmExecutor(
            SimpleNamespace(executor_settings=settings), logging.getLogger()
        )

    def run_command(self, *command):
        if command[0] == "scancel":
            self.cancelled.update(command[command.index("--name") + 2 :])
            return []
        if command[0] == "sacct":
            lines = self.accounting
        elif "--clusters=all" in command:
            lines = self.other_queues
        else:
            lines = self.queue
        if lines is None:
            raise slurm.NoAnswerError("Unable to contact slurm controller")
        return [line.split("|") for line in lines]

    def sbatch(self, executor, job):
        if refusal := self.refusal(job):
            executor.report_job_error(SubmittedJobInfo(job), msg=f"{refusal}\n sbatch call: ...")
        else:
            number = str(next(self.numbers))
            executor.report_job_submission(
                SubmittedJobInfo(job, number, {"slurm_logfile": job.log})
            )

    def submit(self, name="a"):
        job = Job(self.folder, name)
        self.executor.run_job_pre(job)
        self.executor.run_job(job)
        return job

    def poll(self, after=20):
        async def check(jobs):
            return [info async for info in self.executor.check_active_jobs(jobs)]

        self.now += after
        jobs, self.active = self.active, []
        still = asyncio.run(check(jobs))
        self.active += still


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path, monkeypatch)


def test_jobs_outlast_an_outage_and_one_that_was_forgotten_meanwhile_is_retried(cluster):
    lost, finished, running = (cluster.submit(name) for name in "abc")
    cluster.queue = ["1|RUNNING", "2|RUNNING", "3|PENDING"]
    cluster.poll()
    cluster.queue = cluster.accounting = None
    for _ in range(3):
        cluster.poll(after=3600)
    assert len(cluster.active) == 3
    finished.output[0].touch()
    cluster.queue = ["3|RUNNING"]
    cluster.accounting = ["1|RUNNING"]
    cluster.poll()
    assert cluster.ended == {lost: "Slurm job 1 ended: no longer listed. ", finished: "done"}
    assert [info.job for info in cluster.active] == [running]
    assert not cluster.shortages


def test_a_job_in_another_cluster_is_followed_there(cluster):
    job = cluster.submit()
    cluster.other_queues = ["1|PENDING"]
    cluster.poll()
    cluster.other_queues = None
    for _ in range(3):
        cluster.poll(after=3600)
    assert not cluster.ended
    cluster.other_queues = ["1|COMPLETED"]
    cluster.poll()
    assert cluster.ended == {job: "done"}


def test_a_job_that_is_never_listed_is_judged_by_its_files(cluster):
    (cluster.folder / "lost").write_text("from an earlier run")
    lost, working = cluster.submit("lost"), cluster.submit("working")
    for minute in range(10):
        working.log.write_text("progress\n" * minute)
        cluster.poll(after=60)
    assert list(cluster.ended) == [lost]
    assert "no longer listed" in cluster.ended[lost]
    assert cluster.cancelled == {"1"}
    working.output[0].touch()
    cluster.poll()
    cluster.poll()
    assert cluster.ended[working] == "done"


def test_a_new_job_is_not_given_up_while_the_queue_cannot_be_seen(cluster):
    cluster.submit()
    cluster.queue = None
    for _ in range(3):
        cluster.poll(after=3600)
    assert not cluster.ended


@pytest.mark.parametrize(
    ("state", "log", "shortages"),
    [
        ("TIMEOUT", "", ["time"]),
        ("OUT_OF_MEMORY", "", ["memory"]),
        ("FAILED", "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0.", ["memory"]),
        ("FAILED", "dmlsweep: out of memory; use fewer threads", ["memory"]),
        ("FAILED", "TimeoutError: a plug-in's own", []),
        ("CANCELLED by 7", "", []),
        ("PREEMPTED", "", []),
        ("NODE_FAIL", "", []),
    ],
)
def test_only_a_shortage_raises_a_request(cluster, state, log, shortages):
    job = cluster.submit()
    job.log.write_text(log)
    cluster.accounting = [f"1|{state}"]
    cluster.poll()
    assert state.split()[0] in cluster.ended[job]
    assert cluster.shortages == Counter((("a",), resource) for resource in shortages)


def test_refused_jobs_wait_and_spend_no_attempt(cluster):
    cluster.refusal = lambda job: LIMIT
    jobs = [cluster.submit(name) for name in "abc"]
    for _ in range(5):
        cluster.poll(after=3600)
    cluster.refusal = lambda job: None
    cluster.poll()
    assert {info.job for info in cluster.active} == set(jobs)
    assert not cluster.ended
    assert {job.attempt for job in jobs} == {1}


@pytest.mark.parametrize(
    ("refusal", "hours"),
    [(TOO_LONG, 0), ("invalid partition specified: x", 0), ("Name a project", 1), (LIMIT, 24)],
)
def test_a_refusal_that_lasts_ends_the_job_without_retries(cluster, refusal, hours):
    cluster.refusal = lambda job: refusal
    job = cluster.submit()
    for _ in range(hours):
        assert not cluster.ended
        cluster.poll(after=3600)
    assert refusal in cluster.ended[job]
    assert job.attempt > job.restart_times


def test_a_job_that_is_always_refused_holds_up_no_other(cluster):
    cluster.refusal = lambda job: "Too big for us" if job.wildcards == ["big"] else None
    _, small = cluster.submit("big"), cluster.submit("small")
    cluster.poll()
    cluster.poll()
    assert [info.job for info in cluster.active] == [small]


def test_a_job_that_sbatch_queued_but_reported_as_failed_is_cancelled(cluster):
    cluster.refusal = lambda job: "Socket timed out on send/recv operation"
    cluster.submit()
    cluster.queue = ["77|PENDING"]
    cluster.refusal = lambda job: None
    cluster.poll()
    cluster.queue = ["77|CANCELLED", "1|RUNNING"]
    cluster.poll()
    assert cluster.cancelled == {"77"}
    assert len(cluster.active) == 1


def test_ctrl_c_cancels_the_jobs_and_submits_no_more(cluster):
    cluster.submit()
    cluster.active = []
    cluster.executor.cancel()
    cluster.submit("b")
    assert (cluster.cancelled, cluster.active) == ({"1"}, [])


def test_orphans_are_this_folders_jobs_in_any_cluster(cluster, monkeypatch):
    def leave(seconds):
        cluster.queue = cluster.other_queues = []

    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm.time, "sleep", leave)
    here, default = cluster.folder, f"dmlsweep_{'0' * 36}"
    cluster.queue = [f"1|{default}|{here}", f"2|{default}|/elsewhere", f"3|dmlsweep|{here}"]
    cluster.other_queues = [f"4|{RUN}|{here}", f"5|theirs_1|{here}"]
    slurm.cancel_orphans()
    assert cluster.cancelled == {"1", "4"}

    cluster.queue = None
    monkeypatch.setattr(slurm, "_STARTUP_WAIT_SECONDS", -1)
    with pytest.raises(InputError, match="cannot ask Slurm for earlier jobs: Unable to contact"):
        slurm.cancel_orphans()
