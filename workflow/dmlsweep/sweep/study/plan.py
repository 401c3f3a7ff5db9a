"""The jobs that a study still needs, given what the store holds."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmlsweep.errors import InputError
from dmlsweep.sweep import provenance
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store import collect
from dmlsweep.sweep.store.cell_store import CellStore, Held
from dmlsweep.sweep.store.rows import Rows, durations
from dmlsweep.sweep.study import cost, user_files
from dmlsweep.sweep.study.grid import Study, StudyCell
from dmlsweep.sweep.worker import audit
from dmlsweep.sweep.worker.replication import pilot_size

MAX_JOBS = 100_000
SHARD_MINUTES = 20
# On one machine a job costs about a second, so shards can be small enough to fill every core.
_SHARDS_PER_CORE = 4
_SHORTEST_LOCAL_SHARD_SECONDS = 20
# Storing a row takes about this long, however quick its fit.
_SHORTEST_SECONDS = 1e-4


def measured_seconds(cell: Cell, held: Held) -> float | None:
    """How long a replication has taken on average, if any has run."""
    # Without plug-ins or files, a cell waits only for its turn, and the next machine may be idle.
    waiting = bool(cell.snapshots or cell.files)
    each = [durations(file.rows, waiting) for file in held.files]
    # A job's first replication also pays for loading and compiling.
    taken = np.concatenate([[], *(times[1:] for times in each)])
    taken = taken if len(taken) else np.concatenate([[], *each])
    return max(float(taken.mean()), _SHORTEST_SECONDS) if len(taken) else None


class Job(NamedTuple):
    cell: Cell
    output: Path
    replications: int
    cost: cost.Cost


class _Gap(NamedTuple):
    """A range without a shard, and those of its replications that were never saved."""

    entry: StudyCell
    span: range
    missing: Sequence[int]
    cost: cost.Cost


class Plan:
    """`cores` is the size of the machine, where all jobs run on this one.

    Stored cells may first be replayed, and what that shows is recorded, except in a dry run.
    """

    def __init__(self, study: Study, cores: int | None = None, dry_run: bool = False) -> None:
        self.study = study
        self._budget = audit.Budget(only_looking=dry_run)
        study.check_stored(self._budget)
        self.description = study.description()
        self.reduction = cost.of_reduction(len(study.entries), study.total_replications)
        # By cell folder, and by cell folder and range.
        self.pilots: dict[str, Job] = {}
        self.shards: dict[tuple[str, str], Job] = {}
        self._entries = {entry.cell.folder: entry for entry in study.entries}
        self._outdated: dict[Path, tuple[CellStore, range]] = {}
        self._installed: dict[frozenset[str], dict[str, str]] = {}
        checksums, gaps = {}, []
        for folder, planned in collect.planned_counts(self.description).items():
            entry = self._entries[folder]
            held = study.store(entry).held(range(planned))
            checksums[folder] = [shard.checksum for shard in held.shards]
            gaps += self._look_up(entry, held)
            if entry.cell.snapshots and held.files:
                self._check_versions(entry, audit.sample(held.files))
        seconds_left = sum(gap.cost.seconds * len(gap.missing) for gap in gaps)
        for gap in gaps:
            self._add_shards(gap, self._shard_seconds(seconds_left, cores))
        self.tables_are_current = not gaps and collect.is_current(
            study.results, self.description, checksums
        )

    @property
    def jobs(self) -> list[Job]:
        return [*self.pilots.values(), *self.shards.values()]

    def _look_up(self, entry: StudyCell, held: Held) -> list[_Gap]:
        if not held.gaps:
            return []
        store = self.study.store(entry)
        each = entry.cost._replace(seconds=measured_seconds(entry.cell, held) or entry.cost.seconds)
        if entry.cell.needs_pilot and store.pilot() is None:
            work = each.of_job(pilot_size(entry.cell))
            self.pilots[entry.cell.folder] = Job(entry.cell, store.pilot_path, 0, work)
        for file in held.others:
            if file.path.parent == store.folder:
                self._outdated[file.path] = store, file.span
        saved = {index for file in held.others for index in file.rows.statuses()}
        return [
            _Gap(entry, span, [i for i in span if i not in saved] if saved else span, each)
            for span in held.gaps
        ]

    def _check_versions(self, entry: StudyCell, rows: Rows) -> None:
        """A plug-in's library may be the estimator itself, so finished cells are checked too.

        Other cells are checked by the jobs that add to them.
        """
        if (names := frozenset(rows.versions)) not in self._installed:
            self._installed[names] = provenance.installed_versions(names)
        store = self.study.store(entry)
        audit.check_versions(entry.cell, store, rows, self._installed[names], self._budget)

    def _shard_seconds(self, seconds_left: float, cores: int | None) -> float:
        minutes = self.study.settings.shard_minutes
        if minutes or not cores:
            return 60 * (minutes or SHARD_MINUTES)
        share = seconds_left / (_SHARDS_PER_CORE * cores)
        return min(max(share, _SHORTEST_LOCAL_SHARD_SECONDS), 60 * SHARD_MINUTES)

    def _add_shards(self, gap: _Gap, shard_seconds: float) -> None:
        """Cut the gap into ranges with equal shares of what is missing."""
        entry, span, missing, each = gap
        size = self.study.settings.shard_size or max(1, round(shard_seconds / each.seconds))
        count = max(1, math.ceil(len(missing) / size))
        if len(self.shards) + count > MAX_JOBS:
            raise InputError(f"over {MAX_JOBS:,} jobs is past the limit; ask for larger shards")
        cuts = [len(missing) * part // count for part in range(count + 1)]
        edges = [span.start, *(missing[cut] for cut in cuts[1:-1]), span.stop]
        cell_store = self.study.store(entry)
        for part in range(count):
            output = cell_store.shard_path(range(edges[part], edges[part + 1]))
            share = cuts[part + 1] - cuts[part]
            job = Job(entry.cell, output, share, each.of_job(share))
            self.shards[entry.cell.folder, output.stem] = job

    def freeze(self) -> None:
        """Write down each cell, and clear the way for the jobs."""
        cells = [entry.cell for entry in self._entries.values()]
        tables = {cell.parameters[key]: path for cell in cells for key, path in cell.files.items()}
        for name, original in tables.items():
            user_files.freeze(Path(original), self.study.results / "cells/_files" / name)
        for entry in self._entries.values():
            self.study.store(entry).freeze(entry.cell, entry.cost.seconds)
        for job in self.shards.values():
            if job.output in self._outdated:
                store, span = self._outdated.pop(job.output)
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
            lines += [
                f"  core-hours:         {hours:,.{1 if hours >= 1 else 3}f} (estimated)",
                f"  peak memory:        {max(job.cost.mem_mb for job in jobs) / 1000:.1f} GB a job",
            ]
        if unchecked := len(self._budget.put_off):
            lines.append(f"  still to be checked: {unchecked:,} cells, by replay when it starts")
        return "\n".join(lines)
