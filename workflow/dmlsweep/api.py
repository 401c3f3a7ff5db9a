"""The two functions that most Python users need."""

from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np

from dmlsweep import designs, estimators, plugins
from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.parallel import parallel_map, using_threads
from dmlsweep.errors import InputError
from dmlsweep.estimators import identification
from dmlsweep.inference import imputation, pooling


def simulate(design: str, *, seed: int | None = None, **parameters: Any) -> Data:
    """Draw one data set with a known effect."""
    plugins.check("design", design, parameters)
    return designs.draw(design, _generator(seed), designs.resolve(design, parameters))


def estimate(
    data: Data,
    method: str = estimators.DEFAULT_METHOD,
    *,
    seed: int | None = 0,
    threads: int = 1,
    **options: Any,
) -> Estimate:
    """Estimate the effect of `data.d` on `data.y`. The seed fixes it, whatever `threads` is."""
    if not isinstance(data, Data):
        raise InputError(
            f"estimate takes a dmlsweep.Data, not {type(data).__name__}; "
            "Data.from_frame makes one from a table"
        )
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads must be a whole number from 1, not {threads!r}")
    plugins.check("method", method, options)
    resolved = estimators.resolve(method, options)
    rng = _generator(seed)

    def fit(stream: np.random.Generator) -> Estimate:
        complete = imputation.complete(data, stream) if data.imputations else data
        if plugins.is_reference(method):
            # A plug-in that centres in place must not change what the next method sees.
            result = estimators.run(method, deepcopy(complete), stream, resolved)
            result.check()
        else:
            result = estimators.run(method, complete, stream, resolved)
        jackknife = resolved.get("variance") == "jackknife"
        return pooling.with_cluster_freedom(result, data.clusters, jackknife)

    with using_threads(threads):
        # A table was checked when it was coded.
        if data.source is None:
            identification.refuse_few_clusters(data)
            if estimators.reads_controls(method):
                identification.refuse_reproduced(data)
        if data.imputations:
            return pooling.pool(parallel_map(fit, rng.spawn(data.imputations)))
        return fit(rng)


def _generator(seed: int | None) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}") from None
