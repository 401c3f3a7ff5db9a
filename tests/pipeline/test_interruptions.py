"""A local sweep that is disturbed resumes by the same command, with the same numbers."""

import os
import signal

from sweep_project import has_ended, wait_for


def start_held(project):
    project.hold()
    run = project.start_tables()
    return run, project.held_workers()[0]


def resume(project, worker, at_least, redone):
    wait_for(lambda: has_ended(worker["pid"]) and has_ended(worker["supervisor"]))
    saved = project.saved()
    assert at_least <= len(saved) < 8
    project.release()
    project.start_tables().finish()
    project.assert_recovered(saved, redone)


def test_ctrl_c_loses_no_finished_replication(project):
    # With two jobs, they are forks of a server.
    project.edit(replications=16, shard_size=8)
    run, worker = start_held(project)
    run.signal_group(signal.SIGINT)
    run.finish(succeeds=False)
    resume(project, worker, at_least=4, redone=0)


def test_kill_of_the_process_group(project):
    run, worker = start_held(project)
    run.signal_group(signal.SIGKILL)
    run.finish(succeeds=False)
    resume(project, worker, at_least=3, redone=1)


def test_a_hanging_replication_ends_once_snakemake_alone_is_killed(project):
    project.edit(replications=16, shard_size=8)
    run, worker = start_held(project)
    os.kill(run.process.pid, signal.SIGKILL)
    run.finish(succeeds=False)
    resume(project, worker, at_least=4, redone=0)


def test_a_write_that_runs_out_of_space(project):
    (project.folder / "full").touch()
    assert "could not write" in project.start_tables().finish(succeeds=False)
    saved = project.saved()
    assert 3 <= len(saved) < 8
    assert not list(project.results.rglob("*.tmp"))
    (project.folder / "full").unlink()
    project.start_tables().finish()
    project.assert_recovered(saved, redone=8 - len(saved))


def test_a_second_sweep_is_refused_and_a_dry_run_is_not(project):
    run, _ = start_held(project)
    refusal = project.start_tables().finish(succeeds=False)
    assert f"already running in this folder (process {run.process.pid}" in refusal
    assert "Traceback" not in refusal
    assert "replications left:" in project.start("snakemake", "-n").finish()
    project.release()
    run.finish()
    project.assert_recovered(project.saved(), redone=0)


def test_a_truncated_and_a_deleted_shard_are_rebuilt_without_computing(project):
    project.edit(shard_size=3)
    project.run_here()
    truncated, _, deleted = sorted(project.results.glob("cells/*/*.parquet"))
    sizes = truncated.stat().st_size, deleted.stat().st_size
    os.truncate(truncated, sizes[0] // 2)
    deleted.unlink()
    project.start_tables().finish()
    assert (truncated.stat().st_size, deleted.stat().st_size) == sizes
    project.assert_recovered(project.saved(), redone=0)


def test_edits_do_not_reach_the_jobs_that_wait(project):
    project.edit(replications=12, shard_size=6)
    before = project.undisturbed()
    run, _ = start_held(project)
    project.edit_probe("SHIFT = 0.0", "SHIFT = 100.0")
    project.edit(seed=8)
    project.release()
    run.finish()
    assert project.numbers() == before
