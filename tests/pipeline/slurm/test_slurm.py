"""`snakemake --profile slurm` ends with the numbers of an undisturbed local run.

The scenarios run at the same time, each in a thread, and a test checks what each has left.
"""

import os
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest
from sweep_project import has_ended, wait_for
from test_tutorial import write_tutorial

pytestmark = pytest.mark.slurm

OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", "15"))


def start_held(site, target="tables", *flags):
    """Start a sweep, and wait until each of two nodes is in the middle of a shard."""
    site.project.hold()
    run = site.start(target, *flags)
    workers = site.project.held_workers(2)
    assert sorted(worker["node"] for worker in workers) == sorted(site.nodes)
    return run, workers


def clean_run(site):
    site.project.edit(name="Bob's study; (1)", results="my results")
    site.edit_profile({"resources": {"runtime": 9, "mem_mb": 1500}})
    run, workers = start_held(site, "all")
    site.project.release()
    run.finish()
    return workers


@pytest.mark.parametrize("scenario", [clean_run])
def test_a_clean_run_across_two_nodes(finished):
    site, workers = finished
    site.project.assert_recovered(site.project.saved(), redone=0)
    assert (site.project.output / "report.html").exists()
    assert {worker["threads"] for worker in workers} == {min(2, os.cpu_count())}
    # Two shards, the tables and the figures, each cut down to the site's limits.
    assert site.jobs("%T", "%l", "%m") == [("COMPLETED", "9:00", "1500M")] * 4
    assert len(list(site.project.results.rglob("*.log"))) == 4


def disturbed(site, disturb):
    run, (victim, _) = start_held(site)
    disturb(site, victim)
    wait_for(lambda: has_ended(victim["supervisor"]))
    saved = site.project.saved()
    site.project.release()
    run.finish()
    return victim["job"], saved


def cancelled(site):
    return disturbed(site, lambda site, victim: site.slurm("scancel", victim["job"]))


def timed_out(site):
    def shorten(site, victim):
        site.slurm("scontrol", "update", f"JobId={victim['job']}", "TimeLimit=1")

    return disturbed(site, shorten)


def preempted(site):
    def push_out(site, victim):
        site.add_partition("urgent", "PriorityTier=9")
        site.slurm("sbatch", "-p", "urgent", "-w", victim["node"], "-c", "2", "--wrap", "true")

    return disturbed(site, push_out)


def node_killed(site):
    def kill_node(site, victim):
        daemon = int((site.sandbox / f"pids/slurmd-{victim['node']}").read_text().split()[0])
        job = [
            process
            for process in psutil.process_iter(["cwd", "environ"])
            if process.info["cwd"] == str(site.project.folder)
            and (process.info["environ"] or {}).get("SLURM_JOB_ID") == victim["job"]
        ]
        steps = [each.ppid() for each in job if each.parent().name() == "slurmstepd"]
        for pid in (daemon, *steps, *(process.pid for process in job)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    return disturbed(site, kill_node)


@pytest.mark.parametrize(
    ("scenario", "state"),
    [
        (cancelled, "CANCELLED"),
        (preempted, "PREEMPTED"),
        (node_killed, "NODE_FAIL"),
        (timed_out, "TIMEOUT"),
    ],
)
def test_a_lost_job_is_retried_with_more_time_only_after_a_time_out(finished, state):
    site, (lost, saved) = finished
    assert len(saved) >= 6
    site.project.assert_recovered(saved, redone=1)
    jobs = site.jobs("%i", "%T", "%l", "%m")
    assert [job[1] for job in jobs] == [state if job[0] == lost else "COMPLETED" for job in jobs]
    first, retry = next(job for job in jobs if job[0] != lost), jobs[2]
    growth = int(retry[2].removesuffix(":00")) / int(first[2].removesuffix(":00"))
    assert round(growth) == (2 if state == "TIMEOUT" else 1)
    assert retry[3] == first[3]


def outage(site):
    run, (victim, _) = start_held(site)
    site.precede('echo "error: Unable to contact slurm controller (connect failure)" >&2; exit 1')
    site.slurm("scancel", victim["job"])
    wait_for(lambda: has_ended(victim["supervisor"]))
    saved = site.project.saved()
    site.project.release()
    time.sleep(OUTAGE_SECONDS)
    wait_for(lambda: "Slurm does not answer" in run.log.read_text())
    # Listings come back first, so that the retry meets a failing sbatch.
    site.precede("", ["squeue"])
    wait_for(lambda: "Slurm refuses new jobs" in run.log.read_text())
    site.precede("")
    return saved, run.finish()


@pytest.mark.parametrize("scenario", [outage])
def test_a_sweep_ends_after_its_commands_have_failed_while_a_job_was_lost(finished):
    site, (saved, log) = finished
    site.project.assert_recovered(saved, redone=1)
    assert sorted(site.jobs("%T")) == [("CANCELLED",)] + [("COMPLETED",)] * 3
    assert log.count("Trying to restart job") == 1


def submit_limit(site):
    site.slurm("sacctmgr", "-i", "add", "qos", "single", "MaxSubmitJobsPerUser=1")
    site.slurm("sacctmgr", "-i", "modify", "account", "sandbox", "set", "qos+=single")
    return site.start("tables", "--retries", "0", "--slurm-qos", "single").finish()


@pytest.mark.parametrize("scenario", [submit_limit])
def test_a_submit_limit_below_jobs_costs_no_retry_and_raises_no_request(finished):
    site, log = finished
    assert "QOSMaxSubmitJobPerUserLimit" in log
    site.project.assert_recovered(site.project.saved(), redone=0)
    first, second, _ = site.jobs("%T", "%l", "%m")
    assert first == second


def wrong_partition(site):
    flags = ("--set-resources", "shard:slurm_partition=absent")
    return site.start("tables", *flags).finish(succeeds=False)


@pytest.mark.parametrize("scenario", [wrong_partition])
def test_a_request_that_slurm_will_never_take_fails_at_once(finished):
    _, log = finished
    assert "invalid partition specified: absent" in log
    assert "Trying to restart" not in log


def never_listed(site):
    site.project.edit(replications=8)
    site.precede("exit 0", ["squeue", "sacct"])
    site.start().finish()


@pytest.mark.parametrize("scenario", [never_listed])
def test_a_sweep_ends_although_no_listing_shows_its_jobs(finished):
    site, _ = finished
    site.project.assert_recovered(site.project.saved(), redone=0)
    assert len(site.jobs("%T")) == 2


def interrupted(site):
    run, workers = start_held(site)
    run.signal_group(signal.SIGINT)
    run.finish(succeeds=False)
    wait_for(lambda: all(has_ended(worker["supervisor"]) for worker in workers))
    wait_for(lambda: ("COMPLETING",) not in site.jobs("%T"))


@pytest.mark.parametrize("scenario", [interrupted])
def test_ctrl_c_cancels_the_jobs_and_they_save(finished):
    site, _ = finished
    assert site.jobs("%T") == [("CANCELLED",)] * 2
    assert len(site.project.saved()) >= 6


def head_killed(site):
    # Root sees hidden partitions, so this hides the jobs as such a partition would from a user.
    site.precede('case " $* " in *" --all "*) ;; *) exit 0 ;; esac', ["squeue"])
    site.project.environment["SQUEUE_PARTITION"] = "main"
    run, _ = start_held(site, "tables", "--slurm-jobname-prefix", "mine")
    run.signal_group(signal.SIGKILL)
    run.finish(succeeds=False)
    assert site.jobs("%T") == [("RUNNING",)] * 2
    saved = site.project.saved()
    again = site.start()
    wait_for(lambda: "replications left" in again.log.read_text())
    site.project.release()
    again.finish()
    return saved


@pytest.mark.parametrize("scenario", [head_killed])
def test_the_same_command_takes_over_from_a_killed_head(finished):
    site, saved = finished
    assert len(saved) >= 6
    site.project.assert_recovered(saved, redone=2)
    jobs = site.jobs("%T")
    assert jobs[:2] == [("CANCELLED",)] * 2
    assert site.jobs("%j")[0][0].startswith("mine_")
    assert set(jobs[2:]) == {("COMPLETED",)}


def edited_in_the_queue(site):
    project = site.project
    project.use_documented_examples()
    project.edit(replications=4)
    originals = {path: path.read_text() for path in project.folder.glob("*.py")}
    site.slurm("scontrol", "update", f"PartitionName={site.partition}", "State=DOWN")
    run = site.start()
    wait_for(lambda: site.jobs("%T") == [("PENDING",)] * 3 or run.process.poll() is not None)
    (project.folder / "config.yaml").write_text("scenarios: [half typed")
    for path in originals:
        path.write_text("raise RuntimeError('a later version')\n")
    site.slurm("scontrol", "update", f"PartitionName={site.partition}", "State=UP")
    run.finish()
    for path, text in originals.items():
        path.write_text(text)


@pytest.mark.parametrize("scenario", [edited_in_the_queue])
def test_the_documented_plugins_run_as_they_were_when_submitted(finished):
    site, _ = finished
    assert {row["status"] for row in site.project.rows()} == {"ok"}
    assert site.project.numbers() == site.project.undisturbed()
    assert {state for (state,) in site.jobs("%T")} == {"COMPLETED"}


def tutorial(site):
    project = site.project
    write_tutorial(project.folder)
    study = ("--configfile", "ridge.yaml")
    log = site.start("tables", *study).finish()
    project.start_tables(*study, "--config", "results=local").finish()
    return log


@pytest.mark.skipif(shutil.which("Rscript") is None, reason="needs R")
@pytest.mark.parametrize("scenario", [tutorial])
def test_the_tutorial_reaches_its_precision_with_the_numbers_of_a_local_run(finished):
    site, log = finished
    on_slurm, local = (
        pq.read_table(site.project.folder / results / "ridge/replications.parquet")
        for results in ("results", "local")
    )
    assert on_slurm.drop_columns("seconds").equals(local.drop_columns("seconds"))
    assert set(on_slurm["status"].to_pylist()) == {"ok"}
    assert max(on_slurm["replication"].to_pylist()) >= 100
    assert log.count("SLURM run ID") >= 3
