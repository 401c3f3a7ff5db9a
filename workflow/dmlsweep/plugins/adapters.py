"""A user's function as an ordinary method, design or learner."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.errors import InputError
from dmlsweep.estimators.method import Method
from dmlsweep.learners import Supplied
from dmlsweep.plugins.python_files import is_reference, load


class PluginMethod(Method):
    def __init__(self, name: str, options: Mapping[str, Any], oracle: bool) -> None:
        self.name, self.options, self.oracle = name, dict(options), oracle

    def run(self, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
        function = load(self.name)
        given = {"level": level} if "level" in signature(function).parameters else {}
        # A plug-in that centres in place must not change what the next one sees.
        result = function(data.copy(), rng, **given | self.options)
        estimates = list(result) if isinstance(result, list | tuple) else [result]
        if not estimates or not all(isinstance(each, Estimate) for each in estimates):
            raise InputError(
                f"{self.name} must return a dmlsweep.Estimate or a list of them, "
                f"not {type(result).__name__}"
            )
        return estimates


class PluginDesign:
    available = None

    def __init__(self, name: str, parameters: Mapping[str, Any]) -> None:
        self.name, self.parameters = name, dict(parameters)
        self.revisions: dict[str, int] = {}

    def shape(self) -> None:
        return None

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        data = load(self.name)(rng, **self.parameters)
        if not isinstance(data, Data):
            raise InputError(f"{self.name} must return a dmlsweep.Data, not {type(data).__name__}")
        return data


class PluginLearner(Supplied):
    def prototype(self) -> Any:
        return load(self)


def with_learners(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in's settings, in which a reference can only be to a learner."""

    def adapted(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(adapted, value))
        return PluginLearner(value) if is_reference(value) else value

    return {key: adapted(value) for key, value in settings.items()}
