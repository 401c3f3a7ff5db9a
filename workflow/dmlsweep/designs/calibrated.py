"""A design that keeps a real table's controls, and simulates D and Y with a known effect."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs import coded_table
from dmlsweep.designs.base import DataShape, Design, one_effect
from dmlsweep.errors import InputError
from dmlsweep.learners import registry


class Calibrated(Design):
    """A real table's controls, with a treatment and an outcome drawn from fits to it."""

    files: ClassVar[tuple[str, ...]] = ("table",)

    # As written by `dmlsweep calibrate`.
    table: str
    # The learner that fits g and m.
    truth: Annotated[Any, AfterValidator(registry.checked)]
    theta: Number = 0.0
    # How many of the table's rows each replication draws. None takes them all.
    n: Whole | None = Field(None, ge=20)

    @property
    def revisions(self) -> dict[str, int]:
        # The truth is a learner's fit, so it changes whenever that learner does.
        changes = sum(revision - 1 for revision in registry.revisions([self.truth]).values())
        return {"design": self.revision + changes}

    def shape(self) -> DataShape:
        whole = coded_table.shape(Path(self.table))
        if self.n and self.n > whole.n:
            raise InputError(f"calibrated: n is {self.n:,}, but the table has {whole.n:,} rows")
        return whole._replace(n=self.n or whole.n)

    def draw(self, rng: np.random.Generator) -> Data:
        from dmlsweep.designs.fitted_truth import fitted_truth

        n = self.shape().n
        truth = fitted_truth(Path(self.table), self.truth)
        y, d, g = truth.draw(rng, self.theta)
        real = truth.real
        # Without replacement: a repeated row would sit in both a training and a test fold.
        rows: Any = np.sort(rng.choice(real.n, n, replace=False)) if n < real.n else slice(None)
        return real.at(
            rows,
            y=y[rows],
            d=d[rows],
            truth=one_effect(self.theta, () if real.groups is None else real.group_levels[0]),
            outcome_terms=_as_terms(g[rows]),
            treatment_terms=_as_terms(truth.m[rows]),
        )


def _as_terms(values: np.ndarray) -> np.ndarray:
    return values[:, None] if np.ptp(values) > 0 else np.empty((len(values), 0))
