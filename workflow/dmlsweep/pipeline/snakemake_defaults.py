"""Changes Snakemake's defaults to those that suit a sweep, so that a plain `snakemake` is enough.

Resuming must need no flag, whether the last run left a stale lock or a half-finished job, or a rule
has been edited since. A Snakefile has no public way to set these, so this writes to Snakemake's
internal settings.
"""

import argparse
from typing import Any

from snakemake.settings.enums import RerunTrigger
from snakemake_interface_scheduler_plugins.registry import SchedulerPluginRegistry

# Snakemake's default for --max-jobs-per-timespan: 100 jobs in 1 second.
_DEFAULT_JOB_RATE = (100, 1)


def apply(workflow: Any, arguments: dict[str, Any]) -> None:
    """Change the workflow's settings, and the `arguments` of its `execute`, in place."""
    # The sweep has a lock of its own, which a killed process cannot leave behind.
    workflow.execution_settings.lock = False
    # One broken cell must not cost the others a night.
    workflow.execution_settings.keep_going = True

    dag = workflow.dag_settings
    dag.force_incomplete = True
    # The plan knows from the store's contents what is out of date.
    if dag.rerun_triggers == RerunTrigger.all() and not _is_on_command_line("--rerun-triggers"):
        dag.rerun_triggers = frozenset({RerunTrigger.MTIME})

    # The default scheduler starts a solver for each choice, where any choice will do.
    if arguments["scheduler_plugin"].name == "ilp" and not _is_on_command_line("--scheduler"):
        arguments["scheduler_plugin"] = SchedulerPluginRegistry().get_plugin("greedy")
        arguments["scheduler_settings"] = arguments["greedy_scheduler_settings"]

    # Under a rate limit, each finished job leaves a timer that wakes the scheduler every second
    # for good, and a long sweep's head ends up busy. A sweep never reaches the default limit.
    scheduling = workflow.scheduling_settings
    rate = scheduling.max_jobs_per_timespan
    is_default_rate = rate is not None and (rate.max_jobs, rate.timespan) == _DEFAULT_JOB_RATE
    if is_default_rate and not _is_on_command_line("--max-jobs-per-timespan"):
        scheduling.max_jobs_per_timespan = None


def _is_on_command_line(flag: str) -> bool:
    """Snakemake's settings do not tell a flag's default from the same value typed by the user."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(flag, dest="value", nargs="*")
    return parser.parse_known_args()[0].value is not None
