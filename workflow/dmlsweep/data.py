"""One data set: an outcome, a treatment and controls."""

from dataclasses import dataclass

import numpy as np

from dmlsweep.errors import InputError


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of the model Y = θD + g(X) + U, D = m(X) + V."""

    y: np.ndarray
    d: np.ndarray
    x: np.ndarray
    theta: float | None = None
    names: tuple[str, ...] | None = None
    # Whole numbers from 0. Rows that share one share a fold, and their errors may be correlated.
    clusters: np.ndarray | None = None
    # The true terms of each equation, one column each, which only the oracles may read.
    outcome_terms: np.ndarray | None = None
    treatment_terms: np.ndarray | None = None

    def __post_init__(self) -> None:
        x = np.asarray(self.x)
        object.__setattr__(self, "x", x if x.dtype == np.float32 else x.astype(float, copy=False))
        object.__setattr__(self, "y", np.asarray(self.y, dtype=float))
        object.__setattr__(self, "d", np.asarray(self.d, dtype=float))
        if self.x.ndim != 2 or not self.y.shape == self.d.shape == self.x.shape[:1]:
            raise InputError("y and d need one value for each row of x")

    @property
    def n(self) -> int:
        return self.x.shape[0]

    @property
    def p(self) -> int:
        return self.x.shape[1]
