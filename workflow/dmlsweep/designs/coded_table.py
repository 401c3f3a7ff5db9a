"""A table coded as numbers, in a file whose size can be read without pandas or its values."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.designs.base import DataShape
from dmlsweep.errors import InputError

SUFFIX = ".npz"
# A table without weights or groups is still written as format 1, and so keeps its cells.
_FORMAT = 2
_REFUSED = {
    "absorb": "absorbed fixed effects",
    "instruments": "instruments",
    "arms": "several arms",
}


def check(data: Data) -> None:
    """Refuse what the simulated tables would lack, and so could say nothing about."""
    for field, feature in _REFUSED.items():
        if getattr(data, field) is not None:
            raise InputError(f"calibrated cannot imitate a table with {feature}")
    if data.imputations:
        raise InputError("calibrated cannot imitate a table with missing values; drop those rows")


def encode(data: Data) -> bytes:
    """The same table always gives the same bytes, and so the same cells."""
    check(data)
    further: dict[str, Any] = {}
    if data.sample_weight is not None:
        further["sample_weight"] = data.sample_weight
    if data.groups is not None:
        names, codes = data.group_levels
        further["groups"] = np.array(names, dtype=str)[codes]
    content = BytesIO()
    np.savez(
        content,
        format=_FORMAT if further else 1,
        shape=(data.n, data.p, is_two_valued(data.d)),
        y=data.y,
        d=data.d,
        x=data.x,
        names=np.array([data.control_name(j) for j in range(data.p)], dtype=str),
        clusters=np.empty(0, int) if data.clusters is None else data.clusters,
        **further,
    )
    return content.getvalue()


def shape(path: Path) -> DataShape:
    with _opened(path) as table:
        n, p, binary = table["shape"].tolist()
    return DataShape(n, p, bool(binary))


def read(path: Path) -> Data:
    with _opened(path) as table:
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
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file) as table:
            if table["format"] > _FORMAT:
                raise InputError(f"{path} needs a newer release of dmlsweep")
            yield table
    except FileNotFoundError:
        raise InputError(f"calibrated: the table {path} does not exist") from None
    except (BadZipFile, KeyError):
        raise InputError(
            f"calibrated: {path} is not a coded table; `dmlsweep calibrate` writes one from yours"
        ) from None
