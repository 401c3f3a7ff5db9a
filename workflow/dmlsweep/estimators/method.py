"""What a method declares about itself. Nothing is guessed from its name or its options."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.key import Key


class Method(ABC):
    """An estimator with its resolved options, built in or from a plug-in."""

    name: str
    options: dict[str, Any]
    # One line for a reader.
    description: str = ""
    # Whether it is told what no real analysis knows, and so is a benchmark and is not ranked.
    oracle: bool = False
    reads_controls: bool = True
    # Whether it fits curves or products of the controls, and so could predict D exactly.
    flexible: bool = False
    # Whether a sweep should call `pilot` once per scenario, before the replications.
    needs_pilot: bool = False
    minimum_rows: int = 4
    # How many sample splits it fits, each of which is a step of progress.
    splits: int = 0

    @property
    def planned(self) -> list[Key]:
        """The estimates that it is known to give, before the data's arms and groups."""
        return [Key()]

    @property
    def revisions(self) -> dict[str, int]:
        """The revision of each piece of built-in code that it runs."""
        return {}

    def check(self, data: Data) -> None:  # noqa: B027
        """Refuse by name any feature of these data that it cannot honour."""

    @abstractmethod
    def run(self, data: Data, rng: np.random.Generator, level: float) -> Sequence[Estimate]:
        """Fit complete data. Only `fit` calls this, and it finishes the estimates."""

    def pilot(self, datasets: Iterable[Data], rng: np.random.Generator) -> dict[str, Any]:
        """The options that it chooses on `datasets`."""
        return {}

    def after_pilot(self, chosen: Mapping[str, Any]) -> "Method":
        """The method with the options that its pilot chose."""
        return self
