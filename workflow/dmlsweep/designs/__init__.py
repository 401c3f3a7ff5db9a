"""Designs, which give data sets whose true effects are known.

Each entry of `DESIGNS` has a module of its name, whose docstring gives its equations. `base` has
their interface, and `partially_linear` and `sampling` the draws that they share.

- `stress` takes some of its confounders from `confounders`.
- `calibrated` reads a `coded_table`, and draws from its `fitted_truth`.
- `files` reads `data_sets`, by way of `data_set_files` and `table_folder`.

The Snakefile imports this package, so a design loads pandas, scipy or a learner only on use.
"""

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
    """Check a design's parameters, and fill in their defaults."""
    if name not in DESIGNS:
        raise unknown("design", name, DESIGNS)
    return validate(DESIGNS[name], parameters, name)


def check_replications(design: Drawable, replications: int) -> None:
    """Refuse more replications than a design has ready-made data sets."""
    count = design.available
    if count is not None and replications > count:
        raise InputError(
            f"there are {count:,} data sets, too few for {replications:,} replications; "
            f"give this scenario `replications: {count}`"
        )


def draw(design: Drawable, rng: np.random.Generator, replication: int = 0) -> Data:
    """Draw one replication's data, unless they are known beforehand to be past the size limit."""
    shape = design.shape()
    if shape is not None:
        check_size(shape.n, shape.p)
    return design.replicate(rng, replication)
