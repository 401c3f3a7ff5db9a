"""A built-in method: a function of this package, with what it declares and its checked options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import THETA, Estimand, Feature
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import Key
from dmlsweep.core.options import validate
from dmlsweep.errors import InputError
from dmlsweep.estimators.checks import features
from dmlsweep.estimators.expand import WITH_PRODUCTS, expand
from dmlsweep.estimators.method import Method
from dmlsweep.estimators.options import CommonOptions, CrossFitOptions, fewest_rows
from dmlsweep.learners import registry as learners

# The code that several methods share. Raise a revision whenever its numbers change.
SHARED_REVISIONS = {
    "least-squares": 1,
    "selection": 1,
    "cv-penalty": 4,
    "cross-fitting": 1,
    "search": 4,
    "expand": 1,
    "average-effects": 1,
    "plus-average-effects": 3,
}
_LINEAR_LEARNERS = ("ols", "glm", "lasso", "relaxed-lasso", "post-lasso", "ridge", "zero")


@dataclass(frozen=True)
class Declaration:
    """A method's entry in the registry."""

    # "module:name" in this package, loaded when it first runs. It takes (data, rng, options).
    function: str
    description: str
    options: type[CommonOptions] = CommonOptions
    # The method's own defaults for those options.
    preset: Mapping[str, Any] = field(default_factory=dict)
    estimands: tuple[Estimand, ...] = (THETA,)
    supports: frozenset[Feature] = frozenset()
    needs: frozenset[Feature] = frozenset()
    oracle: bool = False
    reads_controls: bool = True
    # Whether a pilot chooses one learner for each nuisance.
    pilots: bool = False
    # Of its own function and its preset. Raise it whenever their numbers change.
    revision: int = 1

    def validated(self, name: str, options: Mapping[str, Any]) -> CommonOptions:
        """The user's options, over any that they imply, over the preset."""
        checked = validate(self.options, {**self.preset, **options}, name)
        if implied := checked.implied():
            return validate(self.options, {**self.preset, **implied, **options}, name)
        return checked

    def unused(self, options: CommonOptions) -> dict[str, str]:
        """The options that would change nothing, each with the reason."""
        reasons = options.unused()
        if not self.reads_controls:
            reasons["expand"] = "it reads no controls"
        return reasons


class BuiltInMethod(Method):
    def __init__(self, name: str, declared: Declaration, options: Mapping[str, Any]) -> None:
        self.name = name
        self.declared = declared
        self.checked = checked = declared.validated(name, options)
        self.options = dict(checked)
        self.description = declared.description
        self.oracle = declared.oracle
        self.reads_controls = declared.reads_controls
        self.flexible = checked.expand in WITH_PRODUCTS
        if isinstance(checked, CrossFitOptions):
            if checked.search or any(each not in _LINEAR_LEARNERS for each in checked.all_learners):
                self.flexible = True
            self.minimum_rows = fewest_rows(checked.folds)
            self.splits = checked.repeats
            self.needs_pilot = declared.pilots and checked.has_several_learners

    def check_options(self) -> None:
        """A setting that would change nothing is a mistake, unless it only repeats the default."""
        if unused := self.declared.unused(self.checked):
            defaults = self.declared.validated(self.name, self.checked.implied())
            for key, reason in unused.items():
                if self.options[key] != getattr(defaults, key):
                    raise InputError(f"{self.name}: {key} would not be used, as {reason}")
        features.check_options(self.name, self.declared.estimands, self.checked)

    @property
    def planned(self) -> list[Key]:
        return self.checked.planned()

    @property
    def revisions(self) -> dict[str, int]:
        revisions = {"method": self.declared.revision}
        for name in self.checked.shared_code():
            # Shared code counts from its first change on, so that naming it keeps the stored cells.
            if SHARED_REVISIONS[name] > 1:
                revisions[name] = SHARED_REVISIONS[name]
        return revisions | learners.revisions(self.checked.all_learners)

    def check(self, data: Data) -> None:
        declared = self.declared
        features.check_data(self.name, declared.supports, declared.needs, self.checked, data)

    def run(self, data: Data, rng: np.random.Generator, level: float) -> Sequence[Estimate]:
        function = resolve_name(f"{__package__}.{self.declared.function}")
        return function(self._expanded(data), rng, self.checked)

    def pilot(self, datasets: Iterable[Data], rng: np.random.Generator) -> dict[str, Any]:
        from dmlsweep.estimators.selected_dsl import choose_learners

        assert isinstance(self.checked, CrossFitOptions)
        return choose_learners(map(self._expanded, datasets), rng, self.checked)

    def after_pilot(self, chosen: Mapping[str, Any]) -> Method:
        return BuiltInMethod(self.name, self.declared, {**self.options, **chosen})

    def _expanded(self, data: Data) -> Data:
        return expand(data, self.checked.expand) if self.reads_controls else data
