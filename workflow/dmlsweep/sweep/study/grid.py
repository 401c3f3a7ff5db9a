"""The `Study`: a study file's grid of cells, matched with what the store already holds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dmlsweep.core.options import validate
from dmlsweep.errors import InputError
from dmlsweep.sweep.cell import Cell
from dmlsweep.sweep.study import migration, precision, study_file
from dmlsweep.sweep.study.describe import describe
from dmlsweep.sweep.study.expanded_study import ExpandedStudy
from dmlsweep.sweep.study.expansion import expand
from dmlsweep.sweep.study.schema import StudySettings
from dmlsweep.sweep.worker.audit import ReplayBudget


class Study(ExpandedStudy):
    """A checked study, in which each cell has its folder and its number of replications.

    Making one reads the store, but writes nothing and runs no plug-in.
    """

    def __init__(self, values: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        """`values` are a study file's keys. A relative path may start from one of `folders`."""
        study = expand(validate(StudySettings, values, "study"), folders)
        super().__init__(study.settings, study.entries, study.grids, study.listed_estimators)
        located = migration.locate(self.cells, self.results)
        for entry, cell in zip(self.entries, located, strict=True):
            entry.cell = cell
        precision.set_planned_counts(self)

    @classmethod
    def load(cls, files: Sequence[Path], overrides: Mapping[str, Any]) -> "Study":
        """Read study files. A later one wins over an earlier one, and `overrides` over all."""
        values = {"name": files[0].stem, **study_file.read(files, overrides)}
        return cls(values, [file.parent for file in files])

    def description(self) -> dict[str, Any]:
        return describe(self)

    def check_stored(self, budget: ReplayBudget | None = None) -> None:
        """Replay the cells stored in format 1, and give a new folder to each that would differ."""
        if budget is None:
            budget = ReplayBudget(read_only=False)
        checked: dict[str, Cell] = {}
        any_moved = False
        for entry in self.entries:
            folder = entry.cell.folder
            if folder not in checked:
                checked[folder] = migration.check_format_1(entry.cell, self.store(entry), budget)
            if checked[folder].folder != folder:
                entry.cell = checked[folder]
                any_moved = True
        if any_moved:
            precision.set_planned_counts(self)


def cells_to_keep(study: Study) -> Iterator[Cell]:
    """The cells of `study`, and of every study file in the working directory.

    Those studies may never have been started here, so that the store has no record of them.
    """
    yield from study.cells
    for path in (*Path().glob("*.yaml"), *Path().glob("*.yml")):
        try:
            other = Study.load([path], {"results": str(study.results)})
        except InputError:
            # Not every YAML file is a study.
            continue
        yield from other.cells
