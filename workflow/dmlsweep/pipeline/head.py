"""The process that plans a sweep and starts its jobs. Only this touches Snakemake's settings."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_scheduler_plugins.registry import SchedulerPluginRegistry

from dmlsweep import report
from dmlsweep.errors import InputError
from dmlsweep.pipeline import slurm
from dmlsweep.sweep.scaffold import RUN_FILE
from dmlsweep.sweep.store import clean, lock
from dmlsweep.sweep.store.cell_store import write_json
from dmlsweep.sweep.store.collect import planned_counts
from dmlsweep.sweep.study import precision
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import fork_server
from dmlsweep.sweep.worker.job import HEAD_VARIABLE

if TYPE_CHECKING:
    from dmlsweep.pipeline.slurm_executor import Shortages

_SCENARIOS_NAMED = 5
_DEFAULT_JOB_RATE = (100, 1)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"dmlsweep: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


class Head:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._shortages: Shortages | None = None
        self._is_guarded = self.is_executing = False
        default = Path("config.yaml")
        if not default.exists():
            default = Path(workflow.basedir) / default
        given = workflow.config_settings
        with _plain_errors():
            self.study = Study.load(given.configfiles or [default], given.config or {})
        self.folder = self.study.results / self.study.settings.name
        # No hook of Snakemake's runs after its settings exist and before it builds the graph.
        workflow.execute = partial(self._execute, workflow.execute)

    @cached_property
    def plan(self) -> Plan:
        machine = self._workflow.resource_settings
        cores = None if machine.nodes else machine.cores
        with _plain_errors():
            return Plan(self.study, cores, dry_run=not self._is_guarded)

    @cached_property
    def counts(self) -> dict[str, int]:
        return planned_counts(self.plan.description)

    def request_size(self, wildcards: Any, lack: str, attempt: int) -> int:
        """1, and one more for each time that the job ran short. Only Slurm says why a job ended."""
        return attempt if self._shortages is None else 1 + self._shortages[tuple(wildcards), lack]

    def _execute(self, execute: Callable[..., Any], **arguments: Any) -> Any:
        self.is_executing = True
        executor = arguments["executor_plugin"]
        with _plain_errors():
            if executor.common_settings.touch_exec:
                raise InputError("--touch is never needed: finished work is not run again")
            self._set_defaults(arguments)
            if executor.common_settings.dryrun_exec:
                return self._pretend(partial(execute, **arguments))
            with lock.sole_sweep(), lock.writing_to(self.study.results):
                self._is_guarded = True
                if executor.name == "slurm":
                    self._use_slurm(arguments)
                elif executor.common_settings.local_exec:
                    os.environ[HEAD_VARIABLE] = str(os.getpid())
                    execute = partial(self._execute_here, execute)
                self._discard_outdated_report()
                try:
                    return self._run(partial(execute, **arguments))
                except WorkflowError:
                    self._discard_outdated_report()
                    logger.error(
                        "Finished work is kept, and the same command resumes. `dmlsweep status`"
                        " lists the errors, and `dmlsweep report` draws what there is."
                    )
                    raise

    def _execute_here(self, execute: Callable[..., Any], **arguments: Any) -> Any:
        with fork_server.serving([job.cell for job in self.plan.jobs]):
            return execute(**arguments)

    def _set_defaults(self, arguments: dict[str, Any]) -> None:
        """Neither a stale lock, a half-finished job nor an edited rule may need a flag."""
        self._workflow.execution_settings.lock = False
        # One broken cell must not cost the others a night.
        self._workflow.execution_settings.keep_going = True
        graph = self._workflow.dag_settings
        graph.force_incomplete = True
        if graph.rerun_triggers == RerunTrigger.all() and not _typed("--rerun-triggers"):
            graph.rerun_triggers = frozenset({RerunTrigger.MTIME})
        # The default scheduler starts a solver for each choice, where any choice will do.
        if arguments["scheduler_plugin"].name == "ilp" and not _typed("--scheduler"):
            arguments["scheduler_plugin"] = SchedulerPluginRegistry().get_plugin("greedy")
            arguments["scheduler_settings"] = arguments["greedy_scheduler_settings"]
        # Under a rate limit, each finished job leaves a timer that wakes the scheduler every
        # second for good, and a long sweep's head ends up busy. The default limit is never met.
        scheduling = self._workflow.scheduling_settings
        rate = scheduling.max_jobs_per_timespan
        usual = rate is not None and (rate.max_jobs, rate.timespan) == _DEFAULT_JOB_RATE
        if usual and not _typed("--max-jobs-per-timespan"):
            scheduling.max_jobs_per_timespan = None

    def _use_slurm(self, arguments: dict[str, Any]) -> None:
        from dmlsweep.pipeline.slurm_executor import Executor

        settings = arguments["executor_settings"]
        settings.jobname_prefix = settings.jobname_prefix or slurm.JOB_PREFIX
        self._shortages = Executor.shortages
        arguments["executor_plugin"] = replace(arguments["executor_plugin"], executor=Executor)
        slurm.cancel_orphans()

    def _pretend(self, execute: Callable[[], Any]) -> Any:
        self._force_what_is_outdated()
        graph = self._workflow.dag_settings
        if not graph.targets and not report.is_current(self.folder):
            graph.forcerun = {*graph.forcerun, "report"}
        outcome = execute()
        logger.info(self.plan.summary())
        if precision.settle(self.study).undecided:
            most = sum(entry.cap for entry in self.study.entries)
            logger.info(f"  precision:          later rounds may take the total to {most:,}")
        return outcome

    def _run(self, execute: Callable[[], Any]) -> Any:
        self.study.check_stored()
        standing = self._plan_again()
        while standing.undecided:
            before = self.counts
            failure = self._run_round(execute)
            standing = self._plan_again()
            if self.counts == before:
                if failure:
                    raise failure
                break
        self._freeze()
        self._force_what_is_outdated()
        outcome = execute()
        if capped := standing.capped:
            more = "; ..." if len(capped) > _SCENARIOS_NAMED else ""
            logger.warning(
                f"Warning: {len(capped):,} scenarios reached the cap on replications short of the"
                f" precision: {'; '.join(capped[:_SCENARIOS_NAMED])}{more}"
            )
        return outcome

    def _run_round(self, execute: Callable[[], Any]) -> WorkflowError | None:
        """Run the planned replications alone. A failed job is returned, and a stop is raised."""
        self._freeze()
        workflow = self._workflow
        graph, execution = workflow.dag_settings, workflow.execution_settings
        workflow.dag_settings = replace(graph, targets={"replications"}, forcerun=self._damaged())
        workflow.execution_settings = replace(execution, no_hooks=True)
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            execute()
        except WorkflowError as failure:
            jobs = workflow.scheduler
            if not jobs or not jobs.failed or jobs.running or jobs.open_jobs or jobs._user_kill:
                raise
            return failure
        finally:
            signal.signal(signal.SIGTERM, on_termination)
            workflow.dag_settings, workflow.execution_settings = graph, execution
        return None

    def _plan_again(self) -> precision.Standing:
        for name in ("plan", "counts"):
            self.__dict__.pop(name, None)
        return precision.settle(self.study)

    def _freeze(self) -> None:
        """Write down what the jobs will read."""
        clean.record_use(self.study)
        self.plan.freeze()
        run = {"study": self.plan.description, "counts": self.counts}
        write_json(RUN_FILE, {"results": str(self.study.results), **run})
        self._workflow.config_settings.configfiles = [RUN_FILE.absolute()]
        self._workflow.config_settings.config_args = []
        logger.info(self.plan.summary())

    def _discard_outdated_report(self) -> None:
        """By its content: the clocks of two nodes may disagree on which file is newer."""
        if not report.is_current(self.folder):
            report.discard(self.folder)

    def _damaged(self) -> set[str]:
        return {str(job.output) for job in self.plan.jobs if job.output.exists()}

    def _force_what_is_outdated(self) -> None:
        if not self.plan.tables_are_current or report.summary_is_damaged(self.folder):
            graph = self._workflow.dag_settings
            graph.forcerun = {*graph.forcerun, *self._damaged(), "tables"}


def _typed(flag: str) -> bool:
    """Snakemake's settings do not tell a flag's default from the same value typed."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(flag, dest="value", nargs="*")
    return parser.parse_known_args()[0].value is not None
