"""A study as a list of cells, each with the scenario and the estimator that it came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.store.cell_store import CellStore, ReuseConditions
from dmlsweep.sweep.store.rows import Rows, with_intervals
from dmlsweep.sweep.study.cost import Cost
from dmlsweep.sweep.study.entries import ListedEstimator
from dmlsweep.sweep.study.schema import StudySettings


@dataclass(frozen=True)
class Configured:
    """A scenario or an estimator: a design or a method, with all its settings resolved."""

    # Its name in the tables.
    label: str
    # The design or method, and its parameters or options, as the study shows them.
    name: str
    settings: dict[str, Any]
    # The same as they are hashed: plug-ins without their folders, and files by their content.
    hashed_name: str
    hashed_settings: dict[str, Any]
    # Each plug-in's path as the study wrote it, by its file name.
    plugin_files: dict[str, str]
    # The path behind each setting that names a file.
    files: dict[str, str]
    # The hash of each file under `depends:`, by its path.
    depends: dict[str, str]
    # Equal for any two that would give the same numbers.
    fingerprint: str


@dataclass
class StudyCell:
    """A cell as one study uses it. Two names for one estimator are two of these, with one cell."""

    scenario: Configured
    estimator: Configured
    cell: Cell
    # Of one replication, by the cost model.
    cost: Cost
    # The number of replications. With a target `precision`, it may stay below the cap.
    planned: int
    cap: int


@dataclass(eq=False)
class ExpandedStudy:
    settings: StudySettings
    entries: list[StudyCell]
    # For each design of each entry of `scenarios:`, its axes and scenarios, as in study.json.
    grids: list[dict[str, Any]]
    # Each estimator as the study file lists it, by its name in the tables.
    listed_estimators: dict[str, ListedEstimator]

    @property
    def results(self) -> Path:
        return Path(self.settings.results)

    @property
    def folder(self) -> Path:
        """`<results>/<name>`, which holds the study's tables and its report."""
        return self.results / self.settings.name

    @property
    def cells(self) -> list[Cell]:
        return [entry.cell for entry in self.entries]

    @property
    def total_replications(self) -> int:
        return sum(entry.planned for entry in self.entries)

    def store(self, entry: StudyCell) -> CellStore:
        conditions = ReuseConditions(
            self.settings.level, self.settings.timeout_seconds, entry.cell.plugin_folders
        )
        return CellStore.in_results(self.results, entry.cell.folder, conditions)

    def rows(self, entry: StudyCell, span: range | None = None) -> Rows:
        """The stored rows of `span`, or of all that is planned, with the study's intervals."""
        if span is None:
            span = range(entry.planned)
        return with_intervals(self.store(entry).rows(span), self.settings.level)
