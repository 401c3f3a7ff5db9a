"""Gives the Snakemake rules their paths, inputs and resources. The rules know it as `sweep`.

The rules are parsed in two kinds of process. The head, which the user started, reads the study and
plans only the missing work. Each cluster job parses them again, but has the head's run file as its
config. A job needs no plan, so this module imports head.py only in the head.
"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmlsweep.sweep.scaffold import RUN_FILE

if TYPE_CHECKING:
    from dmlsweep.pipeline.head import HeadProcess

# A job that is running has its resources already, so any answer will do there.
_ANY_AMOUNT = 1


class RuleContext:
    """Snakemake calls the methods that take `wildcards`, once for each job."""

    # With -P, a file in the working directory cannot stand in for a module or a frozen plug-in.
    command = f"{shlex.quote(sys.executable)} -P -m dmlsweep job"
    run_file = str(RUN_FILE)

    def __init__(self, workflow: Any) -> None:
        self._config = workflow.config
        self._head: HeadProcess | None = None
        if workflow.is_main_process:
            from dmlsweep.pipeline import head

            self._head = head.HeadProcess(workflow)
            self.folder = self._head.folder
        else:
            self.folder = Path(self._config["results"], self._config["study"]["name"])
        self.cells = self.folder.parent / "cells"

    def missing_shards(self, wildcards: Any) -> list[Path]:
        if self._head is None:
            return []
        return [job.output for job in self._head.plan.shards.values()]

    def missing_pilot(self, wildcards: Any) -> list[Path]:
        if self._head is None or wildcards.cell not in self._head.plan.pilots:
            return []
        return [self._head.plan.pilots[wildcards.cell].output]

    def figures(self) -> list[Path]:
        """The figures on disk, for `snakemake --report` to include.

        They cannot be a rule's output: Snakemake would empty their folder, the user's files too.
        """
        if self._head is None or self._head.is_executing:
            return []
        return sorted((self.folder / "figures").glob("*.png"))

    def planned(self, wildcards: Any) -> int:
        """The number of replications that the cell is to have, over all its shards."""
        counts = self._config["counts"] if self._head is None else self._head.counts
        return counts[wildcards.cell]

    def runtime(self, wildcards: Any, attempt: int) -> int:
        """The minutes to request."""
        if self._head is None:
            return _ANY_AMOUNT
        step = self._head.request_step(wildcards, "time", attempt)
        return self._head.job_cost(wildcards).minutes_to_request(step)

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        if self._head is None:
            return _ANY_AMOUNT
        step = self._head.request_step(wildcards, "memory", attempt)
        return self._head.job_cost(wildcards).mem_mb_to_request(step)

    def priority(self, wildcards: Any) -> float:
        """The longest jobs start first, so that the cores finish together."""
        if self._head is None:
            return 0
        return self._head.job_cost(wildcards).seconds
