"""A design that keeps a real table's controls, and simulates D and Y with a known effect.

    Y = θD + g(X) + U
    D = m(X) + V

m is a learner's fit to the table's D, and g its fit to Y less θ̂m, for the table's own estimate θ̂.
V and U are the table's out-of-fold residuals, each times a random sign of its own. fitted_truth.py
has the steps, and the case of a binary D or Y. This is known as a plasmode simulation: it shows how
estimators fare on data like the user's.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, Field

from dmlsweep.core.data import Data
from dmlsweep.core.options import Number, Whole
from dmlsweep.designs import coded_table
from dmlsweep.designs.base import DataShape, Design
from dmlsweep.designs.partially_linear import constant_effect_truths
from dmlsweep.errors import InputError
from dmlsweep.learners import registry


class Calibrated(Design):
    """A real table's controls, with a treatment and an outcome drawn from fits to it."""

    files: ClassVar[tuple[str, ...]] = ("table",)

    # The path of the table's columns as numbers, in the file that `dmlsweep calibrate` writes.
    table: str
    # The learner that fits g and m.
    truth: Annotated[Any, AfterValidator(registry.check_learner)]
    theta: Number = 0.0
    # How many of the table's rows each replication draws. None takes them all.
    n: Whole | None = Field(None, ge=20)

    @property
    def revisions(self) -> dict[str, int]:
        # g and m change whenever the learner does. Its revision less 1 counts those changes.
        changes = sum(revision - 1 for revision in registry.revisions([self.truth]).values())
        return {"design": self.revision + changes}

    def shape(self) -> DataShape:
        whole = coded_table.read_shape(Path(self.table))
        if self.n is None:
            return whole
        if self.n > whole.n:
            raise InputError(f"calibrated: n is {self.n:,}, but the table has {whole.n:,} rows")
        return whole._replace(n=self.n)

    def draw(self, rng: np.random.Generator) -> Data:
        # Fitting loads the learners' libraries, which planning a sweep does not need.
        from dmlsweep.designs import fitted_truth

        n = self.shape().n
        model = fitted_truth.fit_file(Path(self.table), self.truth)
        y, d, g = model.draw(rng, self.theta)
        table = model.table
        rows: Any = slice(None)
        if n < table.n:
            # Without replacement: a repeated row would sit in both a training and a test fold.
            rows = np.sort(rng.choice(table.n, n, replace=False))
        group_names: Sequence[str] = ()
        if table.groups is not None:
            group_names, _ = table.group_levels
        return table.at(
            rows,
            y=y[rows],
            d=d[rows],
            truth=constant_effect_truths(self.theta, group_names),
            outcome_terms=_as_oracle_terms(g[rows]),
            treatment_terms=_as_oracle_terms(model.m[rows]),
        )


def _as_oracle_terms(values: np.ndarray) -> np.ndarray:
    """g or m (n,) as the regressors that an oracle is given: (n, 1), or (n, 0) if constant."""
    if np.ptp(values) > 0:
        return values[:, None]
    return np.empty((len(values), 0))
