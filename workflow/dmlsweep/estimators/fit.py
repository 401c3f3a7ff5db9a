"""The one way from data to estimates, for Python, the command line and a sweep's worker."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import DEFAULT_LEVEL, Estimate
from dmlsweep.core.key import Key
from dmlsweep.core.parallel import parallel_map
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators import contrasts
from dmlsweep.estimators.checks import identification
from dmlsweep.estimators.checks.redundant_instruments import without_redundant_instruments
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
    data, repeated = without_redundant_instruments(data, method.reads_controls)
    estimates = (
        _imputed(method, data, rng, level)
        if data.imputations
        else _checked(method, data, rng, level)
    )
    if repeated:
        estimates = [replace(each, warnings=(*each.warnings, repeated)) for each in estimates]
    estimates = _allowing_for_few_rows(data, estimates)
    estimates = with_equality_tests([with_anderson_rubin(each) for each in estimates])
    estimates = list(map(with_sandwich_error, estimates))
    if refused := {each.key: each.unidentified for each in estimates if each.unidentified}:
        identified = [each for each in estimates if not each.unidentified]
        raise NotIdentifiedError(refused, identified)
    return estimates


def _allowing_for_few_rows(data: Data, estimates: list[Estimate]) -> list[Estimate]:
    """In a small group, or a panel with few treated rows, the rarer level bounds the freedom."""
    if data.clusters is not None or (data.groups is None and data.absorb is None):
        return estimates
    populations = contrasts.populations(data).items()
    sizes = {group: contrasts.level_sizes(data, rows) for group, rows in populations}
    places = {arm: [0, place] for place, arm in enumerate((data.arms or ())[1:], 1)}

    def allowing(each: Estimate) -> Estimate:
        count = sizes.get(each.group, sizes[None])[places.get(each.arm or "", slice(None))].min()
        if count >= identification.MIN_ROWS_PER_LEVEL or each.se is None or each.has_own_interval:
            return each
        freedom = min(each.degrees_of_freedom, max(count - 1.0, 1.0))
        warning = f"it rests on {count} rows, whose errors are taken to be independent"
        return replace(each, degrees_of_freedom=freedom, warnings=(*each.warnings, warning))

    return list(map(allowing, estimates))


def _imputed(method: Method, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
    from dmlsweep.imputation.chained_equations import complete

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
