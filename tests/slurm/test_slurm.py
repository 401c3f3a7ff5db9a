"""`snakemake --profile slurm` ends with the numbers of an undisturbed local run.

Each scenario runs in a thread of its own, beside the others, and its test checks what it left.
"""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from sweep_project import has_ended, wait_for

pytestmark = pytest.mark.slurm


def start_held(site, target="tables"):
    """Start a sweep, and wait until each of two nodes is in the middle of a shard."""
    site.project.hold()
    run = site.start(target)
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
    wait_for(lambda: has_ended(victim["pid"]))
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
def test_a_lost_job_is_retried_with_more_time_and_memory(finished, state):
    site, (lost, saved) = finished
    assert len(saved) >= 6
    site.project.assert_recovered(saved, redone=1)
    jobs = site.jobs("%i", "%T", "%l", "%m")
    assert [job[1] for job in jobs] == [state if job[0] == lost else "COMPLETED" for job in jobs]
    first, retry = next(job for job in jobs if job[0] != lost), jobs[2]
    assert int(retry[2].removesuffix(":00")) >= 2 * int(first[2].removesuffix(":00")) - 1
    assert int(retry[3].removesuffix("M")) > int(first[3].removesuffix("M"))


def head_killed(site):
    run, _ = start_held(site)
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
