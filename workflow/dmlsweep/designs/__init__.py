"""Designs draw a data set with a known effect. Importing this loads nothing heavier than numpy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmlsweep.core.data import Data, check_size
from dmlsweep.core.options import validate
from dmlsweep.designs.alanazi2022 import Alanazi2022
from dmlsweep.designs.base import Design, Drawable
from dmlsweep.designs.belloni2011 import Belloni2011
from dmlsweep.designs.calibrated import Calibrated
from dmlsweep.designs.files import Files
from dmlsweep.designs.heterogeneous import Heterogeneous
from dmlsweep.designs.instrumented import Instrumented
from dmlsweep.designs.kang2007 import Kang2007
from dmlsweep.designs.raina2024 import Raina2024
from dmlsweep.designs.stress import Stress
from dmlsweep.errors import InputError, unknown

DESIGNS: dict[str, type[Design]] = {
    "alanazi2022": Alanazi2022,
    "belloni2011": Belloni2011,
    "calibrated": Calibrated,
    "files": Files,
    "heterogeneous": Heterogeneous,
    "instrumented": Instrumented,
    "kang2007": Kang2007,
    "raina2024": Raina2024,
    "stress": Stress,
}


def built_in_design(name: str, parameters: Mapping[str, Any]) -> Design:
    """The design with its parameters checked and its defaults filled in."""
    if name not in DESIGNS:
        raise unknown("design", name, DESIGNS)
    return validate(DESIGNS[name], parameters, name)


def check_replications(design: Drawable, replications: int) -> None:
    if (count := design.available) is not None and replications > count:
        raise InputError(
            f"there are {count:,} data sets, too few for {replications:,} replications; "
            f"give this scenario `replications: {count}`"
        )


def draw(design: Drawable, rng: np.random.Generator, replication: int = 0) -> Data:
    if shape := design.shape():
        check_size(shape.n, shape.p)
    return design.replicate(rng, replication)
