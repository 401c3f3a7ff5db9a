"""A built-in method: a function of this package, with what it declares and its checked options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimands import Feature
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import Key
from dmlsweep.core.options import validate
from dmlsweep.errors import InputError
from dmlsweep.estimators.checks import features
from dmlsweep.estimators.expand import expand
from dmlsweep.estimators.method import Method
from dmlsweep.estimators.options import CommonOptions, CrossFitOptions, fewest_rows
from dmlsweep.learners import registry

# The code that several methods share. Raise a revision whenever its numbers change.
SHARED_REVISIONS = {
    "least-squares": 1,
    "selection": 1,
    "cv-penalty": 3,
    "cross-fitting": 1,
    "search": 3,
    "expand": 1,
    "average-effects": 1,
    "plus-average-effects": 1,
}
_LINEAR = ("ols", "glm", "lasso", "relaxed-lasso", "post-lasso", "ridge", "zero")


@dataclass(frozen=True)
class Declaration:
    """`function` is "module:name" in this package, and takes (data, rng, options)."""

    function: str
    description: str
    options: type[CommonOptions] = CommonOptions
    preset: Mapping[str, Any] = field(default_factory=dict)
    estimands: tuple[str, ...] = ("theta",)
    supports: frozenset[Feature] = frozenset()
    needs: frozenset[Feature] = frozenset()
    oracle: bool = False
    reads_controls: bool = True
    # Whether a pilot chooses one learner for each nuisance.
    pilots: bool = False
    # Of its own function and its preset. Raise it whenever their numbers change.
    revision: int = 1

    def validated(self, name: str, options: Mapping[str, Any]) -> CommonOptions:
        checked = validate(self.options, {**self.preset, **options}, name)
        if implied := checked.implied():
            return validate(self.options, {**self.preset, **implied, **options}, name)
        return checked

    def unused(self, options: CommonOptions) -> dict[str, str]:
        """Why each option that would change nothing would not."""
        return options.unused() | (
            {} if self.reads_controls else {"expand": "it reads no controls"}
        )


class BuiltInMethod(Method):
    def __init__(self, name: str, declared: Declaration, options: Mapping[str, Any]) -> None:
        self.name, self.declared = name, declared
        self.checked = checked = declared.validated(name, options)
        self.options = dict(checked)
        self.description, self.oracle = declared.description, declared.oracle
        self.reads_controls = declared.reads_controls
        self.flexible = checked.expand in ("interactions", "both")
        if isinstance(checked, CrossFitOptions):
            used = [learner for library in checked.libraries for learner in library]
            self.flexible |= checked.search or not all(each in _LINEAR for each in used)
            self.minimum_rows, self.splits = fewest_rows(checked.folds), checked.repeats
            self.needs_pilot = declared.pilots and max(map(len, checked.libraries)) > 1

    def refuse_idle_options(self) -> None:
        """A setting that would change nothing is a mistake, unless it only repeats the default."""
        unused = self.declared.unused(self.checked)
        usual = self.declared.validated(self.name, self.checked.implied()) if unused else None
        for key, reason in unused.items():
            if self.options[key] != getattr(usual, key):
                raise InputError(f"{self.name}: {key} would not be used, as {reason}")
        features.check_options(self.name, self.declared.estimands, self.checked)

    @property
    def planned(self) -> list[Key]:
        return self.checked.planned()

    @property
    def revisions(self) -> dict[str, int]:
        shared = {name: SHARED_REVISIONS[name] for name in self.checked.shared_code()}
        used = [learner for library in self.checked.libraries for learner in library]
        # Shared code counts from its first change on, so that naming it keeps the stored cells.
        changed = {name: revision for name, revision in shared.items() if revision > 1}
        return {"method": self.declared.revision, **changed, **registry.revisions(used)}

    def check(self, data: Data) -> None:
        declared = self.declared
        features.check_data(self.name, declared.supports, declared.needs, self.checked, data)

    def run(self, data: Data, rng: np.random.Generator, level: float) -> list[Estimate]:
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
