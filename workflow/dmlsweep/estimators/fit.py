"""The one way from data to estimates, for Python, the command line and a sweep's worker."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import DEFAULT_LEVEL, Estimate, Key
from dmlsweep.core.parallel import parallel_map
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators import identification
from dmlsweep.estimators.method import Method
from dmlsweep.inference import pooling
from dmlsweep.inference.equality import with_equality_tests
from dmlsweep.inference.variance import with_sandwich_error
from dmlsweep.inference.weak_instruments import with_anderson_rubin


class NotIdentifiedError(InfeasibleError):
    """The data cannot tell some of the effects. `identified` holds the estimates of the others."""

    def __init__(self, reasons: dict[Key, str], identified: list[Estimate]) -> None:
        self.reasons, self.identified = reasons, identified
        others = {each.estimand for each in identified} - {key.estimand for key in reasons}
        way_on = f". These are identified: {', '.join(sorted(others))}" * bool(others)
        super().__init__(f"{next(iter(reasons.values()))}{way_on}")


def fit(
    method: Method, data: Data, rng: np.random.Generator, level: float = DEFAULT_LEVEL
) -> list[Estimate]:
    """One estimate for each score, estimand, arm and group, with its interval at `level`."""
    if data.sample_weight is not None and not data.sample_weight.all():
        data = data.at(np.flatnonzero(data.sample_weight))
    method.check(data)
    identification.check(data, reads_controls=method.reads_controls, flexible=method.flexible)
    estimates = (
        _imputed(method, data, rng, level)
        if data.imputations
        else _checked(method, data, rng, level)
    )
    estimates = with_equality_tests([with_anderson_rubin(each) for each in estimates])
    estimates = list(map(with_sandwich_error, estimates))
    if refused := {each.key: each.unidentified for each in estimates if each.unidentified}:
        identified = [each for each in estimates if not each.unidentified]
        raise NotIdentifiedError(refused, identified)
    return estimates


def _imputed(method: Method, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
    from dmlsweep.inference.imputation import complete

    copies = parallel_map(
        lambda stream: _checked(method, complete(data, stream), stream, level),
        rng.spawn(data.imputations),
    )
    if any([e.key for e in copy] != [e.key for e in copies[0]] for copy in copies):
        raise InputError(f"{method.name} gave other estimands for one imputation than for another")
    return pooling.over_imputations(copies)


def _checked(method: Method, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
    estimates = method.run(data, rng, level)
    for estimate in estimates:
        estimate.check()
    key, count = Counter(estimate.key for estimate in estimates).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{method.name} gave {count} estimates of {key.estimand!r}; "
            "give each its own estimand, arm, group or score"
        )
    return [each if each.level == level else replace(each, level=level) for each in estimates]
