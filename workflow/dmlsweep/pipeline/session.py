"""The rules' view of a sweep.

The head process reads the study and plans only the missing work. A cluster job parses the rules
again, but is given the head's frozen run file in place of the study, and imports little else.
"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmlsweep.sweep.scaffold import RUN_FILE

if TYPE_CHECKING:
    from dmlsweep.pipeline.head import Head
    from dmlsweep.sweep.study.cost import Cost


class Session:
    # With -P, a file in the working directory cannot stand in for a module or a frozen plug-in.
    command = f"{shlex.quote(sys.executable)} -P -m dmlsweep job"
    run_file = str(RUN_FILE)

    def __init__(self, workflow: Any) -> None:
        self._config = workflow.config
        self._head: Head | None = None
        if workflow.is_main_process:
            from dmlsweep.pipeline import head

            self._head = head.Head(workflow)
            self.folder = self._head.folder
        else:
            self.folder = Path(self._config["results"], self._config["study"]["name"])
        self.cells = self.folder.parent / "cells"

    def missing_shards(self, wildcards: Any) -> list[Path]:
        return [job.output for job in self._head.plan.shards.values()] if self._head else []

    def missing_pilot(self, wildcards: Any) -> list[Path]:
        pilot = self._head.plan.pilots.get(wildcards.cell) if self._head else None
        return [pilot.output] if pilot else []

    def figures(self) -> list[Path]:
        """For `snakemake --report`. As an output, their folder would be emptied by Snakemake."""
        if not self._head or self._head.is_executing:
            return []
        return sorted((self.folder / "figures").glob("*.png"))

    def planned(self, wildcards: Any) -> int:
        return (self._head.counts if self._head else self._config["counts"])[wildcards.cell]

    # A running job has its resources already, and any answer will do.

    def runtime(self, wildcards: Any, attempt: int) -> int:
        if not self._head:
            return 1
        size = self._head.request_size(wildcards, "time", attempt)
        return _cost(self._head, wildcards).minutes_to_request(size)

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        if not self._head:
            return 1
        size = self._head.request_size(wildcards, "memory", attempt)
        return _cost(self._head, wildcards).mem_mb_to_request(size)

    def priority(self, wildcards: Any) -> float:
        """Longest first, so that the cores finish together."""
        return _cost(self._head, wildcards).seconds if self._head else 0


def _cost(head: "Head", wildcards: Any) -> "Cost":
    if not wildcards.get("cell"):
        return head.plan.reduction
    if span := wildcards.get("span"):
        return head.plan.shards[wildcards.cell, span].cost
    return head.plan.pilots[wildcards.cell].cost
