"""Running a study from Python, and reading its results."""

import io
import random
import zlib
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dmlsweep import report
from dmlsweep.core.data import Data
from dmlsweep.errors import InputError, unknown
from dmlsweep.pipeline import launch
from dmlsweep.sweep.store.file_format import read_record
from dmlsweep.sweep.study import failures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLLECT_FIRST = "run the study, or `dmlsweep report` for what has finished of it"


class Results:
    """The tables in `<results>/<name>`. `study` is the content of its study.json."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        study = read_record(folder / "study.json")
        if study is None:
            names = sorted(str(path.parent) for path in folder.glob("*/study.json"))
            hint = f"load one of {', '.join(names)}" if names else _COLLECT_FIRST
            raise InputError(f"{folder} has no intact study.json; {hint}")
        self.study = study
        # All at once, so that a later run cannot leave this object with tables of two studies.
        self.replications = self._table("replications")
        self.summary = self._table("summary")
        self.weights = self._table("weights")

    def _table(self, name: str) -> pd.DataFrame:
        path = self.folder / f"{name}.parquet"
        if not path.is_file():
            raise InputError(f"{path} does not exist; {_COLLECT_FIRST}")
        content = path.read_bytes()
        differs = self.study.get("checksums", {}).get(path.name) not in (None, zlib.crc32(content))
        if differs or (name == "summary" and report.summary_is_damaged(self.folder)):
            raise InputError(f"{path} is damaged, or is being written; {_COLLECT_FIRST}")
        return pd.read_parquet(io.BytesIO(content))

    def __repr__(self) -> str:
        partial = ", partial" if self.study["partial"] else ""
        return (
            f"<Results of {self.study['name']}: {len(self.scenarios):,} scenarios,"
            f" {len(self.study['cells']):,} cells, {len(self.replications):,} rows{partial}>"
        )

    @cached_property
    def scenarios(self) -> list[str]:
        """Their names, as in the tables' `scenario` column."""
        return [each["scenario"] for each in self.study["scenarios"]]

    def data(self, scenario: str, replication: int) -> Data:
        """The data set that every estimator saw in this replication."""
        cells = [cell for cell in self.study["cells"] if cell["scenario"] == scenario]
        if not cells:
            raise unknown("scenario", scenario, self.scenarios)
        count = max(cell["planned"] for cell in cells)
        if not isinstance(replication, Integral) or not 0 <= replication < count:
            raise InputError(f"its replications are 0 to {count - 1}, not {replication!r}")
        # Any cell will do. A built-in estimator brings no files that may have changed since.
        cell = min(
            (cell for cell in cells if replication < cell["planned"]),
            key=lambda cell: ":" in cell["method"],
        )
        states = np.random.get_state(), random.getstate()  # noqa: NPY002
        try:
            return failures.redraw(self.folder.parent, cell["folder"], int(replication))
        finally:
            # The caller's later calls get its own random numbers.
            np.random.set_state(states[0])  # noqa: NPY002
            random.setstate(states[1])

    def figure(self, *arguments: Any, **options: Any) -> "Figure":
        """A measure against a parameter; see `dmlsweep.report.figure`."""
        return report.figure(self._unchanged_folder(), *arguments, **options)

    def table(self, *arguments: Any, **options: Any) -> str:
        """A booktabs table; see `dmlsweep.report.table`."""
        return report.table(self._unchanged_folder(), *arguments, **options)

    def _unchanged_folder(self) -> Path:
        if read_record(self.folder / "study.json") != self.study:
            raise InputError(f"{self.folder} has changed since it was loaded; load it again")
        return self.folder


def load(folder: str | Path) -> Results:
    """Read the tables of a study, such as "results/quick"."""
    return Results(Path(folder).expanduser())


def run(
    study: str | Path = "config.yaml",
    *,
    cores: int | str | None = None,
    profile: str | Path | None = None,
    **overrides: Any,
) -> Results:
    """Run or resume a study through Snakemake, and load it. `overrides` replace its keys."""
    if cores not in (None, "all") and (not isinstance(cores, Integral) or cores < 1):
        raise InputError(f"cores must be a whole number from 1, or 'all', not {cores!r}")
    return load(launch.run(Path(study).expanduser(), overrides, cores, profile))
