"""The Snakefile's view of a sweep. This is the only module that touches Snakemake's settings.

The head process reads the study and plans only the missing work. A cluster job parses the
Snakefile again, but is given the head's frozen run file in place of the study.
"""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger
from snakemake_interface_scheduler_plugins.registry import SchedulerPluginRegistry

from dmlsweep.errors import InputError
from dmlsweep.sweep import guard, slurm

if TYPE_CHECKING:
    from dmlsweep.sweep.cost import Cost
    from dmlsweep.sweep.plan import Plan

RUN_FILE = guard.STATE / "run.json"


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"dmlsweep: {error}")


class Session:
    # With -P, a file in the working directory cannot stand in for a module or a frozen plug-in.
    command = f"{shlex.quote(sys.executable)} -P -m dmlsweep job"
    run_file = str(RUN_FILE)

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._is_head = workflow.is_main_process
        if not self._is_head:
            results, name = Path(workflow.config["results"]), workflow.config["study"]["name"]
        else:
            from dmlsweep.sweep.study import Study

            default = Path("config.yaml")
            if not default.exists():
                default = Path(workflow.basedir) / default
            given = workflow.config_settings
            with _plain_errors():
                self._study = Study.load(given.configfiles or [default], given.config or {})
            results, name = self._study.results, self._study.settings.name
            # No hook of Snakemake's runs after its settings exist and before it builds the graph.
            workflow.execute = partial(self._execute, workflow.execute)
        self.cells = results / "cells"
        self.folder = results / name

    @cached_property
    def _plan(self) -> "Plan":
        from dmlsweep.sweep.plan import Plan

        machine = self._workflow.resource_settings
        return Plan(self._study, None if machine.nodes else machine.cores)

    def _execute(self, execute: Callable[..., Any], **arguments: Any) -> Any:
        executor = arguments["executor_plugin"]
        pretending = executor.common_settings.dryrun_exec
        with ExitStack() as stack:
            with _plain_errors():
                if executor.common_settings.touch_exec:
                    raise InputError("--touch is never needed: finished work is not run again")
                if not pretending:
                    stack.enter_context(guard.sole_sweep())
                    self._prepare(executor, arguments["executor_settings"])
                self._let_the_plan_decide()
            # The default scheduler starts a solver for each choice, where any choice will do.
            arguments["scheduler_plugin"] = SchedulerPluginRegistry().get_plugin("greedy")
            arguments["scheduler_settings"] = arguments["greedy_scheduler_settings"]
            if not pretending:
                logger.info(self._plan.summary())
            outcome = execute(**arguments)
        if pretending:
            logger.info(self._plan.summary())
        return outcome

    def _prepare(self, executor: Any, executor_settings: Any) -> None:
        from dmlsweep.sweep.store import write_json
        from dmlsweep.sweep.worker import HEAD_VARIABLE

        if executor.name == "slurm":
            prefix = executor_settings.jobname_prefix or ""
            if not prefix.startswith(slurm.JOB_PREFIX):
                executor_settings.jobname_prefix = f"{slurm.JOB_PREFIX}-{prefix}".rstrip("-")[:50]
            slurm.cancel_orphans()
            slurm.notice_ended_jobs()
        elif executor.common_settings.local_exec:
            os.environ[HEAD_VARIABLE] = str(os.getpid())
        self._plan.freeze()
        write_json(RUN_FILE, {"results": str(self._study.results), "study": self._plan.description})
        self._workflow.config_settings.configfiles = [RUN_FILE.absolute()]
        self._workflow.config_settings.config_args = []

    def _let_the_plan_decide(self) -> None:
        """Neither a stale lock, a half-finished job nor an edited rule may need a flag."""
        self._workflow.execution_settings.lock = False
        # One broken cell must not cost the others a night.
        self._workflow.execution_settings.keep_going = True
        graph = self._workflow.dag_settings
        graph.force_incomplete = True
        graph.rerun_triggers = frozenset({RerunTrigger.MTIME})
        if not self._plan.tables_are_current:
            damaged = [str(job.output) for job in self._plan.jobs if job.output.exists()]
            graph.forcerun = {*graph.forcerun, *damaged, "tables"}

    def missing_shards(self, wildcards: Any) -> list[Path]:
        return [job.output for job in self._plan.shards.values()] if self._is_head else []

    def missing_pilot(self, wildcards: Any) -> list[Path]:
        pilot = self._plan.pilots.get(wildcards.cell) if self._is_head else None
        return [pilot.output] if pilot else []

    def planned(self, wildcards: Any) -> int:
        return self._planned_counts[wildcards.cell]

    @cached_property
    def _planned_counts(self) -> dict[str, int]:
        study = self._plan.description if self._is_head else self._workflow.config["study"]
        cells = sorted(study["cells"], key=lambda cell: cell["planned"])
        return {cell["folder"]: cell["planned"] for cell in cells}

    def _cost(self, wildcards: Any) -> "Cost":
        if not wildcards.get("cell"):
            return self._plan.reduction
        if span := wildcards.get("span"):
            return self._plan.shards[wildcards.cell, span].cost
        return self._plan.pilots[wildcards.cell].cost

    # A running job has its resources already, and any answer will do.

    def runtime(self, wildcards: Any, attempt: int) -> int:
        return self._cost(wildcards).minutes_to_request(attempt) if self._is_head else 1

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        return self._cost(wildcards).mem_mb_to_request(attempt) if self._is_head else 1

    def priority(self, wildcards: Any) -> float:
        """Longest first, so that the cores finish together."""
        return self._cost(wildcards).seconds if self._is_head else 0
