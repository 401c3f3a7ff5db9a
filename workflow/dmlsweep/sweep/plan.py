"""The jobs that a study still needs, given what the store holds."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from dmlsweep.errors import InputError
from dmlsweep.sweep import cost, store
from dmlsweep.sweep.cell import Cell, digest
from dmlsweep.sweep.replication import PILOT_DATA_SETS
from dmlsweep.sweep.store import CellStore
from dmlsweep.sweep.study import Entry, Study

MAX_JOBS = 100_000
SHARD_MINUTES = 20
# On one machine a job costs about a second, so shards can be small enough to fill every core.
_SHARDS_PER_CORE = 4
_SHORTEST_LOCAL_SHARD_SECONDS = 20


def fingerprint(description: Mapping[str, Any], checksums: Mapping[str, list[int]]) -> str:
    """Stands for all that the tables depend on. `checksums` are those of each cell's shards."""
    return digest([version("dmlsweep"), description, checksums])


def planned_counts(description: Mapping[str, Any]) -> dict[str, int]:
    """Each cell folder's replications. Two names for one estimator share a folder."""
    counts: dict[str, int] = {}
    for cell in description["cells"]:
        counts[cell["folder"]] = max(cell["planned"], counts.get(cell["folder"], 0))
    return counts


class Job(NamedTuple):
    cell: Cell
    output: Path
    replications: int
    cost: cost.Cost


class _Gap(NamedTuple):
    """A range without a shard, and those of its replications that were never saved."""

    entry: Entry
    span: range
    missing: Sequence[int]


class Plan:
    """`cores` is the size of the machine, where all jobs run on this one."""

    def __init__(self, study: Study, cores: int | None = None) -> None:
        self.study = study
        self.description = study.description()
        self.reduction = cost.of_reduction(len(study.entries), study.total_replications)
        # By cell folder, and by cell folder and range.
        self.pilots: dict[str, Job] = {}
        self.shards: dict[tuple[str, str], Job] = {}
        entries = {entry.cell.folder: entry for entry in study.entries}
        checksums, gaps = {}, []
        for folder, planned in planned_counts(self.description).items():
            finished = CellStore.of(study.results, folder).shards(range(planned))
            checksums[folder] = [shard.checksum for shard in finished]
            gaps += self._look_up(entries[folder], store.gaps(range(planned), finished))
        seconds_left = sum(gap.entry.cost.seconds * len(gap.missing) for gap in gaps)
        for gap in gaps:
            self._add_shards(gap, self._shard_seconds(seconds_left, cores))
        collected = store.read_json(study.results / study.settings.name / "study.json") or {}
        current = fingerprint(self.description, checksums)
        self.tables_are_current = not gaps and collected.get("fingerprint") == current

    @property
    def jobs(self) -> list[Job]:
        return [*self.pilots.values(), *self.shards.values()]

    def _look_up(self, entry: Entry, spans: list[range]) -> list[_Gap]:
        cell_store = CellStore.of(self.study.results, entry.cell.folder)
        if spans and entry.cell.needs_pilot and cell_store.pilot() is None:
            # A pilot fits every learner, where a replication fits one.
            work = entry.cost.of_job(PILOT_DATA_SETS * len(entry.cell.options["learners"]))
            self.pilots[entry.cell.folder] = Job(entry.cell, cell_store.pilot_path, 0, work)
        held = {index for file in cell_store.progress(spans) for index in file.rows.statuses()}
        return [
            _Gap(entry, span, [index for index in span if index not in held] if held else span)
            for span in spans
        ]

    def _shard_seconds(self, seconds_left: float, cores: int | None) -> float:
        minutes = self.study.settings.shard_minutes
        if minutes or not cores:
            return 60 * (minutes or SHARD_MINUTES)
        share = seconds_left / (_SHARDS_PER_CORE * cores)
        return min(max(share, _SHORTEST_LOCAL_SHARD_SECONDS), 60 * SHARD_MINUTES)

    def _add_shards(self, gap: _Gap, shard_seconds: float) -> None:
        """Cut the gap into ranges with equal shares of what is missing."""
        entry, span, missing = gap
        size = self.study.settings.shard_size or max(1, round(shard_seconds / entry.cost.seconds))
        count = max(1, math.ceil(len(missing) / size))
        if len(self.shards) + count > MAX_JOBS:
            raise InputError(f"over {MAX_JOBS:,} jobs is past the limit; ask for larger shards")
        cuts = [len(missing) * part // count for part in range(count + 1)]
        edges = [span.start, *(missing[cut] for cut in cuts[1:-1]), span.stop]
        cell_store = CellStore.of(self.study.results, entry.cell.folder)
        for part in range(count):
            output = cell_store.shard_path(range(edges[part], edges[part + 1]))
            share = cuts[part + 1] - cuts[part]
            job = Job(entry.cell, output, share, entry.cost.of_job(share))
            self.shards[entry.cell.folder, output.stem] = job

    def freeze(self) -> None:
        """Write down each cell that has work to do."""
        for cell in {job.cell for job in self.shards.values()}:
            CellStore.of(self.study.results, cell.folder).freeze(cell)

    def summary(self) -> str:
        jobs = self.jobs
        total = sum(planned_counts(self.description).values())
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
        return "\n".join(lines)
