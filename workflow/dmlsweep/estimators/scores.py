"""From out-of-fold residuals to an estimate and its standard error."""

from collections.abc import Sequence

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.ols import jackknife_se, residual
from dmlsweep.estimators.options import CrossFitOptions, Score


def solve_score(
    data: Data,
    u: np.ndarray,
    v: np.ndarray,
    labels: np.ndarray,
    score: Score,
    options: CrossFitOptions,
    removed: np.ndarray | None = None,
) -> tuple[float, float]:
    """Solve Σ v·(u − θ·regressor) = 0, in each fold or over all. `labels` are the rows' folds.

    `removed` spans what least squares took out of u and v, which the jackknife allows for.
    """
    if v.std() <= 1e-3 * data.d.std():
        raise InfeasibleError(
            "the controls reproduce the treatment, so its effect cannot be told from theirs"
        )
    regressor = v
    if score == "instrumented":
        regressor = data.d if removed is None else residual(data.d, removed)
    fold_weight = np.ones(data.n)
    if data.clusters is not None and options.variance != "jackknife":
        # Each fold counts as the mean of its clusters, as in Chiang, Kato, Ma and Sasaki (2022).
        first_rows = np.unique(data.clusters, return_index=True)[1]
        counts = np.bincount(labels[first_rows])
        fold_weight = counts.mean() / counts[labels]
    instrument = v * fold_weight
    groups = labels if options.pooling == "average" else np.zeros_like(labels)
    slopes = np.bincount(groups, instrument * regressor)
    estimates = np.bincount(groups, instrument * u) / slopes
    estimate = estimates.mean()
    if options.variance == "jackknife":
        removed = np.empty((data.n, 0)) if removed is None else removed
        se = jackknife_se(removed, v, u - estimate * regressor, data.clusters)
        return float(estimate), float(se * (v @ v) / abs(v @ regressor))
    if options.variance == "published":
        # Equations 47 and 48 of Alanazi (2022), in which u stands where the residual belongs.
        influence = instrument * u / np.bincount(groups, instrument * v)[groups]
        influence *= np.sqrt(np.bincount(groups)[groups] / data.n / len(slopes))
        between_folds = estimates.var() / data.n
    else:
        influence = instrument * (u - estimate * regressor) / slopes[groups] / len(slopes)
        between_folds = 0.0
    if data.clusters is not None:
        influence = np.bincount(data.clusters, influence / np.sqrt(fold_weight))
    return float(estimate), float(np.sqrt(influence @ influence + between_folds))


def pool_splits(results: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The median over repeated splits, with their spread added to the variance."""
    estimates, errors = np.transpose(results)
    estimate = np.median(estimates)
    return float(estimate), float(np.sqrt(np.median(errors**2 + (estimates - estimate) ** 2)))
