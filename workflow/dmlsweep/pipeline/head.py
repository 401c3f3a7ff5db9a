"""The head: the Snakemake process that the user started, which plans a sweep and starts its jobs.

Snakemake builds one graph of jobs and runs it once. A sweep needs more, so the head wraps
Snakemake's `Workflow.execute`. Around the real one it:

1. locks the folder, and cancels any Slurm jobs that a killed head left behind;
2. plans the work that the store lacks, and writes down what the jobs will read, so that later
   edits to the study cannot reach them;
3. if the study has a target precision, runs rounds of replications until it is met;
4. runs the user's targets, which by default are the tables and the report.
"""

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
from snakemake_interface_common.exceptions import WorkflowError

from dmlsweep import report
from dmlsweep.errors import InputError
from dmlsweep.pipeline import slurm, snakemake_defaults
from dmlsweep.sweep.scaffold import RUN_FILE
from dmlsweep.sweep.store import clean, lock
from dmlsweep.sweep.store.cell_store import write_json
from dmlsweep.sweep.store.collect import planned_counts
from dmlsweep.sweep.study import precision
from dmlsweep.sweep.study.cost import Cost
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.plan import Plan
from dmlsweep.sweep.worker import fork_server
from dmlsweep.sweep.worker.job import HEAD_VARIABLE

if TYPE_CHECKING:
    from dmlsweep.pipeline.slurm_executor import Shortages

# A warning names at most this many scenarios.
_MAX_SCENARIOS_NAMED = 5


@contextmanager
def _exit_without_traceback() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"dmlsweep: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


class HeadProcess:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        # Kept by the Slurm executor, if that is in use.
        self._shortages: Shortages | None = None
        self._holds_lock = False
        # This stays false where Snakemake only inspects the rules, as for --report.
        self.is_executing = False

        default_study = Path("config.yaml")
        if not default_study.exists():
            default_study = Path(workflow.basedir) / default_study
        config = workflow.config_settings
        with _exit_without_traceback():
            self.study = Study.load(config.configfiles or [default_study], config.config or {})
        self.folder = self.study.results / self.study.settings.name
        # No hook of Snakemake's runs after its settings exist and before it builds the graph.
        workflow.execute = partial(self._execute, workflow.execute)

    @cached_property
    def plan(self) -> Plan:
        resources = self._workflow.resource_settings
        local_cores = None if resources.nodes else resources.cores
        with _exit_without_traceback():
            return Plan(self.study, local_cores, dry_run=not self._holds_lock)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The planned number of replications, by the name of each cell's folder."""
        return planned_counts(self.plan.description)

    def job_cost(self, wildcards: Any) -> Cost:
        """The expected cost of a job. Its wildcards tell a shard from a pilot or the report."""
        if not wildcards.get("cell"):
            return self.plan.reduction_cost
        if not wildcards.get("span"):
            return self.plan.pilots[wildcards.cell].cost
        return self.plan.shards[wildcards.cell, wildcards.span].cost

    def request_step(self, wildcards: Any, resource: str, attempt: int) -> int:
        """Return 1 for a job's first request of "time" or "memory", and 1 more for each raise.

        On Slurm a request is raised only after the job ran short of that resource. Other executors
        do not say why a job ended, so every retry raises it.
        """
        if self._shortages is None:
            return attempt
        return 1 + self._shortages[tuple(wildcards), resource]

    def _execute(self, execute: Callable[..., Any], **arguments: Any) -> Any:
        """Stand in for `Workflow.execute`, the original of which is `execute`."""
        self.is_executing = True
        executor = arguments["executor_plugin"]
        with _exit_without_traceback():
            if executor.common_settings.touch_exec:
                raise InputError("--touch is never needed: finished work is not run again")
            snakemake_defaults.apply(self._workflow, arguments)
            if executor.common_settings.dryrun_exec:
                return self._dry_run(partial(execute, **arguments))
            with lock.sole_sweep(), lock.writing_to(self.study.results):
                self._holds_lock = True
                if executor.name == "slurm":
                    self._use_slurm(arguments)
                elif executor.common_settings.local_exec:
                    os.environ[HEAD_VARIABLE] = str(os.getpid())
                    execute = partial(self._execute_with_fork_server, execute)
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

    def _execute_with_fork_server(self, execute: Callable[..., Any], **arguments: Any) -> Any:
        with fork_server.serving([job.cell for job in self.plan.jobs]):
            return execute(**arguments)

    def _use_slurm(self, arguments: dict[str, Any]) -> None:
        from dmlsweep.pipeline.slurm_executor import SlurmExecutor

        settings = arguments["executor_settings"]
        settings.jobname_prefix = settings.jobname_prefix or slurm.JOB_PREFIX
        self._shortages = SlurmExecutor.shortages
        arguments["executor_plugin"] = replace(arguments["executor_plugin"], executor=SlurmExecutor)
        slurm.cancel_orphans()

    def _dry_run(self, execute: Callable[[], Any]) -> Any:
        self._force_outdated_tables()
        dag = self._workflow.dag_settings
        # A real run would delete an outdated report, which a dry run must not.
        if not dag.targets and not report.is_current(self.folder):
            dag.forcerun = {*dag.forcerun, "report"}
        outcome = execute()
        logger.info(self.plan.summary())
        if precision.set_planned_counts(self.study).undecided:
            most = sum(entry.cap for entry in self.study.entries)
            logger.info(f"  precision:          later rounds may take the total to {most:,}")
        return outcome

    def _run(self, execute: Callable[[], Any]) -> Any:
        """Run the rounds that a target precision calls for, and then the user's targets."""
        self.study.check_stored()
        standing = self._replan()
        while standing.undecided:
            counts_before = self.counts
            failure = self._run_round(execute)
            standing = self._replan()
            # While the counts still grow, a broken cell does not stop the rounds of the others.
            if self.counts == counts_before:
                if failure:
                    raise failure
                break
        self._freeze_plan()
        self._force_outdated_tables()
        outcome = execute()
        if standing.capped:
            _warn_of_capped_scenarios(standing.capped)
        return outcome

    def _run_round(self, execute: Callable[[], Any]) -> WorkflowError | None:
        """Run only the planned replications, without the tables or the user's hooks.

        If jobs failed, return Snakemake's error. Any other error, or an interruption, is raised.
        """
        self._freeze_plan()
        workflow = self._workflow
        dag = workflow.dag_settings
        execution = workflow.execution_settings
        workflow.dag_settings = replace(
            dag, targets={"replications"}, forcerun=self._outputs_to_replace()
        )
        workflow.execution_settings = replace(execution, no_hooks=True)
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            execute()
        except WorkflowError as failure:
            if not _ended_with_failed_jobs(workflow.scheduler):
                raise
            return failure
        finally:
            # The round's scheduler leaves its handler installed.
            signal.signal(signal.SIGTERM, on_termination)
            workflow.dag_settings = dag
            workflow.execution_settings = execution
        return None

    def _replan(self) -> precision.UnmetTargets:
        """Update each scenario's count of replications from the store, and drop the cached plan."""
        for name in ("plan", "counts"):
            self.__dict__.pop(name, None)
        return precision.set_planned_counts(self.study)

    def _freeze_plan(self) -> None:
        """Write down what the jobs will read, and give them that in place of the study."""
        clean.record_use(self.study)
        self.plan.freeze()
        write_json(
            RUN_FILE,
            {
                "results": str(self.study.results),
                "study": self.plan.description,
                "counts": self.counts,
            },
        )
        self._workflow.config_settings.configfiles = [RUN_FILE.absolute()]
        self._workflow.config_settings.config_args = []
        logger.info(self.plan.summary())

    def _discard_outdated_report(self) -> None:
        """Judge by content, as the clocks of two nodes may disagree on which file is newer."""
        if not report.is_current(self.folder):
            report.discard(self.folder)

    def _outputs_to_replace(self) -> set[str]:
        """Planned jobs' outputs that exist but are unusable, which Snakemake would take as done."""
        return {str(job.output) for job in self.plan.jobs if job.output.exists()}

    def _force_outdated_tables(self) -> None:
        if not self.plan.tables_are_current or report.summary_is_damaged(self.folder):
            dag = self._workflow.dag_settings
            dag.forcerun = {*dag.forcerun, *self._outputs_to_replace(), "tables"}


def _ended_with_failed_jobs(scheduler: Any) -> bool:
    """Whether Snakemake ran every job that it could, uninterrupted, and some of them failed."""
    if not scheduler or not scheduler.failed:
        return False
    return not (scheduler.running or scheduler.open_jobs or scheduler._user_kill)


def _warn_of_capped_scenarios(scenarios: list[str]) -> None:
    named = "; ".join(scenarios[:_MAX_SCENARIOS_NAMED])
    if len(scenarios) > _MAX_SCENARIOS_NAMED:
        named += "; ..."
    logger.warning(
        f"Warning: {len(scenarios):,} scenarios reached the cap on replications short of the"
        f" precision: {named}"
    )
