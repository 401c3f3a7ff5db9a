"""The jobs that a study still needs, given what the store holds.

A *cell* is one estimator in one scenario, and a *span* is a range of its replications. A job
computes one span and writes it as one file, a *shard*; until then it saves *progress files*. A cell
that tunes once for all its replications first needs a job of its own for that, the *pilot*.

Each gap between a cell's finished shards is cut into new shards of about equal work. The work is
judged by the cell's measured times, or by the cost model until it has some.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store import collect
from dmlsweep.sweep.store.cell_store import CellStore, StoredSpan
from dmlsweep.sweep.store.rows import Rows, durations
from dmlsweep.sweep.study.cost import Cost, reduction_cost
from dmlsweep.sweep.study.expanded_study import StudyCell
from dmlsweep.sweep.study.grid import Study
from dmlsweep.sweep.study.user_files import freeze_table
from dmlsweep.sweep.worker import audit
from dmlsweep.sweep.worker.replication import pilot_size

# Snakemake holds the graph of all jobs in memory.
MAX_JOBS = 100_000
# The length of a job on a cluster, where each one waits in a queue.
SHARD_MINUTES = 20
# On one machine, shards are cut small enough for the cores to finish together.
_SHARDS_PER_CORE = 4
# Starting a job costs about a second, which is to stay a small part of it.
_MIN_LOCAL_SHARD_SECONDS = 20
# Storing a row takes about this long, however quick its fit.
_MIN_REPLICATION_SECONDS = 1e-4


def measured_seconds(cell: Cell, stored: StoredSpan) -> float | None:
    """How long a replication has taken on average, if any has run."""
    # A user's code may wait for a disk or a program, so its wall time counts. Built-in code waits
    # only when the machine is busy, which the next one may not be, so its CPU time counts.
    by_file = [durations(file.rows, include_waiting=cell.uses_user_files) for file in stored.files]
    if not any(len(times) for times in by_file):
        return None
    # A job's first replication also pays for loading and compiling, so it is a last resort.
    seconds = np.concatenate([times[1:] for times in by_file])
    if not len(seconds):
        seconds = np.concatenate(by_file)
    return max(float(seconds.mean()), _MIN_REPLICATION_SECONDS)


class Job(NamedTuple):
    cell: Cell
    output: Path
    # The number that it has to compute, which for a pilot is 0.
    replications: int
    cost: Cost


class _Gap(NamedTuple):
    """A span without a shard."""

    entry: StudyCell
    span: range
    # Those of its replications that are in no progress file either.
    missing: Sequence[int]
    replication_cost: Cost


class Plan:
    """The pilots and shards that a study lacks. `freeze` writes down what their jobs will read.

    `cores` is the size of this machine if all jobs run on it, and None on a cluster. After an
    upgrade, a few stored replications are computed again, to see whether the stored ones still
    hold. The outcome of that replay is written to the store, except in a dry run.
    """

    def __init__(self, study: Study, cores: int | None = None, dry_run: bool = False) -> None:
        self.study = study
        self._replay_budget = audit.ReplayBudget(read_only=dry_run)
        study.check_stored(self._replay_budget)
        self.description = study.description()
        # The cost of the job that collects the tables, and of the one that writes the report.
        self.reduction_cost = reduction_cost(len(study.entries), study.total_replications)
        # By the cell's folder.
        self.pilots: dict[str, Job] = {}
        # By the cell's folder and the span's name.
        self.shards: dict[tuple[str, str], Job] = {}
        self._entry_by_folder = {entry.cell.folder: entry for entry in study.entries}
        # Shards with rows to be run again, as after `retry`. Their other rows must survive.
        self._partial_shards: dict[Path, tuple[CellStore, range]] = {}
        # A cache of `provenance.installed_versions`.
        self._installed: dict[frozenset[str], dict[str, str]] = {}

        checksums = {}
        gaps = []
        for folder, planned in collect.planned_counts(self.description).items():
            entry = self._entry_by_folder[folder]
            stored = study.store(entry).read_span(range(planned))
            checksums[folder] = [shard.checksum for shard in stored.shards]
            if stored.gaps:
                gaps += self._plan_unfinished_cell(entry, stored)
            # A plug-in's library may be the estimator itself, so even a finished cell is checked.
            # Other cells are checked by the jobs that add to them.
            if entry.cell.snapshots and stored.files:
                self._check_versions(entry, audit.rows_to_replay(stored.files))

        seconds_left = sum(gap.replication_cost.seconds * len(gap.missing) for gap in gaps)
        shard_seconds = self._shard_seconds(seconds_left, cores)
        for gap in gaps:
            self._add_shards(gap, shard_seconds)
        self.tables_are_current = not gaps and collect.is_current(
            study.results, self.description, checksums
        )

    @property
    def jobs(self) -> list[Job]:
        return [*self.pilots.values(), *self.shards.values()]

    def freeze(self) -> None:
        """Write down each cell and copy its tables, and move partial shards out of the way."""
        originals = {}
        for entry in self._entry_by_folder.values():
            for parameter, path in entry.cell.files.items():
                originals[entry.cell.parameters[parameter]] = Path(path)
        for content_name, original in originals.items():
            freeze_table(original, self.study.results / "cells/_files" / content_name)
        for entry in self._entry_by_folder.values():
            self.study.store(entry).freeze(entry.cell, entry.cost.seconds)
        for job in self.shards.values():
            if job.output in self._partial_shards:
                store, span = self._partial_shards.pop(job.output)
                store.set_aside(span)

    def summary(self) -> str:
        jobs = self.jobs
        total = sum(collect.planned_counts(self.description).values())
        lines = [
            f"Study {self.study.settings.name}",
            f"  scenarios:          {len(self.description['scenarios']):,}",
            f"  cells:              {len(self.study.entries):,}",
            f"  jobs:               {len(self.shards):,} shards, {len(self.pilots):,} pilots",
            f"  replications left:  {sum(job.replications for job in jobs):,} of {total:,}",
        ]
        if jobs:
            hours = sum(job.cost.seconds for job in jobs) / 3600
            decimals = 1 if hours >= 1 else 3
            lines += [
                f"  core-hours:         {hours:,.{decimals}f} (estimated)",
                f"  peak memory:        {max(job.cost.mem_mb for job in jobs) / 1000:.1f} GB a job",
            ]
        if unchecked := len(self._replay_budget.postponed):
            lines.append(f"  still to be checked: {unchecked:,} cells, by replay when it starts")
        return "\n".join(lines)

    def _plan_unfinished_cell(self, entry: StudyCell, stored: StoredSpan) -> list[_Gap]:
        """Add the cell's pilot if it lacks one, note its partial shards, and return its gaps."""
        cell = entry.cell
        store = self.study.store(entry)
        cost = entry.cost._replace(seconds=measured_seconds(cell, stored) or entry.cost.seconds)
        if cell.needs_pilot and store.pilot() is None:
            pilot_cost = cost.for_job(pilot_size(cell))
            self.pilots[cell.folder] = Job(cell, store.pilot_path, 0, pilot_cost)
        saved: set[int] = set()
        for file in stored.partial_files:
            saved.update(file.rows.statuses())
            if file.path.parent == store.folder:
                self._partial_shards[file.path] = store, file.span
        gaps = []
        for span in stored.gaps:
            # A span may hold a million replications, so it is listed only if it must be.
            missing = [index for index in span if index not in saved] if saved else span
            gaps.append(_Gap(entry, span, missing, cost))
        return gaps

    def _check_versions(self, entry: StudyCell, rows: Rows) -> None:
        packages = frozenset(rows.versions)
        if packages not in self._installed:
            self._installed[packages] = provenance.installed_versions(packages)
        store = self.study.store(entry)
        audit.check_versions(
            entry.cell, store, rows, self._installed[packages], self._replay_budget
        )

    def _shard_seconds(self, seconds_left: float, cores: int | None) -> float:
        """How long a shard should take, when the whole study has `seconds_left` of work."""
        if self.study.settings.shard_minutes:
            return 60 * self.study.settings.shard_minutes
        if not cores:
            return 60 * SHARD_MINUTES
        seconds = seconds_left / (_SHARDS_PER_CORE * cores)
        return min(max(seconds, _MIN_LOCAL_SHARD_SECONDS), 60 * SHARD_MINUTES)

    def _add_shards(self, gap: _Gap, shard_seconds: float) -> None:
        """Cut the gap into spans with equal shares of its missing replications."""
        entry, span, missing, cost = gap
        size = self.study.settings.shard_size or max(1, round(shard_seconds / cost.seconds))
        # Where nothing is missing, one job still has to write the shard from the progress files.
        count = max(1, math.ceil(len(missing) / size))
        if len(self.shards) + count > MAX_JOBS:
            raise InputError(f"over {MAX_JOBS:,} jobs is past the limit; ask for larger shards")
        # The cuts are positions in `missing`, and the edges are the replications there.
        cuts = [len(missing) * part // count for part in range(count + 1)]
        edges = [span.start, *(missing[cut] for cut in cuts[1:-1]), span.stop]
        store = self.study.store(entry)
        for part in range(count):
            output = store.shard_path(range(edges[part], edges[part + 1]))
            replications = cuts[part + 1] - cuts[part]
            job = Job(entry.cell, output, replications, cost.for_job(replications))
            self.shards[entry.cell.folder, output.stem] = job
