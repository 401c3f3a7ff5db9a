"""The file in which `dmlsweep calibrate` saves a user's table for the design `calibrated`.

It is a NumPy .npz archive of the table's Data, already coded as numbers. Its shape is stored apart,
so that a sweep can be planned without pandas and without loading the values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Feature
from dmlsweep.core.levels import is_two_valued
from dmlsweep.designs.base import DataShape
from dmlsweep.errors import InputError

SUFFIX = ".npz"
# Format 2 adds weights and groups. A table with neither is written as format 1, since the file's
# bytes are part of the hash of every cell that is stored for it.
_LATEST_FORMAT = 2
# By their fields in Data.
_UNSUPPORTED = {
    "absorb": Feature.ABSORB,
    "instruments": Feature.INSTRUMENTS,
    "arms": Feature.ARMS,
}


def check_can_imitate(data: Data) -> None:
    """Refuse what the simulated tables would lack, and so could say nothing about."""
    for field, feature in _UNSUPPORTED.items():
        if getattr(data, field) is not None:
            raise InputError(f"calibrated cannot imitate a table with {feature}")
    if data.imputations:
        raise InputError("calibrated cannot imitate a table with missing values; drop those rows")


def encode(data: Data) -> bytes:
    """Return the file's bytes. The same table always gives the same ones, and so the same cells."""
    check_can_imitate(data)
    optional: dict[str, Any] = {}
    if data.sample_weight is not None:
        optional["sample_weight"] = data.sample_weight
    if data.groups is not None:
        names, codes = data.group_levels
        optional["groups"] = np.array(names, dtype=str)[codes]
    content = BytesIO()
    np.savez(
        content,
        format=_LATEST_FORMAT if optional else 1,
        shape=(data.n, data.p, is_two_valued(data.d)),
        y=data.y,
        d=data.d,
        x=data.x,
        names=np.array([data.control_name(j) for j in range(data.p)], dtype=str),
        clusters=np.empty(0, int) if data.clusters is None else data.clusters,
        **optional,
    )
    return content.getvalue()


def read_shape(path: Path) -> DataShape:
    with _open_archive(path) as table:
        n, p, binary = table["shape"].tolist()
    return DataShape(n, p, bool(binary))


def read(path: Path) -> Data:
    with _open_archive(path) as table:
        clusters = table["clusters"]
        return Data(
            table["y"],
            table["d"],
            table["x"],
            names=tuple(table["names"]),
            clusters=clusters if len(clusters) else None,
            sample_weight=table.get("sample_weight"),
            groups=table.get("groups"),
        )


@contextmanager
def _open_archive(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file) as table:
            if table["format"] > _LATEST_FORMAT:
                raise InputError(f"{path} needs a newer release of dmlsweep")
            yield table
    except FileNotFoundError:
        raise InputError(f"calibrated: the table {path} does not exist") from None
    except (BadZipFile, KeyError):
        raise InputError(
            f"calibrated: {path} is not a coded table; `dmlsweep calibrate` writes one from yours"
        ) from None
