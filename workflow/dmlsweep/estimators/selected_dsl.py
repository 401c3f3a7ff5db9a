"""The selected Double Super Learner of Alanazi (2022): a pilot picks one learner for each nuisance.

In a sweep the pilot runs once, on data sets of its own. On one table it runs on a subsample.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dmlsweep.core.data import Data
from dmlsweep.core.parallel import on_step
from dmlsweep.estimators.cross_fitted import on_controls
from dmlsweep.estimators.options import CrossFitOptions
from dmlsweep.inference.draft import Draft

# A pilot on one table takes half its rows, within these bounds.
_PILOT_ROWS = (200, 2000)
# It also takes this many rows for each fold from each level of a rare treatment or outcome.
_ROWS_PER_LEVEL_AND_FOLD = 10
# The weights of one split are too noisy to choose by.
_PILOT_SPLITS = 3


def selected_dsl(data: Data, rng: np.random.Generator, options: CrossFitOptions) -> list[Draft]:
    if options.has_several_learners:
        pilot = _subsample(data, rng, options.folds)
        options = options.model_copy(update=choose_learners([pilot], rng, options, _PILOT_SPLITS))
    return on_controls(data, rng, options)


def choose_learners(
    datasets: Iterable[Data], rng: np.random.Generator, options: CrossFitOptions, splits: int = 1
) -> dict[str, Any]:
    """The options that name each nuisance's heaviest learner over the pilot data sets."""
    pilot_options = options.model_copy(update={"repeats": splits, "estimand": None})
    # The pilot's splits are no steps of the progress bar.
    with on_step(lambda: None):
        weights = [on_controls(data, rng, pilot_options)[0].weights for data in datasets]
    choices = {}
    for role in ("outcome", "treatment"):
        totals = np.sum([list(fit[role].values()) for fit in weights], axis=0)
        choices[f"{role}_learners"] = [options.library(role)[totals.argmax()]]
    return choices


def _subsample(data: Data, rng: np.random.Generator, folds: int) -> Data:
    order = rng.permutation(data.n)
    levels = [data.d[order] == arm for arm in range(len(data.arms or ()))]
    for column in (data.y[order], data.d[order]):
        levels += [column == column[0], column != column[0]]
    rows = [order[: int(np.clip(data.n // 2, *_PILOT_ROWS))]]
    rows += [order[in_level][: _ROWS_PER_LEVEL_AND_FOLD * folds] for in_level in levels]
    return data.at(np.unique(np.concatenate(rows)), groups=None)
