import asyncio

import snakemake_executor_plugin_slurm as executor

from dmlsweep.sweep import slurm


def test_the_executor_hears_of_every_job_that_has_ended(monkeypatch):
    answers = [{"1": "RUNNING", "2": "PREEMPTED", "3": "CANCELLED by 7"}, None, {"4": "PENDING"}]

    async def query(command, logger):
        return answers.pop(0), 0.1

    monkeypatch.setattr(executor, "query_job_status", query)
    slurm.notice_ended_jobs()
    first, unanswered, last = (
        asyncio.run(executor.query_job_status("", None))[0] for _ in range(3)
    )
    assert first == {"1": "RUNNING", "2": "CANCELLED", "3": "CANCELLED"}
    assert unanswered is None
    assert (last["1"], last["4"]) == ("COMPLETED", "PENDING")
