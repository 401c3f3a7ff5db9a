"""The one way from data to estimates, for Python, the command line and a sweep's worker.

A study therefore scores the very interval, and stores the very warnings, that a user gets.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import DEFAULT_LEVEL, Estimate, check_estimate
from dmlsweep.core.key import Key
from dmlsweep.core.parallel import parallel_map
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators.checks import identification
from dmlsweep.estimators.checks.caveats import with_caveats
from dmlsweep.estimators.checks.redundant_instruments import without_redundant_instruments
from dmlsweep.estimators.method import Method
from dmlsweep.inference import pooling
from dmlsweep.inference.draft import Draft
from dmlsweep.inference.equality import with_equality_tests
from dmlsweep.inference.weak_instruments import with_anderson_rubin


class NotIdentifiedError(InfeasibleError):
    """The data do not identify some of the effects. `identified` holds the others' estimates."""

    def __init__(self, reasons: dict[Key, str], identified: list[Estimate]) -> None:
        self.reasons = reasons
        self.identified = identified
        message = next(iter(reasons.values()))
        others = {each.estimand for each in identified} - {key.estimand for key in reasons}
        if others:
            message += f". These are identified: {', '.join(sorted(others))}"
        super().__init__(message)


def fit(
    method: Method, data: Data, rng: np.random.Generator, level: float = DEFAULT_LEVEL
) -> list[Estimate]:
    """One estimate for each score, estimand, arm and group, with its interval at `level`."""
    if data.sample_weight is not None and not data.sample_weight.all():
        data = data.at(np.flatnonzero(data.sample_weight))
    method.check(data)
    identification.check(data, reads_controls=method.reads_controls, flexible=method.flexible)
    data, instrument_warnings = without_redundant_instruments(data, method.reads_controls)

    if data.imputations:
        drafts = _run_on_imputations(method, data, rng, level)
    else:
        drafts = _run(method, data, rng, level)

    drafts = with_caveats([each.with_warnings(*instrument_warnings) for each in drafts], data)
    drafts = with_equality_tests([with_anderson_rubin(each) for each in drafts])
    estimates = [each.finished() for each in drafts if not each.unidentified]
    if reasons := {each.key: each.unidentified for each in drafts if each.unidentified}:
        raise NotIdentifiedError(reasons, estimates)
    return estimates


def _run_on_imputations(
    method: Method, data: Data, rng: np.random.Generator, level: float
) -> list[Draft]:
    from dmlsweep.imputation.chained_equations import complete

    def impute_and_run(stream: np.random.Generator) -> list[Draft]:
        return _run(method, complete(data, stream), stream, level)

    fits = parallel_map(impute_and_run, rng.spawn(data.imputations))
    if len({tuple(each.key for each in drafts) for drafts in fits}) > 1:
        raise InputError(f"{method.name} gave other estimands for one imputation than for another")
    return pooling.over_imputations(fits)


def _run(method: Method, data: Data, rng: np.random.Generator, level: float) -> list[Draft]:
    """The method's estimates on complete data, checked, since it may be a plug-in."""
    drafts = []
    for estimate in method.run(data, rng, level):
        check_estimate(estimate)
        draft = Draft.resuming(estimate)
        drafts.append(draft if draft.level == level else replace(draft, level=level))
    keys = [each.key for each in drafts]
    if len(set(keys)) < len(keys):
        key, count = Counter(keys).most_common(1)[0]
        raise InputError(
            f"{method.name} gave {count} estimates of {key.estimand!r}; "
            "give each its own estimand, arm, group or score"
        )
    return drafts
