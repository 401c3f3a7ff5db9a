"""Fit the partially linear model to a real table, and draw new D and Y from that fit.

This is the truth of the design `calibrated`. One learner does all the fitting:

1. Predict Y and D out of fold. Call the residuals R and V.
2. The table's effect is the partialling-out estimate θ̂ = Σ VR / Σ V², and U = R − θ̂V.
3. Fit the learner, on all rows, to the out-of-fold predictions. That gives l(X) for Y and m(X)
   for D, and g = l − θ̂m.

Step 3 is there because a fit to Y and D themselves would remember each row's errors, as confounding
that no estimator can learn. The out-of-fold predictions do not, but they depend on a row's fold,
and so are no function of the controls alone.

A new data set is a wild cluster bootstrap of the residuals, with Rademacher signs s and s′:

    D = m + sV
    Y = θD + g + s′U

Each row keeps the size of its errors, and each cluster their pattern. A binary D is drawn with the
probability m instead. If Y is binary too, it is drawn with the mean θD + g.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.parallel import one_library_thread
from dmlsweep.designs import coded_table
from dmlsweep.learners.controls import Controls
from dmlsweep.learners.stacking import run_library
from dmlsweep.learners.target import Target
from dmlsweep.learners.task import Batch, Task

# As many as cross-fitting has by default.
_FOLDS = 5
# No row's treatment is certain, so that every row says something about the effect.
_MIN_PROPENSITY = 0.01


@dataclass(frozen=True, eq=False)
class FittedTruth:
    """The model at the table's rows. g, m, u and v are (n,), and `effect` is θ̂."""

    table: Data
    effect: float
    g: np.ndarray
    m: np.ndarray
    u: np.ndarray
    v: np.ndarray

    def draw(
        self, rng: np.random.Generator, theta: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a new Y and D, and the g for which E[Y | D, X] = θD + g holds exactly."""
        table = self.table
        clustering = table.clustering
        v_signs, u_signs = rng.choice([-1.0, 1.0], (2, clustering.count))[:, clustering.codes]
        binary_treatment = is_two_valued(table.d)
        if binary_treatment:
            d = _correlated_bernoulli(rng, self.m, table.d, clustering)
        else:
            d = self.m + v_signs * self.v

        low = table.y.min()
        y_range = np.ptp(table.y)
        if binary_treatment and is_two_valued(table.y) and abs(theta) < y_range:
            # Both g and g + θ must lie between the outcome's two values.
            g = np.clip(self.g, low + max(-theta, 0), low + y_range - max(theta, 0))
            probabilities = (theta * d + g - low) / y_range
            y = low + y_range * _correlated_bernoulli(rng, probabilities, self.u, clustering)
            return y, d, g
        return theta * d + self.g + u_signs * self.u, d, self.g


def fit_file(path: Path, learner: str) -> FittedTruth:
    """Fit a coded table's file once in a process, and to the same values in every process."""
    status = path.stat()
    return _fit_file_once(path.resolve(), learner, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _fit_file_once(path: Path, learner: str, file_version: tuple[int, int]) -> FittedTruth:
    """`file_version` serves only as part of the cache's key."""
    table = coded_table.read(path)
    # Every replication hands out this one array.
    table.x.flags.writeable = False
    with one_library_thread():
        return fit(table, learner)


def fit(table: Data, learner: str) -> FittedTruth:
    """Take steps 1 to 3 of the module's docstring."""
    coded_table.check_can_imitate(table)
    clustering = table.clustering
    controls = Controls.standardised(table.x)
    # A fixed seed, since all replications must share one truth.
    cluster_folds = np.random.default_rng(0).permutation(clustering.count) % _FOLDS
    folds = cluster_folds[clustering.codes]

    def predict(
        columns: Sequence[np.ndarray], splits: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        """Predict k columns as (k, n), from (train, test) splits whose tests cover all rows."""
        tasks = []
        for column in columns:
            target = Target.standardised(column)
            for train, test in splits:
                tasks.append(Task(target, train, test, folds[train], 0))
        by_task = run_library(Batch(controls, tasks, {}, [learner])).predictions[0]
        predictions = np.empty((len(columns), table.n))
        for i, (task, prediction) in enumerate(zip(tasks, by_task, strict=True)):
            predictions[i // len(splits), task.test] = task.column.to_original(prediction.test)
        return predictions

    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(_FOLDS)]
    predicted_y, predicted_d = predict([table.y, table.d], splits)
    y_residuals = table.y - predicted_y
    v = table.d - predicted_d
    effect = float(v @ y_residuals / (v @ v))

    all_rows = np.arange(table.n)
    mean_y, m = predict([predicted_y, predicted_d], [(all_rows, all_rows)])
    if is_two_valued(table.d):
        m = np.clip(m, _MIN_PROPENSITY, 1 - _MIN_PROPENSITY)
        # A treatment that was assigned to whole clusters stays so, with one propensity for each.
        if np.array_equal(clustering.means(table.d)[clustering.codes], table.d):
            m = clustering.means(m)[clustering.codes]
    return FittedTruth(table, effect, g=mean_y - effect * m, m=m, u=y_residuals - effect * v, v=v)


def _correlated_bernoulli(
    rng: np.random.Generator,
    probabilities: np.ndarray,
    reference: np.ndarray,
    clustering: Clustering,
) -> np.ndarray:
    """Draw (n,) zeros and ones, about as correlated within clusters as `reference` (n,) is.

    The intraclass correlation of `reference` is ρ = 1 − (variance within clusters) / (variance).
    With probability √ρ a row uses its cluster's uniform draw in place of its own, so two rows
    share one with probability ρ. Either way, P(1) is the row's entry in `probabilities`.
    """
    n = clustering.n
    deviations = reference - clustering.means(reference)[clustering.codes]
    within_variance = np.sum(deviations**2) / max(n - clustering.count, 1)
    rho = max(0, 1 - within_variance / reference.var())
    uses_cluster_draw = rng.random(n) < np.sqrt(rho)
    cluster_draws = rng.random(clustering.count)[clustering.codes]
    row_draws = rng.random(n)
    return (np.where(uses_cluster_draw, cluster_draws, row_draws) < probabilities).astype(float)
