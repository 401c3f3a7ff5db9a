"""The one cross-fitting routine. Folds, stacks, repeats and variances serve every model."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from dmlsweep.core.data import Data, is_two_valued
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.parallel import parallel_map, step_done
from dmlsweep.errors import InfeasibleError
from dmlsweep.estimators.dml.folds import Folds, draw_folds
from dmlsweep.estimators.dml.nuisance import Nuisance, NuisanceFit, fit_nuisances
from dmlsweep.estimators.options import CrossFitOptions, fewest_rows
from dmlsweep.inference import pooling
from dmlsweep.inference.variance import Effect, effective_clusters, with_errors

_FEWEST_CLUSTERS = 6
# An absorbed factor with this many levels is a panel's units, which folds keep whole.
_FEWEST_UNITS = 30


class Model(Protocol):
    @property
    def nuisances(self) -> Mapping[Any, Nuisance]:
        """What it needs predicted."""

    def effects(self, fits: Mapping[Any, NuisanceFit], folds: Folds) -> list[Effect]:
        """Its estimates and their influence values, from one split's predictions."""


def cross_fit(
    data: Data, models: Sequence[Model], rng: np.random.Generator, options: CrossFitOptions
) -> list[Estimate]:
    """All models share the folds, so one's estimates do not depend on which others are fitted."""
    weights = None if data.sample_weight is None else data.sample_weight / data.sample_weight.mean()
    strata, units, reuse = _strata(data), _units(data), options.settings == "tuned"

    def fit_split(folds: Folds) -> list[Estimate]:
        effects = []
        for model in models:
            fits = fit_nuisances(model.nuisances, folds, options, weights)
            details = _learner_details(model.nuisances, fits)
            effects += [effect.detailed(**details) for effect in model.effects(fits, folds)]
        effects.sort(key=lambda effect: options.estimands.index(effect.key.estimand))
        step_done()
        return with_errors(effects, data.clusters, effective_clusters)

    drawn = [draw_folds(rng, options.folds, strata, units, reuse) for _ in range(options.repeats)]
    return pooling.over_splits(parallel_map(fit_split, drawn))


def check_size(data: Data, folds: int) -> None:
    if data.n < fewest_rows(folds):
        raise InfeasibleError(f"{folds} folds need {fewest_rows(folds)} rows, not {data.n}")
    needed, units = max(folds, _FEWEST_CLUSTERS), _units(data)
    if units is not None and (count := units.max() + 1) < needed:
        raise InfeasibleError(f"{folds} folds need {needed} clusters, not {count}")
    # Beside absorbed effects the learners predict a residual, and need no level in each fold.
    rarest = np.bincount(_strata(data).astype(int)).min()
    if rarest < folds and data.absorb is None:
        raise InfeasibleError(
            f"{folds} folds need {folds} rows at each treatment level, not {rarest}"
        )


def _strata(data: Data) -> np.ndarray:
    if data.arms is not None:
        return data.d
    return (data.d != data.d[0]) * float(is_two_valued(data.d))


def _units(data: Data) -> np.ndarray | None:
    """What is left of a unit's rows beside its mean tells of its other rows."""
    if data.clusters is not None or data.absorb is None:
        return data.clusters
    largest = data.absorb[:, data.absorb.max(axis=0).argmax()]
    return largest if largest.max() + 1 >= _FEWEST_UNITS else None


def _learner_details(
    nuisances: Mapping[Any, Nuisance], fits: Mapping[Any, NuisanceFit]
) -> dict[str, Any]:
    weights, best_counts = {}, {}
    for role in dict.fromkeys(nuisance.role for nuisance in nuisances.values()):
        own = [fits[name] for name, nuisance in nuisances.items() if nuisance.role == role]
        names, stacks = own[0].names, np.vstack([fit.weights for fit in own])
        if len(stacks):
            best = np.bincount(stacks.argmax(axis=1), minlength=len(names))
            weights[role] = dict(zip(names, stacks.mean(axis=0).tolist(), strict=True))
            best_counts[role] = dict(zip(names, best.tolist(), strict=True))
    failures = dict.fromkeys(failure for fit in fits.values() for failure in fit.failures)
    return {"weights": weights, "best_counts": best_counts, "learner_failures": tuple(failures)}
