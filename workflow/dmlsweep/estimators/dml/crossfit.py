"""The one cross-fitting routine: folds, stacks, repeats and variances serve every model.

Each row's nuisances are predicted by learners that were trained on the other folds. A learner can
then overfit without its errors being correlated with the row's own noise.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.data import Data
from dmlsweep.core.levels import is_two_valued
from dmlsweep.core.parallel import parallel_map, step_done
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.folds import Folds, draw_folds
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFits, fit_nuisances
from dmlsweep.estimators.options import CrossFitOptions, fewest_rows
from dmlsweep.inference import pooling
from dmlsweep.inference.draft import Draft
from dmlsweep.inference.effect import Effect
from dmlsweep.inference.variance import effective_degrees_of_freedom, with_standard_errors

# With fewer, a training set could not be divided into inner folds.
_FEWEST_CLUSTERS = 6
# From this many on, folds keep a panel's units whole even if they are not the clusters.
_FEWEST_UNITS = 30


class Model(Protocol):
    @property
    def nuisances(self) -> Mapping[Any, Nuisance]:
        """What it needs predicted, under keys of its own choice."""

    def effects(self, fits: NuisanceFits, folds: Folds) -> list[Effect]:
        """Its estimates and their influence values, from one split's predictions."""


def cross_fit(
    data: Data, models: Sequence[Model], rng: np.random.Generator, options: CrossFitOptions
) -> list[Draft]:
    """All models share the folds, so one's estimates do not depend on which others are fitted."""
    weights = None if data.sample_weight is None else data.sample_weight / data.sample_weight.mean()

    def fit_split(folds: Folds) -> list[Draft]:
        effects = []
        for model in models:
            fits = fit_nuisances(model.nuisances, folds, options, weights)
            details = _learner_details(model.nuisances, fits)
            effects += [effect.with_details(**details) for effect in model.effects(fits, folds)]
        effects.sort(key=lambda effect: options.estimands.index(effect.key.record))
        step_done()
        return with_standard_errors(effects, data.clustering, effective_degrees_of_freedom)

    strata, units, reuse = _strata(data), _kept_whole(data), options.settings == "tuned"
    splits = [draw_folds(rng, options.folds, strata, units, reuse) for _ in range(options.repeats)]
    return pooling.over_splits(parallel_map(fit_split, splits))


def check_enough_rows(data: Data, folds: int) -> None:
    if data.n < fewest_rows(folds):
        raise InfeasibleError(f"{folds} folds need {fewest_rows(folds)} rows, not {data.n}")
    units, needed = _kept_whole(data), max(folds, _FEWEST_CLUSTERS)
    if units.is_clustered and units.count < needed:
        raise InfeasibleError(f"{folds} folds need {needed} clusters, not {units.count}")
    # With absorbed effects the learners predict a residual, and need not see each level.
    rarest = np.bincount(_strata(data).astype(int)).min()
    if rarest < folds and data.absorb is None:
        raise InfeasibleError(
            f"{folds} folds need {folds} rows at each treatment level, not {rarest}"
        )


def _strata(data: Data) -> np.ndarray:
    """(n,): the treatment's levels, or one stratum for a dose."""
    if data.arms is not None:
        return data.d
    if is_two_valued(data.d):
        # Counted from the first row, so that recoding the treatment leaves the folds as they are.
        return (data.d != data.d[0]).astype(float)
    return np.zeros(data.n)


def _kept_whole(data: Data) -> Clustering:
    """The rows that share a fold. A unit's residuals sum to zero, so each tells of the others."""
    return data.units if data.units.count >= _FEWEST_UNITS else data.clustering


def _learner_details(nuisances: Mapping[Any, Nuisance], fits: NuisanceFits) -> dict[str, Any]:
    """The stacking weights by role, and the learners that failed, as fields of the estimate."""
    weights, best_counts = {}, {}
    for role in dict.fromkeys(nuisance.role for nuisance in nuisances.values()):
        role_fits = [fits[key] for key, nuisance in nuisances.items() if nuisance.role == role]
        names = role_fits[0].learner_names
        stacks = np.vstack([fit.stacking_weights for fit in role_fits])
        if len(stacks):
            heaviest = np.bincount(stacks.argmax(axis=1), minlength=len(names))
            weights[role] = dict(zip(names, stacks.mean(axis=0).tolist(), strict=True))
            best_counts[role] = dict(zip(names, heaviest.tolist(), strict=True))
    failures = dict.fromkeys(failure for fit in fits.values() for failure in fit.failures)
    return {"weights": weights, "best_counts": best_counts, "learner_failures": tuple(failures)}
