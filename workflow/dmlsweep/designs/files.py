"""Ready-made data sets with their truths: replication k reads data set k."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.errors import InputError

if TYPE_CHECKING:
    from dmlsweep.designs.data_sets import DataSets

SUFFIXES = (".csv", ".tsv", ".parquet")


def tables_in(folder: Path) -> list[Path]:
    """The files of a folder that count as its content."""
    tables = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in tables if path.is_file() and not path.name.startswith("."))


def _with_commas(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


def _as_text(path: Any) -> Any:
    return str(path) if isinstance(path, Path) else path


_Path = Annotated[str, BeforeValidator(_as_text)]


class Files(Design):
    """Ready-made data sets with their truths, one for each replication."""

    files: ClassVar[tuple[str, ...]] = ("data", "truth", "controls")

    # A folder with one table for each data set, or one Parquet file of them all.
    data: _Path
    # A table that lists the data sets, with a column for each estimand.
    truth: _Path | None = None
    # A table of the controls that all data sets share, row by row.
    controls: _Path | None = None
    # The columns that tell a Parquet file's data sets apart. By default, those shared with `truth`.
    id: Annotated[str | None, BeforeValidator(_with_commas)] = None
    # Keeps the data sets that have one of the given values in each of these columns.
    where: dict[str, Any] | None = None
    # The arguments of `Data.from_frame`.
    columns: dict[str, Any] | None = None

    @property
    def available(self) -> int:
        return len(self._data_sets())

    def shape(self) -> DataShape:
        """That of the largest data set."""
        largest = self._data_sets().largest
        instruments = 0 if largest.instruments is None else largest.instruments.shape[1]
        arms = 2 if largest.arms is None else len(np.unique(largest.d))
        return DataShape(largest.n, largest.p, is_two_valued(largest.d), instruments, arms)

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        if not 0 <= replication < self.available:
            raise InputError(
                f"files: the data sets are 0 to {self.available - 1:,}, not {replication:,}"
            )
        return self._data_sets().read(replication)

    def draw(self, rng: np.random.Generator) -> Data:
        return self.replicate(rng, 0)

    def _data_sets(self) -> "DataSets":
        paths = [Path(path) for key in self.files if (path := getattr(self, key))]
        for path in paths:
            if not path.exists():
                raise InputError(f"files: {path} does not exist")
        versions = tuple((s.st_ino, s.st_mtime_ns, s.st_size) for s in map(Path.stat, paths))
        return _listed(self.model_dump_json(), Path.cwd(), versions)


@lru_cache(maxsize=8)
def _listed(parameters: str, folder: Path, versions: tuple[Any, ...]) -> "DataSets":
    """Listed once in a process, and with pandas loaded only then."""
    from dmlsweep.designs.data_sets import DataSets

    return DataSets(Files.model_validate_json(parameters))
