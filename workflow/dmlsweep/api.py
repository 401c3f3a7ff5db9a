"""The two functions that most Python users need."""

from typing import Any

import numpy as np

from dmlsweep import designs, estimators
from dmlsweep.data import Data
from dmlsweep.parallel import using_threads
from dmlsweep.result import Estimate


def simulate(design: str, *, seed: int | None = None, **parameters: Any) -> Data:
    """Draw one data set with a known effect."""
    return designs.draw(design, np.random.default_rng(seed), designs.resolve(design, parameters))


def estimate(
    data: Data,
    method: str = estimators.DEFAULT_METHOD,
    *,
    seed: int | None = 0,
    threads: int = 1,
    **options: Any,
) -> Estimate:
    """Estimate the effect of `data.d` on `data.y`."""
    resolved = estimators.resolve(method, options)
    with using_threads(threads):
        return estimators.run(method, data, np.random.default_rng(seed), resolved)
