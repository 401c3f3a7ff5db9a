"""What every built-in design provides."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from dmlsweep.data import Data
from dmlsweep.options import Options


class Shape(NamedTuple):
    n: int
    p: int
    binary: bool


class Design(Options):
    """A design's fields are its parameters."""

    # Part of every cell's hash: raise it whenever the numbers drawn change.
    revision: ClassVar[int] = 1

    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Data: ...


def toeplitz_normal(rng: np.random.Generator, n: int, p: int, correlation: float) -> np.ndarray:
    """Standard normal columns with correlation^|i − j|, as an AR(1) recursion over columns."""
    columns = rng.standard_normal((p, n), dtype=np.float32)
    columns[1:] *= np.float32(np.sqrt(1 - correlation**2))
    carry = np.float32(correlation)
    for j in range(1, p):
        columns[j] += carry * columns[j - 1]
    return columns.T


def expit(value: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * value)
