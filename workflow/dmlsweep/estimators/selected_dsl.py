"""The selected Double Super Learner: a pilot picks one learner for each nuisance."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.estimate import Estimate
from dmlsweep.core.parallel import on_step
from dmlsweep.estimators.cross_fitted import on_controls
from dmlsweep.estimators.options import CrossFitOptions

# A pilot on one table takes half its rows, within these bounds.
_PILOT_ROWS = (200, 2000)
# The weights of one split are too noisy to choose by.
_PILOT_SPLITS = 3


def choose_learners(
    datasets: Iterable[Data], rng: np.random.Generator, options: CrossFitOptions, splits: int = 1
) -> dict[str, Any]:
    """The options that name each nuisance's heaviest learner over the pilot data sets."""
    with on_step(lambda: None):
        once = options.model_copy(update={"repeats": splits, "estimand": None})
        weights = [on_controls(data, rng, once)[0].weights for data in datasets]
    chosen = {}
    for nuisance, library in zip(("outcome", "treatment"), options.libraries, strict=True):
        totals = np.sum([list(fit[nuisance].values()) for fit in weights], axis=0)
        chosen[f"{nuisance}_learners"] = [library[totals.argmax()]]
    return chosen


def _subsample(data: Data, rng: np.random.Generator, folds: int) -> Data:
    """Random rows, with enough of each level of a rare treatment or outcome to fit them."""
    order = rng.permutation(data.n)
    kept = [order[: int(np.clip(data.n // 2, *_PILOT_ROWS))]]
    for column in (data.y[order], data.d[order]):
        kept += [order[(column == column[0]) == same][: 10 * folds] for same in (True, False)]
    for arm in range(len(data.arms or ())):
        kept.append(order[data.d[order] == arm][: 10 * folds])
    return data.at(np.unique(np.concatenate(kept)), groups=None)


def selected_dsl(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Estimate]:
    if max(map(len, options.libraries)) > 1:
        pilot = _subsample(data, rng, options.folds)
        options = options.model_copy(update=choose_learners([pilot], rng, options, _PILOT_SPLITS))
    return on_controls(data, rng, options)
