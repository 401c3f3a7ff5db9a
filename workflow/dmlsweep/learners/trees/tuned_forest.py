"""A random forest whose settings minimise its out-of-bag squared error, as in Raina (2024).

Three settings are searched: the columns per split, the node size and the sample fraction. The
search is Optuna's tree-structured Parzen estimator (Bergstra, Bardenet, Bengio and Kégl, 2011).
"""

import numpy as np
import optuna

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.binning import bin_columns
from dmlsweep.learners.trees.forest import Forest

# The first trials draw their settings at random.
_RANDOM_TRIALS = 30
# The later ones draw them where the earlier trials did well.
_GUIDED_TRIALS = 70
# Fewer than an untuned forest has, as every trial grows them all.
_DEFAULT_TREES = 200


def _best_forest(batch: Batch, task: Task) -> Forest:
    p = batch.controls.p
    target = task.target[task.train]
    weights = task.effective_counts(task.train)
    no_rows = task.train[:0]
    codes = bin_columns(batch.controls, task.train, no_rows)
    trees = batch.options.get("trees") or _DEFAULT_TREES

    def out_of_bag_error(trial: optuna.Trial) -> float:
        forest = Forest(
            columns=p,
            columns_per_split=trial.suggest_int("columns_per_split", 1, p),
            trees=trees,
            node_size=trial.suggest_int("node_size", 1, max(2, len(target) // 5), log=True),
            sample_fraction=trial.suggest_float("sample_fraction", 0.2, 1),
        )
        errors = forest.fit_predict(codes, target, weights, task.seed, out_of_bag=True) - target
        return float(np.average(errors**2, weights=weights))

    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=task.seed)
    study = optuna.create_study(sampler=sampler)
    study.optimize(out_of_bag_error, n_trials=_RANDOM_TRIALS + _GUIDED_TRIALS)
    return Forest(columns=p, trees=trees, **study.best_params)


def tuned_forest(batch: Batch) -> list[Prediction]:
    """Each task is tuned separately, so that its test rows do not influence its settings."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def fit(task: Task) -> Prediction:
        forest = _best_forest(batch, task)
        codes = bin_columns(batch.controls, task.train, task.test)
        test = forest.fit_predict(
            codes, task.target[task.train], task.effective_counts(task.train), task.seed
        )
        return Prediction(test)

    return parallel_map(fit, batch.tasks)
