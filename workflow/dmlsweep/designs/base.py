"""The interface of a design: what a sweep may ask of one, and the base class of built-in ones."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.options import Options


class DataShape(NamedTuple):
    """What a sweep needs to know of a design's data to plan its time and memory."""

    n: int
    p: int
    # Whether the treatment is binary.
    binary: bool
    instruments: int = 0
    # The number of the treatment's arms, its baseline included.
    arms: int = 2


class Drawable(Protocol):
    """A design with its parameters filled in, whether it is built in or a plug-in."""

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def revisions(self) -> dict[str, int]:
        """The revision of each piece of built-in code that the design runs."""

    @property
    def available(self) -> int | None:
        """The number of ready-made data sets, or None if each is drawn afresh."""

    def shape(self) -> DataShape | None:
        """The size of the design's data, if that is known without drawing any."""

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        """The data set of one replication. Replications are counted from 0."""


class Design(Options):
    """A built-in design, whose fields are its parameters.

    The report quotes the first line of a subclass's docstring as the design's description.
    """

    # Part of every cell's hash: raise it whenever the numbers drawn change.
    revision: ClassVar[int] = 1
    # The parameters that name a file or a folder, whose content enters the cell's hash.
    files: ClassVar[tuple[str, ...]] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        return self.model_dump()

    @property
    def revisions(self) -> dict[str, int]:
        return {"design": self.revision}

    @property
    def available(self) -> int | None:
        return None

    def replicate(self, rng: np.random.Generator, replication: int) -> Data:
        return self.draw(rng)

    @abstractmethod
    def shape(self) -> DataShape: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Data: ...
