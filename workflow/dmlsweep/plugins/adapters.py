"""A user's function as an ordinary method, design or learner.

Plug-ins are adapted here, at the edge, so that no estimator or sweep asks whether it was given one.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np

from dmlsweep.core.absorbed_dummies import with_dummies
from dmlsweep.core.data import FEATURE_FIELDS, Data
from dmlsweep.core.estimands import Feature
from dmlsweep.core.estimate import ANDERSON_RUBIN, DEFAULT_LEVEL, Estimate
from dmlsweep.core.key import NO_SCORE
from dmlsweep.errors import InfeasibleError, InputError
from dmlsweep.estimators.method import Method
from dmlsweep.learners.registry import SuppliedLearner
from dmlsweep.plugins import runtime, snapshots
from dmlsweep.plugins.caught_warnings import recording_warnings
from dmlsweep.plugins.python import modules
from dmlsweep.plugins.r import objects, process
from dmlsweep.plugins.references import is_r, is_reference, split

_MOST_WARNINGS = 10


class PluginMethod(Method):
    def __init__(self, name: str, options: Mapping[str, Any], oracle: bool) -> None:
        self.name, self.options, self.oracle = name, dict(options), oracle
        self._names_level_when_loaded = False

    @property
    def takes_level(self) -> bool:
        """Whether the function names `level`, and no option of the user's sets it."""
        return "level" not in self.options and (
            self._names_level_when_loaded or "level" in self._parameters
        )

    @cached_property
    def _parameters(self) -> list[str]:
        return snapshots.parameters(self.name, runtime.current_snapshot(split(self.name)[0]))

    def check(self, data: Data) -> None:
        # A study may well try an estimator that ignores something, and scores it against the truth.
        if split(self.name)[0] in runtime.pinned:
            return
        for feature in data.features:
            field = FEATURE_FIELDS[feature]
            # Absorbed effects can be handed over as dummies.
            if feature != Feature.ABSORB and not self._reads(field):
                raise InfeasibleError(
                    f"{self.name} does not support {feature}: it never reads the data's `{field}`"
                )

    def _reads(self, field: str) -> bool:
        """Whether its code names the field, or hands the data on to `dmlsweep.estimate`."""
        words = snapshots.words(runtime.current_snapshot(split(self.name)[0]))
        return field in words or "estimate()" in words

    def run(self, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
        if data.absorb is not None and not self._reads("absorb"):
            data = with_dummies(data)
        call = self._call_r if is_r(split(self.name)[0]) else self._call_python
        estimates, messages = call(data, rng, level)
        if level != DEFAULT_LEVEL and not self.takes_level and "level" not in self.options:
            messages += _level_warnings(estimates, level)
        # Scores only tell estimates apart, so a single one is filed as every plug-in's is.
        one_score = len({each.key.target for each in estimates}) == len(estimates)
        return [
            replace(
                each,
                score=NO_SCORE if one_score else each.score,
                warnings=tuple(dict.fromkeys([*_texts(each.warnings), *messages]))[:_MOST_WARNINGS],
                others=(),
            )
            for each in estimates
        ]

    def _call_python(
        self, data: Data, rng: np.random.Generator, level: float
    ) -> tuple[list[Estimate], list[str]]:
        file, name = split(self.name)
        snapshot = runtime.current_snapshot(file)
        function = modules.function(snapshot, name)
        self._names_level_when_loaded = _names_level(function)
        arguments = ({"level": level} if self._names_level_when_loaded else {}) | _copied(
            self.options
        )
        with modules.calling(snapshot), recording_warnings() as messages:
            # A plug-in that centres in place must not change what the next one sees.
            result = function(data.copy(), rng, **arguments)
        returned = list(result) if isinstance(result, list | tuple) else [result]
        if not returned or not all(isinstance(each, Estimate) for each in returned):
            raise InputError(
                f"{self.name} must return a dmlsweep.Estimate or a list of them, "
                f"not {type(result).__name__}"
            )
        # What `dmlsweep.estimate` returns holds the same fit's other estimates.
        estimates = [each for first in returned for each in (first, *first.others)]
        return list(dict.fromkeys(estimates)), messages

    def _call_r(
        self, data: Data, rng: np.random.Generator, level: float
    ) -> tuple[list[Estimate], list[str]]:
        file, name = split(self.name)
        arguments = {"data": objects.from_data(data), "options": self.options, "level": level}
        result, messages = process.call(runtime.current_snapshot(file), name, rng, **arguments)
        with _errors_naming(self.name):
            return objects.to_estimates(result), messages


class PluginDesign:
    available = None

    def __init__(self, name: str, parameters: Mapping[str, Any]) -> None:
        self.name, self.parameters = name, dict(parameters)
        self.revisions: dict[str, int] = {}

    def shape(self) -> None:
        return None

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        file, name = split(self.name)
        snapshot = runtime.current_snapshot(file)
        if is_r(file):
            result, messages = process.call(snapshot, name, rng, options=self.parameters)
            for text in messages:
                warnings.warn(f"{self.name}: {text}", stacklevel=1)
            with _errors_naming(self.name):
                return objects.to_data(result)
        function = modules.function(snapshot, name)
        with modules.calling(snapshot):
            data = function(rng, **_copied(self.parameters))
        if not isinstance(data, Data):
            raise InputError(f"{self.name} must return a dmlsweep.Data, not {type(data).__name__}")
        return data


class PluginLearner(SuppliedLearner):
    def prototype(self) -> Any:
        return runtime.load(self)


def with_learners(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in's settings, in which a reference can only be to a learner."""

    def adapted(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(adapted, value))
        if is_reference(value) and is_r(split(value)[0]):
            raise InputError(f"{value}: a learner must be written in Python")
        return PluginLearner(value) if is_reference(value) else value

    return {key: adapted(value) for key, value in settings.items()}


def _level_warnings(estimates: list[Estimate], level: float) -> list[str]:
    """`fit` derives an interval from an SE, and an Anderson–Rubin set, anew at any level."""
    if any(each.has_own_interval and ANDERSON_RUBIN not in each.ci_methods for each in estimates):
        return [f"its own interval may not be at {level:g}: it takes no `level`"]
    return []


def _copied(value: Any) -> Any:
    """A copy of a study's lists and mappings, which the function may change in place."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _texts(texts: Any) -> list[str]:
    """A plug-in may give one warning, or any sequence of them."""
    return [texts] if isinstance(texts, str) else list(map(str, texts))


def _names_level(function: Callable[..., Any]) -> bool:
    # A compiled function may have no signature.
    with suppress(ValueError):
        return "level" in signature(function).parameters
    return False


@contextmanager
def _errors_naming(reference: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{reference}: {error}") from None
