"""A design that reads ready-made data sets, such as a competition's, in place of drawing them.

Replication k reads data set k, counted from 0. This module declares the parameters, and `data_sets`
does the reading.
"""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.errors import InputError

if TYPE_CHECKING:
    from dmlsweep.designs.data_sets import DataSets


def _join_with_commas(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


def _path_as_text(path: Any) -> Any:
    return str(path) if isinstance(path, Path) else path


_Path = Annotated[str, BeforeValidator(_path_as_text)]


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
    id: Annotated[str | None, BeforeValidator(_join_with_commas)] = None
    # Keeps the data sets that have one of the given values in each of these columns.
    where: dict[str, Any] | None = None
    # The arguments of `Data.from_frame`.
    columns: dict[str, Any] | None = None

    @property
    def available(self) -> int:
        return len(self._data_sets())

    def shape(self) -> DataShape:
        """The shape of the largest data set."""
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
        file_versions = []
        for parameter in self.files:
            name = getattr(self, parameter)
            if not name:
                continue
            path = Path(name)
            if not path.exists():
                raise InputError(f"files: {path} does not exist")
            status = path.stat()
            file_versions.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return _list_data_sets_once(self.model_dump_json(), Path.cwd(), tuple(file_versions))


@lru_cache(maxsize=8)
def _list_data_sets_once(
    parameters_json: str, working_folder: Path, file_versions: tuple[Any, ...]
) -> "DataSets":
    """The last two arguments serve only as part of the cache's key."""
    # This loads pandas, which a sweep without this design does not need for planning.
    from dmlsweep.designs.data_sets import DataSets

    return DataSets(**Files.model_validate_json(parameters_json).parameters)
