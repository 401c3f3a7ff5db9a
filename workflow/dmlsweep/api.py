"""The two functions that most Python users need."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dmlsweep import designs, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import DEFAULT_LEVEL, Estimate
from dmlsweep.core.parallel import using_threads
from dmlsweep.errors import InputError
from dmlsweep.estimators import registry
from dmlsweep.estimators.fit import fit


def simulate(design: str, *, seed: int | None = None, **parameters: Any) -> Data:
    """Draw one data set with a known effect."""
    plugins.check("design", design, parameters)
    return designs.draw(plugins.design(design, parameters), _generator(seed))


def estimate(
    data: Data,
    method: str = registry.DEFAULT_METHOD,
    *,
    seed: int | None = 0,
    threads: int = 1,
    level: float = DEFAULT_LEVEL,
    **options: Any,
) -> Estimate:
    """Estimate the effect of `data.d` on `data.y`. The seed fixes it, whatever `threads` is.

    Further scores, estimands, arms and groups are in the result's `others`.
    """
    if not isinstance(data, Data):
        raise InputError(
            f"estimate takes a dmlsweep.Data, not {type(data).__name__}; "
            "Data.from_frame makes one from a table"
        )
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads must be a whole number from 1, not {threads!r}")
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    plugins.check("method", method, options)
    with using_threads(threads):
        first, *others = fit(plugins.method(method, options), data, _generator(seed), level)
    return replace(first, others=tuple(others)) if others else first


def _generator(seed: int | None) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}") from None
